"""Overlapping tiles of an image or a volume, blended so that no seam shows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

from dropweights.imaging.geometry import centres, resample
from dropweights.imaging.preprocessing import Pixels

Planes = NDArray[np.float32]
"""[planes, ...], with any number of spatial axes."""
Weights = NDArray[np.float32]
Band = tuple[slice, Planes]
"""Some rows of an image or slices of a volume, and their values."""

_BAND_PIXELS = 2**20


def spans(length: int, size: int, overlap: int) -> list[tuple[slice, Weights]]:
    """Evenly spread tiles along one axis, with weights that sum to 1 at every pixel.

    A weight fades to nothing at a tile's edge, where the network sees the least context. Tiles
    need not overlap by more than half of their size.
    """
    overlap = min(overlap, size // 2)
    count = max(1, math.ceil((length - overlap) / (size - overlap)))
    starts = np.linspace(0, max(0, length - size), count).round().astype(int).tolist()
    extent = min(size, length)
    inward = np.minimum(np.arange(extent), np.arange(extent)[::-1]) + 0.5
    window = np.minimum(inward / max(overlap, 1), 1) ** 3
    covers, total = [slice(start, start + extent) for start in starts], np.zeros(length)
    for cover in covers:
        total[cover] += window
    return [(cover, (window / total[cover]).astype(np.float32)) for cover in covers]


def as_tile(pixels: Pixels, shape: Sequence[int]) -> Pixels:
    """The first corner of an array, which is mirrored to fill `shape` if it is smaller."""
    corner = pixels[tuple(map(slice, shape))]
    return np.pad(corner, [(0, gap) for gap in np.subtract(shape, corner.shape)], "symmetric")


def blend(
    pixels: Pixels, shape: Sequence[int], overlap: int, compute: Callable[[Pixels, Weights], Planes]
) -> Iterator[Band]:
    """Apply `compute` to each tile of `shape`, and yield finished bands along the first axis.

    `compute` is also given the tile's weight at each pixel that lies inside the image, and returns
    planes of those pixels. Only one layer of tiles is held at a time.
    """
    lengths = pixels.shape[1:]
    layers, *others = (spans(*it, overlap) for it in zip(lengths, shape[1:], strict=True))
    ends = [cover.start for cover, _ in layers[1:]] + [lengths[0]]
    step, carried = max(1, _BAND_PIXELS // math.prod(lengths[1:])), None
    for (rows, row_weights), end in zip(layers, ends, strict=True):
        layer = None
        for place in product(*others):
            covers, windows = zip(*place, strict=True)
            weights = reduce(np.multiply.outer, windows, row_weights)
            planes = compute(as_tile(pixels[:, rows, *covers], shape), weights)
            if layer is None:
                layer = np.zeros((len(planes), len(row_weights), *lengths[1:]), np.float32)
            layer[:, :, *covers] += planes * weights
        assert layer is not None
        if carried is not None:
            layer[:, : carried.shape[1]] += carried
        # Copies, since a view would keep this layer in memory beside the next.
        carried = layer[:, end - rows.start :].copy()
        for start in range(rows.start, end, step):
            stop = min(start + step, end)
            yield slice(start, stop), layer[:, start - rows.start : stop - rows.start].copy()


def resampled(bands: Iterable[Band], length: int, shape: tuple[int, ...]) -> Iterator[Band]:
    """Bands that are `length` long in all, interpolated to a grid of `shape` a row at a time."""
    places = centres(length, shape[0])
    previous = None
    for rows, planes in bands:
        for index, row in enumerate(planes.swapaxes(0, 1), rows.start):
            for target in np.flatnonzero(np.ceil(places) == index).tolist():
                back = np.float32(index - places[target])
                between = row if previous is None else row + (previous - row) * back
                yield slice(target, target + 1), resample(between, shape[1:])[:, None]
            previous = row
