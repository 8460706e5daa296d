"""Turning the graph of one pass into the graph of T passes, for any T.

What no mask reaches is left alone, and so runs once per image. What a mask reaches is the same
function of a batch T times as long, in which each image's passes lie together. Only the masked
layers themselves need to tell the passes apart.

An unmasked value joins the long batch by repeating along its batch axis. One without such an
axis, like a size, or heads folded into the batch, is worked out again from values that have one.
"""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

from dropweights.backends.protocol import INPUT_NAME
from dropweights.graph.builder import (
    MARKER_DOMAIN,
    Attributes,
    Builder,
    attributes_of,
    batch_axes,
    clone,
    downstream,
    markers,
    static_shapes,
)


def expand_passes(model: onnx.ModelProto) -> None:
    """Replace each marker by a mask input and its products, and the first output by `logits`.

    A marker reads its layer's input, scaled weights and any bias. Its attributes are `mask` and
    `mask_shape` and, for a convolution, `operator` and the attributes of that operator.
    """
    graph = model.graph
    expansion = _Expansion(graph)
    for node in graph.node:
        expansion.visit(node)
    one_pass = graph.output[0].name
    members, *rest = expansion.shapes[one_pass][1:]
    new = expansion.new
    long = expansion.widened(one_pass)
    if members == 1:  # A transposition would only copy.
        new.add("Identity", new.reshape(long, [-1, 1], expansion.passes, rest), name="logits")
    else:
        by_pass = new.reshape(long, [-1], expansion.passes, [members, *rest])
        new.add("Transpose", by_pass, perm=[0, 2, 1, *range(3, 3 + len(rest))], name="logits")

    graph.output[0].CopyFrom(
        helper.make_tensor_value_info(
            "logits", TensorProto.FLOAT, ["batch", members, "passes", *rest]
        )
    )
    del graph.node[:]
    graph.node.extend(new.nodes)
    model.opset_import.remove(next(o for o in model.opset_import if o.domain == MARKER_DOMAIN))


def misplaced_mask(graph: onnx.GraphProto) -> str | None:
    """The first mask whose layer does not get each image's rows together, along its first axis.

    The passes of such a layer cannot be told apart.
    """
    axes = batch_axes(graph)
    for node in markers(graph):
        attributes, (axis, multiple) = attributes_of(node), axes.get(node.input[0], (None, 0))
        if axis != 0 or (multiple != 1 and "operator" in attributes):
            return str(attributes["mask"].decode())
    return None


class _Expansion:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.new = Builder(graph, "passes")
        self.shapes = static_shapes(graph)
        self._axes = batch_axes(graph)
        self._producers = {name: node for node in graph.node for name in node.output}
        self._variable = downstream(graph, [INPUT_NAME])
        self._activations = downstream(graph, [INPUT_NAME], sizes=False)
        self._masked = downstream(graph, [node.output[0] for node in markers(graph)])
        self._widened: dict[str, str] = {}
        self.passes = self.new.add(
            "Shape", attributes_of(markers(graph)[0])["mask"].decode(), end=1
        )

    def visit(self, node: onnx.NodeProto) -> None:
        if node.domain == MARKER_DOMAIN:
            self._masked_layer(node)
        elif self._adds_a_shortcut(node):
            self._add_to_each_pass(node)
        elif self._masked.intersection(node.output):
            self._copy(node, list(node.output))
        else:
            self.new.nodes.append(clone(node))

    def widened(self, name: str) -> str:
        """A value as it is in the long batch."""
        if name in self._masked or name not in self._variable:
            return name
        if name not in self._widened:
            if name in self._activations and self._axes.get(name, (0, 0))[1] == 1:
                self._widened[name] = self._repeat(name)
            else:
                producer = self._producers[name]
                self._widened |= {output: self.new.fresh() for output in producer.output}
                self._copy(producer, [self._widened[output] for output in producer.output])
        return self._widened[name]

    def _copy(self, node: onnx.NodeProto, outputs: list[str]) -> None:
        copy = clone(node)
        copy.input[:] = [self.widened(name) for name in node.input]
        copy.output[:] = outputs
        copy.name = outputs[0]
        self.new.nodes.append(copy)

    def _adds_a_shortcut(self, node: onnx.NodeProto) -> bool:
        """Whether it sums a masked and an unmasked map of one shape, with a row for each image."""
        if node.op_type != "Add" or sum(name in self._masked for name in node.input) != 1:
            return False
        return all(
            name in self._activations
            and self._axes.get(name) == (0, 1)
            and self.shapes[name] == self.shapes.get(node.output[0])
            for name in node.input
        )

    def _add_to_each_pass(self, node: onnx.NodeProto) -> None:
        """By broadcasting, since T copies of a volume take longer to write than to add."""
        new, rest = self.new, self.shapes[node.output[0]][1:]
        terms = [
            new.reshape(name, [-1], self.passes if name in self._masked else [1], [math.prod(rest)])
            for name in node.input
        ]
        new.add("Reshape", new.add("Add", *terms), [-1, *rest], name=node.output[0])

    def _repeat(self, name: str) -> str:
        new, shape, (axis, _) = self.new, self.shapes[name], self._axes[name]
        repeats = new.add("Concat", [1], self.passes, axis=0)
        tiled = new.add("Tile", new.add("Flatten", name, axis=axis + 1), repeats)
        return new.add("Reshape", tiled, [size or -1 for size in shape])

    def _masked_layer(self, node: onnx.NodeProto) -> None:
        new, attributes = self.new, attributes_of(node)
        x, weight, *bias = node.input
        mask, mask_shape = attributes.pop("mask").decode(), attributes.pop("mask_shape")
        if all(value.name != mask for value in self.graph.input):
            self.graph.input.append(
                helper.make_tensor_value_info(mask, TensorProto.BOOL, ["passes", *mask_shape])
            )
        weights = new.add("Where", mask, weight, new.constant(0, np.float32))
        shapes = self.shapes[weight], self.shapes[node.output[0]]
        if attributes:
            y = self._convolve(x, weights, bias, *shapes, attributes)
        else:
            y = self._multiply(x, weights, *shapes)
            y = new.add("Add", y, *bias) if bias else y
        new.add("Identity", y, name=node.output[0])

    def _multiply(self, x: str, weights: str, shape: list[int], result: list[int]) -> str:
        """`weights` is [passes, outputs, inputs]. `x` may have axes between its first and last."""
        new, (outputs, inputs) = self.new, shape
        rows = self._axes[x][1] * math.prod(result[1:-1])
        if x not in self._masked and rows == 1:
            # Every pass reads the same input, so together they are one wide product. As a 1×1
            # convolution along a row of images it reads the weights faster than MatMul does.
            y = new.add("Transpose", new.add("Reshape", x, [1, 1, -1, inputs]), perm=[0, 3, 1, 2])
            y = new.add("Conv", y, new.add("Reshape", weights, [-1, inputs, 1, 1]))
            y = new.add("Transpose", y, perm=[0, 2, 3, 1])
        else:
            y = new.reshape(self.widened(x), [-1], self.passes, [rows, inputs])
            y = new.add("Reshape", new.add("Transpose", y, perm=[1, 0, 2, 3]), [0, -1, inputs])
            y = new.add("MatMul", y, new.add("Transpose", weights, perm=[0, 2, 1]))
            y = new.add(
                "Transpose", new.add("Reshape", y, [0, -1, rows, outputs]), perm=[1, 0, 2, 3]
            )
        return new.add("Reshape", y, [-1, *result[1:]])

    def _convolve(
        self,
        x: str,
        weights: str,
        bias: list[str],
        shape: list[int],
        result: list[int],
        attributes: Attributes,
    ) -> str:
        """`weights` is [passes, *shape]. A transposed convolution has its inputs first."""
        new, operator = self.new, attributes.pop("operator").decode()
        swap = [1, 0, *range(2, len(shape) + 1)]
        if x not in self._masked:
            # Every pass reads the same input, so the passes become more output channels.
            if operator == "Conv":
                wide = new.add("Reshape", weights, [-1, *shape[1:]])
            else:
                wide = new.add("Transpose", weights, perm=swap)
                wide = new.add("Reshape", wide, [shape[0], -1, *shape[2:]])
            offsets = [new.add("Tile", it, self.passes) for it in bias]
            y = new.add(operator, x, wide, *offsets, **attributes)
        else:
            # One grouped convolution would do, but its number of groups would fix T.
            names = [new.fresh() for _ in range(3)]
            values = [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names]
            step = helper.make_node(operator, names[:2], names[2:], **attributes)
            body = helper.make_graph([step], new.fresh(), values[:2], values[2:])
            y = new.reshape(x, [-1], self.passes, self.shapes[x][1:])
            y = new.add("Transpose", y, perm=swap)
            y = new.add("Scan", y, weights, body=body, num_scan_inputs=2)
            y = new.add("Transpose", y, perm=swap)
            if bias:
                y = new.add("Add", y, new.add("Reshape", *bias, [-1, *[1] * (len(shape) - 2)]))
        return new.add("Reshape", y, [-1, *result[1:]])
