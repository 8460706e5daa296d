"""Freeing the batch size of a graph that was exported for a fixed one.

Such a graph has the batch size written into its constants. The batch is followed from the input
through every node, and each constant that would pin it is replaced. With a batch of 1 this takes
some guessing, so the result must be checked against the original.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from dropweights.graph.builder import Builder, attributes_of, clone, static_shapes


class _Place(NamedTuple):
    """The axis that holds the batch. Above 1, `outer` is a size folded into that axis before it."""

    axis: int
    outer: int = 1


def free_batch(model: onnx.ModelProto) -> None:
    """Rewrite a graph with folded constants. Raises `ValueError` where it loses the batch."""
    graph = model.graph
    tracker = _Tracker(model)
    for node in map(clone, graph.node):
        tracker.visit(node)
    del graph.node[:]
    graph.node.extend(tracker.new.nodes)


class _Tracker:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = shape_inference.infer_shapes(model, data_prop=True).graph
        self.new = Builder(model.graph, "free_batch")
        self._opset = next(it.version for it in model.opset_import if not it.domain)
        self._shapes = static_shapes(graph)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        values = (*graph.input, *graph.value_info, *graph.output)
        self._types = {value.name: value.type.tensor_type.elem_type for value in values}
        self._types |= {name: tensor.data_type for name, tensor in self._constants.items()}
        self._batch = self._shapes[graph.input[0].name][0]
        self._places = {graph.input[0].name: _Place(0)}

    def visit(self, node: onnx.NodeProto) -> None:
        if carrier := next((name for name in node.input if name in self._places), None):
            try:
                places = self._follow(node, carrier)
            except (shape_inference.InferenceError, LookupError, ValueError):
                raise ValueError(f"at its {node.op_type} node {node.name!r}") from None
            self._places |= dict(zip(node.output, places, strict=True))
        self.new.nodes.append(node)

    def _follow(self, node: onnx.NodeProto, carrier: str) -> list[_Place]:
        """Free the node, and return where each of its outputs has the batch."""
        new, place, result = self.new, self._places[carrier], self._shapes[node.output[0]]
        others = [axis for axis in range(len(result)) if axis != place.axis]
        if self._only_reshapes(node, carrier):
            place = self._reshaped(
                math.prod(self._shapes[carrier][: place.axis]) * place.outer, result
            )
            inputs = [carrier, new.constant(_with(result, place.axis, -1))]
            node.CopyFrom(helper.make_node("Reshape", inputs, node.output, node.name))
        elif node.op_type == "Resize" and node.input[3:] and "axes" not in attributes_of(node):
            node.input[3] = new.constant([result[axis] for axis in others])
            node.attribute.append(helper.make_attribute("axes", others))
        elif node.op_type == "Expand" and len(self._shapes[carrier]) == len(result):
            node.input[1] = new.constant(_with(result, place.axis, 1))
        elif node.op_type == "Concat" and self._constants.keys() & set(node.input):
            # A class token, for one, was repeated for the batch when the constants were folded.
            rows = new.add("Shape", carrier, start=place.axis, end=place.axis + 1)
            ones = [1] * len(result)
            repeats = new.add("ScatterElements", ones, [place.axis], rows)
            for index, name in enumerate(node.input):
                if name in self._constants:
                    first = new.add("Slice", name, [0], [1], [place.axis])
                    node.input[index] = new.add("Expand", first, repeats)
        else:
            return [place._replace(axis=axis) for axis in self._growing_axes(node)]
        return [place]

    def _only_reshapes(self, node: onnx.NodeProto, carrier: str) -> bool:
        if node.op_type == "Gather" and node.input[1] in self._constants:
            # PyTorch exports some views as a list of every element's index.
            indices = numpy_helper.to_array(self._constants[node.input[1]]).ravel()
            return self._shapes[carrier] == [len(indices)] and bool((np.diff(indices) == 1).all())
        return node.op_type == "Reshape" or (node.op_type == "Squeeze" and len(node.input) == 1)

    def _reshaped(self, before: int, shape: list[int]) -> _Place:
        """Where the batch lies in `shape`, if the sizes that come `before` it multiply to that."""
        fitting = []
        for axis, size in enumerate(shape):
            outer, rest = divmod(before, math.prod(shape[:axis]))
            if outer and not rest and size % (outer * self._batch) == 0:
                fitting.append(_Place(axis, outer))
        # An axis of its own is likeliest. It is hardly ever folded into the last, of the features.
        return min(
            fitting,
            key=lambda it: (
                it.outer > 1 or shape[it.axis] != self._batch,
                it.axis == len(shape) - 1,
                it.outer,
            ),
        )

    def _growing_axes(self, node: onnx.NodeProto) -> list[int]:
        """For each output, the one axis that would grow with a batch of twice the size."""
        inputs = {}
        for name in filter(None, node.input):
            shape = self._shapes[name]
            if place := self._places.get(name):
                shape = _with(shape, place.axis, 2 * shape[place.axis])
            inputs[name] = helper.make_tensor_type_proto(self._types[name], shape)
        constants = {name: self._constants[name] for name in inputs if name in self._constants}
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        outputs, axes = shape_inference.infer_node_outputs(schema, node, inputs, constants), []
        for name in node.output:
            sizes = zip(outputs[name].tensor_type.shape.dim, self._shapes[name], strict=True)
            [axis] = [axis for axis, (dim, size) in enumerate(sizes) if dim.dim_value != size]
            axes.append(axis)
        return axes


def _with(shape: list[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]
