"""Lowering the precision of `model.onnx`. Inputs and outputs keep their types, and T stays free."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime.quantization import QuantType, quantize_static
from onnxruntime.quantization.quant_utils import add_pre_process_metadata
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from scipy.special import softmax

from dropweights.backends.embedded import open_session
from dropweights.backends.protocol import INPUT_NAME
from dropweights.errors import InputError
from dropweights.graph.builder import Builder, attributes_of, downstream
from dropweights.graph.simplification import without_unused
from dropweights.imaging.preprocessing import Pixels
from dropweights.quantization.channel_equalization import COMMUTING
from dropweights.quantization.dense_layers import quantise_heads
from dropweights.quantization.preparation import condition
from dropweights.release.masks import Masks

FEWEST_CHANNELS = 8
"""A convolution that reads fewer, such as a network's first, is slower in int8 than in fp32."""

FLOAT_STAGES = (0, 1, 2)
"""How many of the first stages stay fp32, in the order tried: rounding hurts most in them."""

MOVED_PROBABILITY = 0.01
"""The mean total variation from fp32's probabilities at which no more stages are given up."""


def to_fp16(explicit: bytes) -> bytes:
    """Half precision for everything that the image reaches."""
    model = onnx.load_from_string(explicit)
    activations = downstream(model.graph, [INPUT_NAME])
    # ONNX Runtime folds constants with its CPU kernels, so `W ⊙ mask` stays fp32 and is then cast.
    fixed = [node.name for node in model.graph.node if activations.isdisjoint(node.output)]
    return _finished(convert_float_to_float16(model, keep_io_types=True, node_block_list=fixed))


def to_int8(
    explicit: bytes,
    masks: Masks,
    batches: Iterable[Pixels],
    float_stages: Sequence[int] = FLOAT_STAGES,
    acceptable: Callable[[bytes], bool] = lambda _: True,
) -> bytes:
    """Integer convolutions wherever no mask reaches, and heads, with the scales of `batches`.

    More and more is left in fp32 until the result is close and `acceptable`, or nothing is left to
    try. No scale depends on a mask, so other masks can be bound later.
    """
    model, batches = onnx.load_from_string(explicit), list(batches)
    nodes = _worth_quantising(model.graph, masks, float_stages[0])
    rounded = condition(model, nodes, batches)
    trial = batches[:: 1 + len(batches) // 12]
    exact = _probabilities(explicit, masks, trial)

    def candidates() -> Iterator[bytes]:
        for stages in float_stages:
            trunk = _quantised(deepcopy(model), masks, batches, rounded, stages)
            whole = onnx.load_from_string(trunk)
            if heads := quantise_heads(whole, batches):
                yield _finished(without_unused(whole))
            if not heads or stages == float_stages[-1]:
                yield trunk

    for lowered in candidates():
        moved = np.abs(_probabilities(lowered, masks, trial) - exact).sum(axis=1).mean() / 2
        if moved <= MOVED_PROBABILITY and acceptable(lowered):
            break
    return lowered


def _probabilities(explicit: bytes, masks: Masks, batches: Sequence[Pixels]) -> NDArray[Any]:
    session = open_session(explicit)
    logits = (session.run(["logits"], {INPUT_NAME: pixels, **masks})[0] for pixels in batches)
    return np.concatenate([softmax(it, axis=3).mean(axis=(1, 2)) for it in logits])


def _quantised(
    model: onnx.ModelProto,
    masks: Masks,
    batches: Sequence[Pixels],
    rounded: Mapping[str, list[str]],
    float_stages: int,
) -> bytes:
    nodes = _worth_quantising(model.graph, masks, float_stages)
    for node in nodes:
        node.input[1:] = rounded.get(node.name, node.input[1:])
    model = without_unused(model)
    add_pre_process_metadata(model)
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        quantize_static(
            model,
            path,
            _Feeds(masks, batches),
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights overflow.
            # With 7 bits every CPU computes the same integers.
            reduce_range=True,
        )
        model = onnx.load(path)
    _keep_pooling_in_floats(model.graph)
    return _finished(model)


def _keep_pooling_in_floats(graph: onnx.GraphProto) -> None:
    """Put a no-op between pooling in fp32 and the rounding of its result.

    ONNX Runtime would otherwise round first, and its pooling of integers in that layout takes
    longer than the whole network.
    """
    new = Builder(graph, "pooled")
    integers = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    pooled = {
        node.output[0]
        for node in graph.node
        if node.op_type == "MaxPool" and node.input[0] not in integers
    }
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in pooled:
            node.input[0] = new.add("Max", node.input[0])
    graph.node.extend(new.nodes)


def _worth_quantising(
    graph: onnx.GraphProto, masks: Masks, float_stages: int
) -> list[onnx.NodeProto]:
    """Unmasked convolutions, and what lies between them, so that their maps stay integers."""
    masked = downstream(graph, masks)
    channels = {t.name: t.dims[1] for t in graph.initializer if len(t.dims) == 4}
    unmasked = [node for node in graph.node if masked.isdisjoint(node.output)]
    wide = [
        node
        for node in unmasked
        if node.op_type == "Conv" and channels.get(node.input[1], 0) >= FEWEST_CHANNELS
    ]
    if not wide:
        raise InputError(
            f"int8 would gain nothing: the network has no convolution of {FEWEST_CHANNELS} or "
            "more channels before its first mask; choose --precision fp32"
        )
    stage = _stages(graph)
    first = sorted({stage[node.output[0]] for node in wide})[: float_stages + 1][-1]
    # A map is integer for all that read it, or for none.
    read = {node.input[0] for node in wide if stage[node.output[0]] >= first}
    convolved = {node.output[0] for node in wide if node.input[0] in read}
    chosen, integers = [], set[str]()
    for node in unmasked:
        between = node.op_type in COMMUTING and not integers.isdisjoint(node.input)
        if between or node.output[0] in convolved:
            chosen.append(node)
            integers.update(node.output)
    return chosen


def _stages(graph: onnx.GraphProto) -> dict[str, int]:
    """How many strided operators lie between the image and each value."""
    stage: dict[str, int] = {}
    for node in graph.node:
        strided = max(attributes_of(node).get("strides", (1,))) > 1
        before = max((stage.get(name, 0) for name in node.input), default=0)
        stage |= dict.fromkeys(node.output, before + strided)
    return stage


class _Feeds:
    """The reader that ONNX Runtime's calibration asks for."""

    def __init__(self, masks: Masks, batches: Iterable[Pixels]) -> None:
        self._feeds = ({INPUT_NAME: pixels, **masks} for pixels in batches)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def _finished(model: onnx.ModelProto) -> bytes:
    # The converters append their nodes wherever is handy.
    OnnxModel(model).topological_sort(is_deterministic=True)
    del model.graph.value_info[:]
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
