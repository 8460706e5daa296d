"""Rounding a convolution's weights so that its output changes least (Frantar et al. 2023, GPTQ).

Neighbouring pixels and channels of a scan are much alike. The weights that are not yet rounded,
and at last the bias, can therefore make up for most of each rounding error.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional

from dropweights_export.graph.builder import Builder, attributes_of
from dropweights_export.quantization.channel_equalization import Values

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
    generator = torch.Generator().manual_seed(0)
    moments: dict[str, Tensor] = {}
    for maps in samples:
        for node in convolutions:
            rows = _patches(maps[node.input[0]], node, constants[node.input[1]].dims[2:], generator)
            if node.name not in moments:
                moments[node.name] = torch.zeros(rows.shape[1], rows.shape[1])
            moments[node.name].addmm_(rows.T, rows)

    new, names = Builder(graph, "rounded"), {}
    for node in convolutions:
        weight, *bias = (torch.tensor(numpy_helper.to_array(constants[n])) for n in node.input[1:])
        rounded, shift = _compensated(weight.flatten(1), moments.pop(node.name))
        names[node.name] = [
            new.constant(array.numpy(), np.float32)
            for array in (rounded.view_as(weight), shift + sum(bias))
        ]
    return names


def _patches(
    maps: Values, node: onnx.NodeProto, kernel: Sequence[int], generator: torch.Generator
) -> Tensor:
    """[patches, inputs × kernel + 1]: what the kernel reads at random places, and a 1."""
    attributes, x = attributes_of(node), torch.from_numpy(maps)
    top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
    x = functional.pad(x, (left, right, top, bottom))
    for axis, (size, step) in enumerate(
        zip(kernel, attributes.get("dilations", (1, 1)), strict=True)
    ):
        x = x.unfold(2 + axis, (size - 1) * step + 1, 1)[..., ::step]
    images = torch.arange(len(x)).repeat(PLACES)
    rows, columns = (torch.randint(n, images.shape, generator=generator) for n in x.shape[2:4])
    return functional.pad(x[images, :, rows, columns].flatten(1), (0, 1), value=1)


def _compensated(weight: Tensor, moments: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded [outputs, inputs], and the change of bias that goes with it."""
    moments = moments.double() / moments[-1, -1]
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - mean.outer(mean)
    # The liveliest inputs go first, while many others are left to make up for them.
    order = covariance.diagonal().argsort(descending=True, stable=True)
    covariance.diagonal().add_(DAMPING * covariance.diagonal().mean() + 1e-5 * moments.max())
    backwards = order.flip(0)
    # With covariance = U Uᵀ for an upper triangular U, column j's target is its weight plus
    # the earlier errors times U[:j, j] / U[j, j] (Chee et al. 2023, LDLQ).
    upper = torch.linalg.cholesky(covariance[backwards][:, backwards]).flip(0, 1)
    carry = (upper / upper.diagonal()).float().T.contiguous()

    step = weight.abs().amax(dim=1).clamp_min(1e-20) / LEVELS
    exact = (weight / step[:, None]).T[order].contiguous()
    # The largest weight stays put, so that ONNX Runtime derives the same grid.
    largest = exact.abs() == exact.abs().amax(dim=0)
    low, high = (torch.where(largest, exact.round(), end) for end in (-LEVELS, LEVELS))
    errors = torch.zeros_like(exact)
    for start in range(0, len(exact), BLOCK):
        block = slice(start, start + BLOCK)
        targets = exact[block] + carry[block, :start] @ errors[:start]
        for j, target in enumerate(targets, start):
            chosen = (target + carry[j, start:j] @ errors[start:j]).round().clamp(low[j], high[j])
            errors[j] = exact[j] - chosen
    rounded = (exact - errors).round()[order.argsort()].T * step[:, None]
    return rounded.contiguous(), (weight - rounded) @ mean.float()
