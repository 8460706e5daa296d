"""Giving the channels of a map like ranges, since int8 has one scale for all of them.

ReLU, max pooling and sums commute with a positive gain per channel. The convolution that writes
a map can therefore apply one, and those that read it can take it off (Nagel et al. 2019).
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from scipy.cluster.hierarchy import DisjointSet

from dropweights.graph.builder import Builder, attributes_of, clone

Values = NDArray[np.float32]

COMMUTING = ("Add", "MaxPool", "Relu")
LARGEST_GAIN = 16


def linked_maps(graph: onnx.GraphProto, integer: Sequence[onnx.NodeProto]) -> list[list[str]]:
    """The maps that the `integer` nodes touch, in sets that must share their gains."""
    constants = {tensor.name for tensor in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    sets = DisjointSet([name for node in integer for name in (node.input[0], node.output[0])])
    for node in reversed(graph.node):
        if node.op_type in COMMUTING and node.output[0] in sets:
            for name in node.input:
                sets.add(name)
                sets.merge(name, node.output[0])

    def adjustable(name: str) -> bool:
        node = producers.get(name, onnx.NodeProto())
        return node.op_type in COMMUTING or (
            node.op_type == "Conv" and constants.issuperset(node.input[1:])
        )

    return [sorted(names) for names in sets.subsets() if all(map(adjustable, names))]


def equalise(
    graph: onnx.GraphProto, linked: list[list[str]], samples: Iterable[Mapping[str, Values]]
) -> None:
    """Leave the graph's function as it is. `samples` hold the `linked` maps of real images."""
    readers = defaultdict(set)
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    ranges: dict[str, Values] = {}
    for maps in samples:
        for name, values in maps.items():
            # What a ReLU cuts off is never stored.
            sizes = values if readers[name] == {"Relu"} else np.abs(values)
            ranges[name] = np.maximum(ranges.get(name, 0), sizes.max(axis=(0, 2, 3)))

    gains: dict[str, Values] = {}
    for names in linked:
        if len({ranges[name].shape for name in names}) == 1:
            used = np.max([ranges[name] / (ranges[name].max() + 1e-30) for name in names], axis=0)
            gain = np.clip(1 / (used + 1e-30), 1, LARGEST_GAIN)
            gains |= dict.fromkeys(names, gain)
    _apply(graph, gains)


def _apply(graph: onnx.GraphProto, gains: Mapping[str, Values]) -> None:
    new = Builder(graph, "equalised")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in map(clone, graph.node):
        written, undone = gains.get(node.output[0]), np.ones(1, np.float32)
        convolves = node.op_type == "Conv" and set(node.input[1:]) <= constants.keys()
        if convolves and attributes_of(node).get("group", 1) == 1:
            undone = gains.get(node.input[0], undone)
        elif convolves or written is None:
            for index, name in enumerate(node.input):
                if name in gains:
                    inverse = new.constant(1 / gains[name][:, None, None], np.float32)
                    node.input[index] = new.add("Mul", name, inverse)
        if convolves and (written is not None or node.input[0] in gains):
            gain = np.ones(1, np.float32) if written is None else written
            weight, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
            weight = weight * gain[:, None, None, None] / undone[:, None, None]
            arrays = (weight, *(offsets * gain for offsets in bias))
            node.input[1:] = [new.constant(array, np.float32) for array in arrays]
        new.nodes.append(node)
    del graph.node[:]
    graph.node.extend(new.nodes)
