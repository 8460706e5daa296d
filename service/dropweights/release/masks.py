"""The stored masks: drawing them, and packing them into bits."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dropweights.release.manifest import Granularity, MaskedLayer

Masks = dict[str, NDArray[np.bool_]]
"""For each `mask_*` input, [passes, *shape]; true keeps a weight."""


def mask_shape(
    weights: Sequence[int], granularity: Granularity, transposed: bool
) -> tuple[int, ...]:
    """For weights [outputs, inputs, *kernel], or [inputs, outputs, *kernel] if `transposed`."""
    inputs = 0 if transposed else 1
    return tuple(
        size if granularity == "weight" or axis == inputs else 1
        for axis, size in enumerate(weights)
    )


def draw_masks(layers: Sequence[MaskedLayer], passes: int, seed: int) -> Masks:
    """Each layer has its own stream, so more passes extend the masks of fewer."""
    streams = np.random.default_rng(seed).spawn(len(layers))
    return {
        layer.name: stream.random((passes, *layer.shape), dtype=np.float32) >= layer.rate
        for layer, stream in zip(layers, streams, strict=True)
    }


def pack_masks(masks: Masks) -> dict[str, NDArray[np.uint8]]:
    """[passes, *shape] booleans to [passes, bytes]."""
    return {name: np.packbits(mask.reshape(len(mask), -1), axis=1) for name, mask in masks.items()}


def unpack_masks(packed: Mapping[str, NDArray[np.uint8]], layers: Sequence[MaskedLayer]) -> Masks:
    return {
        layer.name: np.unpackbits(packed[layer.name], axis=1, count=int(np.prod(layer.shape)))
        .reshape(-1, *layer.shape)
        .astype(np.bool_)
        for layer in layers
    }
