"""Hot pixels, and a contrast stretch that outliers cannot move."""

from functools import lru_cache
from math import ceil, sqrt

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dropweights.imaging.arrays import Array, eight_bits, extremes, ramp
from dropweights.imaging.checks import BlankImageError

_CLIPPED = 1000  # One pixel in this many is clipped at each end.
_SAMPLE = 2**20  # The percentiles of a larger deep image are taken from an even grid of pixels.
_LARGEST_DEFECT = 5  # Pixels. A resolved point of light covers more.


def robust_stretch(values: Array, sparse: bool) -> NDArray[np.uint8]:
    """Map the 0.1st and 99.9th percentiles of [height, width] or [height, width, 3] to 0 and 255.

    Colour channels share one stretch. With `sparse`, each end also reaches at least half way to
    the most extreme 3 × 3 patch, so that a few small objects on an empty field keep their shading.
    """
    ranges = [_percentiles(plane, _SAMPLE) for plane in np.atleast_3d(values).transpose(2, 0, 1)]
    if all(first == last for first, last in ranges):
        check_not_constant(values)
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    if (sparse or low == high) and min(values.shape[:2]) >= 3:
        darkest = float(_neighbourhood(values, np.maximum).min())
        brightest = float(_neighbourhood(values, np.minimum).max())
        low, high = min(low, (high + darkest) / 2), max(high, (low + brightest) / 2)
    if low == high:
        low, high = extremes(values)
    if values.dtype != np.uint8:
        return eight_bits(ramp(low, high), values)
    stretched = values.tobytes().translate(_table(low, high))  # Several times as fast as `take`.
    return np.frombuffer(stretched, np.uint8).reshape(values.shape)


def check_not_constant(values: Array) -> None:
    if (values == values[0, 0]).all():
        raise BlankImageError("the image is constant: every pixel shows the same value")


def without_hot_pixels(values: Array) -> Array:
    """Replace hot and dead pixels of an image deeper than 8 bits with their neighbours' median.

    Such a pixel lies beyond the percentile range by more than that range's width, and few of the
    pixels around it stand out as well.
    """
    if values.itemsize == 1 or min(values.shape[:2]) < 16:
        return values
    if values.ndim == 3:
        planes = list(values.transpose(2, 0, 1))
        mended = [without_hot_pixels(plane) for plane in planes]
        same = all(new is old for new, old in zip(mended, planes, strict=True))
        return values if same else np.dstack(mended)
    low, high = _percentiles(values, 2**16, clipped=_LARGEST_DEFECT)
    floor, ceiling = 2 * low - high, 2 * high - low
    lowest, highest = extremes(values)
    if floor <= lowest and highest <= ceiling:
        return values
    outside = (values < floor) | (values > ceiling)
    if np.count_nonzero(outside) > values.size // 100 + _LARGEST_DEFECT:
        return values
    rows, columns = np.nonzero(outside)
    offsets = np.arange(-2, 3)
    around = values[
        _mirrored(rows[:, None, None] + offsets[:, None], values.shape[0]),
        _mirrored(columns[:, None, None] + offsets, values.shape[1]),
    ].astype(np.float64)
    centre = around[:, 2:3, 2:3]
    alike = np.where(
        centre > high,
        around > np.maximum(high, low + (centre - low) / 8),
        around < np.minimum(low, high + (centre - high) / 8),
    )
    defect = alike.sum(axis=(1, 2)) <= _LARGEST_DEFECT
    if not defect.any():
        return values
    values = values.copy()
    values[rows[defect], columns[defect]] = np.median(around[defect, 1:4, 1:4], axis=(1, 2))
    return values


def _mirrored(indices: Array, length: int) -> Array:
    inside: Array = length - 1 - np.abs(length - 1 - np.abs(indices))
    return inside


def _percentiles(plane: Array, most: int, clipped: int = 1) -> tuple[float, float]:
    if plane.dtype != np.uint8:
        step = ceil(sqrt(plane.size / most))
        plane = plane[::step, ::step]
    rank = max(clipped, plane.size // _CLIPPED) if plane.size > 2 else 0
    ranks = rank, plane.size - 1 - rank
    if plane.dtype == np.uint8:
        ends = np.cumsum(Image.fromarray(plane).histogram()).searchsorted(ranks, "right")
    elif plane.dtype == np.uint16:
        ends = np.bincount(plane.ravel()).cumsum().searchsorted(ranks, "right")
    else:
        ends = np.partition(plane, ranks, axis=None)[list(ranks)]
    return float(ends[0]), float(ends[1])


def _neighbourhood(values: Array, pick: np.ufunc) -> Array:
    """The minimum or maximum of each 3 × 3 patch."""
    rows = pick(pick(values[:-2], values[1:-1]), values[2:])
    result: Array = pick(pick(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return result


@lru_cache(maxsize=1024)
def _table(low: float, high: float) -> bytes:
    return eight_bits(ramp(low, high), np.arange(256.0)).tobytes()
