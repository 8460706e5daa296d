"""Overlapping tiles, blended so that no seam shows."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dropweights.imaging.preprocessing import Pixels

Planes = NDArray[np.float32]
"""[planes, height, width]."""


def spans(length: int, size: int, overlap: int) -> list[tuple[slice, NDArray[np.float32]]]:
    """Evenly spread tiles along one axis, with weights that sum to 1 at every pixel.

    A weight fades to nothing at a tile's edge, where the network sees the least context.
    """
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
    """The top left of an image, which is mirrored to fill `shape` if it is smaller."""
    corner = pixels[tuple(map(slice, shape))]
    return np.pad(corner, [(0, gap) for gap in np.subtract(shape, corner.shape)], "symmetric")


def blend(
    pixels: Pixels, shape: Sequence[int], overlap: int, compute: Callable[[Pixels], Planes]
) -> Iterator[tuple[slice, Planes]]:
    """Apply `compute` to each tile of `shape`, and yield bands of finished rows from the top.

    Only one row of tiles is held at a time.
    """
    _, height, width = pixels.shape
    rows, columns = spans(height, shape[1], overlap), spans(width, shape[2], overlap)
    ends = [cover.start for cover, _ in rows[1:]] + [height]
    carried = None
    for (down, row_weights), end in zip(rows, ends, strict=True):
        band = None
        for across, column_weights in columns:
            tile = pixels[:, down, across]
            planes = compute(as_tile(tile, shape))[:, : tile.shape[1], : tile.shape[2]]
            if band is None:
                band = np.zeros((len(planes), len(row_weights), width), np.float32)
            band[:, :, across] += planes * (row_weights[:, None] * column_weights)
        assert band is not None
        if carried is not None:
            band[:, : carried.shape[1]] += carried
        carried = band[:, end - down.start :]
        yield slice(down.start, end), band[:, : end - down.start]
