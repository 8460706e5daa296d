"""A contrast stretch that outliers cannot move."""

import numpy as np
from PIL import Image

from dropweights.errors import ImageError
from dropweights.imaging.arrays import Array, apply_curve, extremes, ramp

_CLIPPED = 1000  # One pixel in this many is clipped at each end.


def robust_stretch(values: Array, sparse: bool) -> Image.Image:
    low, high = robust_range(values, sparse)
    return Image.fromarray(apply_curve(ramp(low, high), values, *extremes(values)))


def robust_range(values: Array, sparse: bool) -> tuple[float, float]:
    planes = np.atleast_3d(values).transpose(2, 0, 1)
    ranges = [_percentiles(plane) for plane in planes]
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    if (sparse or low == high) and min(values.shape[:2]) >= 3:
        darkest = float(_neighbourhood(values, np.maximum).min())
        brightest = float(_neighbourhood(values, np.minimum).max())
        low, high = min(low, (high + darkest) / 2), max(high, (low + brightest) / 2)
    if all(first == last for first, last in ranges) and (values == values[0, 0]).all():
        raise ImageError("the image is constant: every pixel shows the same value")
    return (low, high) if low < high else extremes(values)


def _percentiles(plane: Array) -> tuple[float, float]:
    rank = max(1, plane.size // _CLIPPED) if plane.size > 2 else 0
    ordered = np.partition(plane, (rank, plane.size - 1 - rank), axis=None)
    return float(ordered[rank]), float(ordered[-1 - rank])


def _neighbourhood(values: Array, pick: np.ufunc) -> Array:
    rows = pick(pick(values[:-2], values[1:-1]), values[2:])
    result: Array = pick(pick(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return result
