"""Exact rewrites of the graph of one pass, for work that ONNX Runtime would not save by itself."""

import numpy as np
import onnx
import onnx_ir
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx_ir.passes import Sequential
from onnx_ir.passes import common as passes

from dropweights.graph.builder import Builder, attributes_of, clone
from dropweights.graph.unread_borders import crop_unread_borders

Affine = tuple[NDArray[np.float64], NDArray[np.float64]]
"""A scale and a shift for each channel."""


def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function. What a masked layer reads or writes keeps its shape."""
    model = _merge_repeats(model)
    crop_unread_borders(model.graph)
    _sink_normalisation(model.graph)
    _fix_lone_slopes(model.graph)
    return _merge_repeats(model)


def without_unused(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the nodes, constants and opsets that the outputs do not need."""
    tidy = Sequential(passes.RemoveUnusedNodesPass(), passes.RemoveUnusedOpsetsPass())
    return onnx_ir.to_proto(tidy(onnx_ir.from_proto(model)).model)


def _merge_repeats(model: onnx.ModelProto) -> onnx.ModelProto:
    """Members with equal weights, such as copies of one frozen trunk, share their results."""
    tidy = Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.DeduplicateHashedInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.RemoveUnusedNodesPass(),
    )
    return onnx_ir.to_proto(tidy(onnx_ir.from_proto(model)).model)


def _fix_lone_slopes(graph: onnx.GraphProto) -> None:
    """A PReLU with one slope, as MONAI's are, is a leaky ReLU, which a convolution can absorb."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        slopes = constants.get(node.input[1]) if node.op_type == "PRelu" else None
        if slopes is not None and np.prod(slopes.dims) == 1:
            node.op_type = "LeakyRelu"
            del node.input[1]
            node.attribute.append(
                helper.make_attribute("alpha", numpy_helper.to_array(slopes).item())
            )


def _sink_normalisation(graph: onnx.GraphProto) -> None:
    """Move batch normalisation past pooling, and fold it into a convolution that follows.

    One that comes straight after a convolution is gone already. One after an activation would
    read and write the whole map once more.
    """
    new = Builder(graph, "simplified")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    norms: dict[str, onnx.NodeProto] = {}

    def array(name: str) -> NDArray[np.float64]:
        return numpy_helper.to_array(constants[name]).astype(np.float64)

    def affine(norm: onnx.NodeProto) -> Affine:
        gain, offset, mean, variance = map(array, norm.input[1:])
        scale = gain / np.sqrt(variance + attributes_of(norm).get("epsilon", 1e-5))
        return scale, offset - mean * scale

    for node in map(clone, graph.node):
        new.nodes.append(node)
        fixed = all(name in constants for name in node.input[1:])
        norm = norms.get(node.input[0]) if node.input and fixed else None
        if node.op_type == "BatchNormalization" and fixed and len(node.output) == 1:
            norms[node.output[0]] = node
        elif norm and _commutes(node, affine(norm)):
            moved = clone(norm)
            moved.name = moved.input[0] = new.fresh()
            moved.output[0] = node.output[0]
            node.input[0], node.output[0] = norm.input[0], moved.input[0]
            new.nodes.append(moved)
            norms[moved.output[0]] = moved
        elif norm and _is_plain_convolution(node):
            (scale, shift), (weight, *bias) = affine(norm), map(array, node.input[1:])
            offset = np.einsum("oi...,i->o...", weight, shift).reshape(len(weight), -1).sum(axis=1)
            node.input[:] = [
                norm.input[0],
                new.constant(np.einsum("oi...,i->oi...", weight, scale), np.float32),
                new.constant(offset + sum(bias), np.float32),
            ]
    del graph.node[:]
    graph.node.extend(new.nodes)


def _commutes(node: onnx.NodeProto, affine: Affine) -> bool:
    if node.op_type == "MaxPool":
        # A negative scale would turn the maximum into the minimum.
        return len(node.output) == 1 and bool((affine[0] >= 0).all())
    if node.op_type == "AveragePool":
        return not any(attributes_of(node).get("pads", ()))
    return node.op_type == "GlobalAveragePool"


def _is_plain_convolution(node: onnx.NodeProto) -> bool:
    """Padding rules a fold out, since the padded zeros are not shifted."""
    attributes = attributes_of(node)
    return (
        node.op_type == "Conv"
        and attributes.get("group", 1) == 1
        and attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
        and not any(attributes.get("pads", ()))
    )
