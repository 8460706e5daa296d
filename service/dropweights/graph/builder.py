"""Reading and extending an ONNX graph."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dropweights.backends.protocol import INPUT_NAME

MARKER_DOMAIN = "dropweights"

Attributes = dict[str, Any]
Operand = str | Sequence[int]
"""A value's name, or integers to be made a constant."""


class Builder:
    """Collects new nodes for a graph, with fresh names under one prefix."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self._names = (f"{prefix}/{number}" for number in count())

    def fresh(self) -> str:
        return next(self._names)

    def constant(self, values: Any, dtype: type = np.int64) -> str:
        name = self.fresh()
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add(self, operator: str, *inputs: Operand, name: str = "", **attributes: Any) -> str:
        """Append a node with one output, and return that output's name."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        name = name or self.fresh()
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def reshape(self, value: str, *pieces: Operand) -> str:
        """Reshape to the concatenation of `pieces`."""
        return self.add("Reshape", value, self.add("Concat", *pieces, axis=0))


def attributes_of(node: onnx.NodeProto) -> Attributes:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def clone(node: onnx.NodeProto) -> onnx.NodeProto:
    return onnx.NodeProto.FromString(node.SerializeToString())


def static_shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """Each value's shape, with 0 for a size that is not fixed."""
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}
    return shapes | {tensor.name: list(tensor.dims) for tensor in graph.initializer}


def batch_axes(graph: onnx.GraphProto) -> dict[str, tuple[int, int]]:
    """For each value with one free size, a multiple of the batch: that axis, and the multiple."""
    values = (*graph.input, *graph.value_info, *graph.output)
    sizes = {value.name: value.type.tensor_type.shape.dim for value in values}
    multiple = re.compile(rf"(?:(\d+)\*)?{re.escape(sizes[INPUT_NAME][0].dim_param)}")
    found = {}
    for name, dims in sizes.items():
        free = [axis for axis, dim in enumerate(dims) if not dim.dim_value]
        if len(free) == 1 and (match := multiple.fullmatch(dims[free[0]].dim_param)):
            found[name] = free[0], int(match[1] or 1)
    return found


def markers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that stand for DropWeights layers."""
    return [node for node in graph.node if node.domain == MARKER_DOMAIN]


def downstream(graph: onnx.GraphProto, sources: Iterable[str], *, sizes: bool = True) -> set[str]:
    """`sources` and every value computed from them; without `sizes`, from their elements only."""
    reached = set(sources)
    for node in graph.node:
        if reached.intersection(node.input) and (sizes or node.op_type not in ("Shape", "Size")):
            reached.update(node.output)
    return reached
