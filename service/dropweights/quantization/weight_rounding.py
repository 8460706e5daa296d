"""Rounding a convolution's weights so that its output changes least (Frantar et al. 2023, GPTQ).

Neighbouring pixels and channels of a scan are much alike. The weights that are not yet rounded,
and at last the bias, can therefore make up for most of each rounding error.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper

from dropweights.graph.builder import Builder, attributes_of
from dropweights.quantization.channel_equalization import Values

LEVELS = 64
"""Steps on each side of 0, as in ONNX Runtime's reduced range."""
PLACES = 32
"""The patches that are drawn from each image."""
DAMPING = 1e-3
BLOCK = 64


def round_weights(
    graph: onnx.GraphProto,
    convolutions: Sequence[onnx.NodeProto],
    samples: Iterable[Mapping[str, Values]],
) -> dict[str, list[str]]:
    """Add weights on int8's grid and their biases, and return their names by convolution.

    `samples` hold each convolution's input.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    generator = np.random.default_rng(0)
    moments: dict[str, Values] = {}
    for maps in samples:
        for node in convolutions:
            rows = _patches(maps[node.input[0]], node, constants[node.input[1]].dims[2:], generator)
            moments[node.name] = moments.get(node.name, 0) + rows.T @ rows

    new, names = Builder(graph, "rounded"), {}
    for node in convolutions:
        weight, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        rounded, shift = _compensated(weight.reshape(len(weight), -1), moments.pop(node.name))
        names[node.name] = [
            new.constant(array, np.float32)
            for array in (rounded.reshape(weight.shape), shift + sum(bias))
        ]
    return names


def _patches(
    maps: Values, node: onnx.NodeProto, kernel: Sequence[int], generator: np.random.Generator
) -> Values:
    """[patches, inputs × kernel + 1]: what the kernel reads at random places, and a 1."""
    attributes = attributes_of(node)
    top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
    maps = np.pad(maps, ((0, 0), (0, 0), (top, bottom), (left, right)))
    down, across = attributes.get("dilations", (1, 1))
    span = ((kernel[0] - 1) * down + 1, (kernel[1] - 1) * across + 1)
    windows = sliding_window_view(maps, span, axis=(2, 3))[..., ::down, ::across]
    images = np.tile(np.arange(len(maps)), PLACES)
    rows, columns = (generator.integers(n, size=len(images)) for n in windows.shape[2:4])
    patches = windows[images, :, rows, columns].reshape(len(images), -1)
    return np.pad(patches, ((0, 0), (0, 1)), constant_values=1)


def _compensated(weight: Values, sums: Values) -> tuple[Values, Values]:
    """The rounded [outputs, inputs], and the change of bias that goes with it."""
    moments = sums.astype(np.float64) / sums[-1, -1]
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - np.outer(mean, mean)
    # The liveliest inputs go first, while many others are left to make up for them.
    variances = covariance.diagonal()
    order = np.argsort(-variances, kind="stable")
    np.fill_diagonal(covariance, variances + DAMPING * variances.mean() + 1e-5 * moments.max())
    # With covariance = U Uᵀ for an upper triangular U, column j's target is its weight plus
    # the earlier errors times U[:j, j] / U[j, j] (Chee et al. 2023, LDLQ).
    upper = np.flip(np.linalg.cholesky(covariance[np.ix_(order[::-1], order[::-1])]))
    carry = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)

    step = np.abs(weight).max(axis=1).clip(min=1e-20) / LEVELS
    exact = np.ascontiguousarray((weight / step[:, None]).T[order])
    # The largest weight stays put, so that ONNX Runtime derives the same grid.
    largest = np.abs(exact) == np.abs(exact).max(axis=0)
    low, high = (np.where(largest, exact.round(), end) for end in (-LEVELS, LEVELS))
    errors = np.zeros_like(exact)
    for start in range(0, len(exact), BLOCK):
        block = slice(start, start + BLOCK)
        targets = exact[block] + carry[block, :start] @ errors[:start]
        for j, target in enumerate(targets, start):
            chosen = (target + carry[j, start:j] @ errors[start:j]).round().clip(low[j], high[j])
            errors[j] = exact[j] - chosen
    rounded = (exact - errors).round()[order.argsort()].T * step[:, None]
    return rounded, (weight - rounded) @ mean.astype(np.float32)
