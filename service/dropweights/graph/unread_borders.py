"""Leaving out the rows and columns that pooling would throw away.

Halving a map of odd size drops its last row and column. Before that, a chain of unpadded
convolutions has worked on a border of the image whose results nothing reads.
"""

import numpy as np
import onnx
from numpy.typing import NDArray

from dropweights.graph.builder import (
    Builder,
    attributes_of,
    clone,
    downstream,
    static_shapes,
)

Extent = NDArray[np.int64]
"""Rows and columns, from the top left."""


def crop_unread_borders(graph: onnx.GraphProto) -> None:
    """Crop the input of each first convolution. A crop further on would cost more than it saves."""
    shapes = static_shapes(graph)
    whole = {name: np.array(shape[2:]) for name, shape in shapes.items() if len(shape) == 4}
    read = {value.name: whole[value.name] for value in graph.output if value.name in whole}
    later = downstream(graph, [node.output[0] for node in graph.node if node.op_type == "Conv"])
    crops: dict[str, Extent] = {}
    for node in reversed(graph.node):
        for position, name in enumerate(node.input):
            if name not in whole:
                continue
            part = _reach(node, read.get(node.output[0]), shapes) if position == 0 else None
            part = whole[name] if part is None else part
            read[name] = np.maximum(part, read.get(name, 0))
            first, result = node.op_type == "Conv" and name not in later, node.output[0]
            if first and not position and (read.get(result, np.inf) < whole[result]).any():
                crops[result] = part

    new = Builder(graph, "cropped")
    for node in map(clone, graph.node):
        if node.output[0] in crops:
            ends = crops[node.output[0]].tolist()
            node.input[0] = new.add("Slice", node.input[0], [0, 0], ends, [2, 3])
        new.nodes.append(node)
    del graph.node[:]
    graph.node.extend(new.nodes)


def _reach(
    node: onnx.NodeProto, read: Extent | None, shapes: dict[str, list[int]]
) -> Extent | None:
    """How much of a node's first input lies behind `read` of its output; None for all of it."""
    if read is None or not read.all() or len(node.output) > 1:
        return None
    if node.op_type in ("Relu", "BatchNormalization"):
        return read
    attributes = attributes_of(node)
    padded = any(attributes.get("pads", ())) or attributes.get("auto_pad", b"NOTSET") != b"NOTSET"
    if node.op_type not in ("Conv", "MaxPool") or padded or attributes.get("ceil_mode"):
        return None
    kernel = np.array(attributes.get("kernel_shape") or shapes[node.input[1]][2:])
    span = (kernel - 1) * attributes.get("dilations", 1) + 1
    return np.asarray((read - 1) * attributes.get("strides", 1) + span)
