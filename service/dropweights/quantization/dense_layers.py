"""A network's first masked dense layers as integer products.

Bound, such a layer holds its weights once for every pass. Reading them can take longer than the
whole trunk does, and in int8 there is a quarter as much to read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from dropweights.graph.builder import Builder, clone
from dropweights.imaging.preprocessing import Pixels
from dropweights.quantization.preparation import values_of

FEWEST_WEIGHTS = 2**16
"""A smaller layer stays in a core's cache."""
_LARGEST_WEIGHT = 63
"""7 bits, as for the convolutions."""
_HEADROOM = 2
"""Inputs are cut off at this multiple of the largest that the scaling images gave."""
_FINE_STEPS = 254


@dataclass(frozen=True)
class _Product:
    """`weights` is [outputs, inputs]. The others name values of the graph."""

    input: str
    mask: str
    weights: NDArray[np.float32]


def quantise_heads(model: onnx.ModelProto, batches: Sequence[Pixels]) -> bool:
    """Rewrite each large product that all passes share, and say if there was any."""
    graph = model.graph
    if not (products := _wide_products(model, batches[0])):
        return False
    seen = list(values_of(model, {it.input for it in products.values()}, batches))
    new = Builder(graph, "heads")
    for node in graph.node:
        if product := products.get(node.output[0]):
            largest = max(float(np.abs(values[product.input]).max()) for values in seen)
            new.add("Identity", _integer_product(new, product, largest), name=node.output[0])
        else:
            new.nodes.append(clone(node))
    del graph.node[:]
    graph.node.extend(new.nodes)
    return True


def _wide_products(model: onnx.ModelProto, pixels: Pixels) -> dict[str, _Product]:
    """By their results. `passes` writes each as a 1×1 convolution between two transpositions."""
    producers = {node.output[0]: node for node in model.graph.node}

    def behind(name: str, *operators: str) -> onnx.NodeProto | None:
        node = None
        for operator in operators:
            if (node := producers.get(name)) is None or node.op_type != operator:
                return None
            name = node.input[0]
        return node

    found = {}
    for result in producers:
        if not (product := behind(result, "Transpose", "Conv")):
            continue
        source = behind(product.input[0], "Transpose", "Reshape")
        masking = behind(product.input[1], "Reshape", "Where")
        if source and masking:
            (weights,) = next(values_of(model, {masking.input[1]}, [pixels])).values()
            if weights.ndim == 2 and weights.size >= FEWEST_WEIGHTS:
                found[result] = _Product(source.input[0], masking.input[0], weights)
    return found


def _integer_product(new: Builder, product: _Product, largest: float) -> str:
    """[batch × passes, outputs]. No scale depends on the mask.

    In one byte, the many small features would round to zero. So each input becomes two rows:
    whole steps, and what is left in finer ones. The weights are still read once.
    """

    def constant(values: Any) -> str:
        return new.constant(values, np.float32)

    outputs, inputs = product.weights.shape
    step = _HEADROOM * largest / 127 or 1
    x = new.add("Div", new.add("Reshape", product.input, [-1, inputs]), constant(step))
    coarse = new.add("Round", x)
    fine = new.add("Mul", new.add("Sub", x, coarse), constant(_FINE_STEPS))
    zero = new.constant(128, np.uint8)
    x = new.add("QuantizeLinear", new.add("Concat", coarse, fine, axis=0), constant(1), zero)

    steps = np.abs(product.weights).max(axis=1) / _LARGEST_WEIGHT
    steps[steps == 0] = 1
    # Masked as floats, since not every ONNX Runtime has `Where` for int8.
    whole = constant(np.round(product.weights / steps[:, None]))
    masked = new.add("Where", product.mask, whole, constant(0))
    masked = new.add("Reshape", new.add("Cast", masked, to=TensorProto.INT8), [-1, inputs])

    sums = new.add("MatMulInteger", x, new.add("Transpose", masked), zero)
    sums = new.add("Cast", new.add("Reshape", sums, [2, -1, outputs]), to=TensorProto.FLOAT)
    scales = constant(np.outer([step, step / _FINE_STEPS], steps)[:, None])
    return new.add("ReduceSum", new.add("Mul", sums, scales), [0], keepdims=0)
