"""The layers of an imported graph that can take a mask, and which of them get one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from dropweights.calibration.onnx_import.source import Floats, refusal
from dropweights.graph.builder import MARKER_DOMAIN, Builder, attributes_of, downstream
from dropweights.release.manifest import Granularity, MaskedLayer
from dropweights.release.masks import mask_shape

_SUGGESTED = 5


@dataclass(frozen=True)
class Layer:
    """A node with its `weights` in PyTorch's layout, and the `mask` that they get."""

    node: onnx.NodeProto
    label: str
    weights: Floats
    bias: Floats | None
    mask: MaskedLayer

    def weights_under(self, mask: NDArray[np.bool_] | None) -> Floats:
        """What the node itself must be given to run one pass, or without a mask its own weights."""
        weights = self.weights if mask is None else self.weights * mask / (1 - self.mask.rate)
        return weights.T if _inputs_first(self.node) else weights

    def marker(self, new: Builder) -> onnx.NodeProto:
        """The node that `passes.expand_passes` expects in this one's place."""
        attributes, settings = attributes_of(self.node), {}
        if self.weights.ndim > 2:
            settings = attributes | {"operator": self.node.op_type}
        constants = [self.weights * attributes.get("alpha", 1) / (1 - self.mask.rate)]
        if self.bias is not None:
            constants.append(self.bias * attributes.get("beta", 1))
        inputs = [self.node.input[0], *(new.constant(it, np.float32) for it in constants)]
        settings |= {"mask": self.mask.name, "mask_shape": self.mask.shape}
        return helper.make_node(
            "Masked", inputs, self.node.output, domain=MARKER_DOMAIN, **settings
        )


def choose_layers(
    path: Path,
    graph: onnx.GraphProto,
    names: Sequence[str],
    member: int,
    rate: float,
    granularity: Granularity,
) -> list[Layer]:
    """The layers with these node or weight `names`, or else those that no other layer follows."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    prefix = member_prefix(member)
    maskable = {
        (node.name or node.output[0]).removeprefix(prefix): node
        for node in graph.node
        if node.output[0].startswith(prefix) and _takes_a_mask(node, constants)
    }
    later = downstream(graph, [node.output[0] for node in maskable.values()])
    # The novelty check reads what comes before any mask.
    usable = {label: node for label, node in maskable.items() if node.input[0] in later}
    if not usable:
        raise refusal(
            path,
            "it has no layer to mask. That must be a dense layer, or a convolution with one group, "
            "that has 32-bit float weights and is not the network's first",
        )
    aliases = {node.input[1].removeprefix(prefix): label for label, node in usable.items()}
    chosen = {name if name in usable else aliases.get(name, name) for name in names}
    if unknown := chosen - usable.keys():
        last = ", ".join(map(repr, list(usable)[-_SUGGESTED:]))
        raise refusal(path, f"{min(unknown)!r} is no layer that can be masked; the last are {last}")

    layers = list[Layer]()
    for label, node in usable.items():
        if label in chosen or (not names and _is_last(graph, node, list(usable.values()))):
            weights, *bias = (numpy_helper.to_array(constants[it]) for it in node.input[1:] if it)
            weights = weights.T if _inputs_first(node) else weights
            mask = MaskedLayer(
                name=f"mask_{member}_{len(layers)}",
                shape=mask_shape(weights.shape, granularity, node.op_type == "ConvTranspose"),
                rate=rate,
                granularity=granularity,
            )
            layers.append(Layer(node, label, weights, bias[0] if bias else None, mask))
    return layers


def member_prefix(member: int) -> str:
    """What the names of a member's nodes and values start with in the ensemble's graph."""
    return f"member_{member}/"


def _takes_a_mask(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return False
    if not all(name in constants for name in node.input[1:] if name):
        return False
    attributes, weights = attributes_of(node), constants[node.input[1]]
    return (
        weights.data_type == onnx.TensorProto.FLOAT
        and (len(weights.dims) == 2 or node.op_type != "MatMul")
        and attributes.get("group", 1) == 1
        and not attributes.get("transA")
    )


def _inputs_first(node: onnx.NodeProto) -> bool:
    """Whether a dense layer stores [inputs, outputs], where a mask is [outputs, inputs]."""
    return node.op_type in ("Gemm", "MatMul") and not attributes_of(node).get("transB")


def _is_last(graph: onnx.GraphProto, node: onnx.NodeProto, layers: list[onnx.NodeProto]) -> bool:
    after = downstream(graph, node.output, sizes=False)
    return not any(layer.input[0] in after for layer in layers)
