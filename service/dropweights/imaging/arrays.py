"""Curves from stored values to display levels, and how to apply them to large arrays.

Curves are partial applications of module-level functions, so that a worker can send them back.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dropweights.errors import ImageError

Array = NDArray[Any]
Curve = Callable[[Array], Array]
"""Maps each float64 value to another, such as a display level from 0 to 255, not yet rounded."""

_BLOCK = 2**16  # Values per step: temporaries stay in cache, and memory stays near the result's.


def identity(values: Array) -> Array:
    return values


def inverted(levels: Array) -> Array:
    return 255 - levels


def ramp(low: float, high: float) -> Curve:
    """The straight line from black at `low` to white at `high`."""
    return partial(_ramp, low, high)


def _ramp(low: float, high: float, values: Array) -> Array:
    return (values - low) / (high - low or 1) * 255


def line(slope: float, intercept: float = 0) -> Curve:
    return partial(_line, slope, intercept)


def _line(slope: float, intercept: float, values: Array) -> Array:
    return values * slope + intercept


def chain(*curves: Curve) -> Curve:
    """One curve after another, from left to right."""
    steps = tuple(curve for curve in curves if curve is not identity)
    return partial(_chain, steps) if steps else identity


def _chain(steps: tuple[Curve, ...], values: Array) -> Array:
    for step in steps:
        values = step(values)
    return values


def by_rows(convert: Callable[[Array], Array], pixels: Array) -> Array:
    """Apply a conversion to a few rows at a time."""
    step = max(1, _BLOCK // pixels[0].size)
    first = convert(pixels[:step])
    result = np.empty((len(pixels), *first.shape[1:]), first.dtype)
    result[:step] = first
    for top in range(step, len(pixels), step):
        result[top : top + step] = convert(pixels[top : top + step])
    return result


def extremes(pixels: Array) -> tuple[float, float]:
    """The lowest and highest value, which must be finite."""
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - low):
        raise ImageError("the image holds NaN or infinite values; replace them with numbers")
    return low, high


def fits_table(pixels: Array) -> bool:
    """Whether the values are integers of up to 16 bits."""
    return pixels.dtype.kind != "f" and pixels.itemsize <= 2


def apply_curve(curve: Curve, pixels: Array, dtype: DTypeLike) -> Array:
    """The curve's results as `dtype`. Small integers go through a table of each value's result."""

    def results(values: Array) -> Array:
        return curve(values.astype(np.float64)).astype(dtype)

    if not fits_table(pixels):
        return by_rows(results, pixels)
    values = np.arange(int(pixels.min()), int(pixels.max()) + 1)
    table = np.zeros(2**16, dtype)
    table[values] = results(values)  # Negative values count from the end, as they do in `take`.
    return by_rows(table.take, pixels)


def eight_bits(curve: Curve, pixels: Array) -> NDArray[np.uint8]:
    """The display levels of `pixels`, clipped and rounded."""
    if curve is identity and pixels.dtype == np.uint8:
        return pixels
    return apply_curve(lambda values: curve(values).clip(0, 255).round(), pixels, np.uint8)


def luma(colours: NDArray[np.float32]) -> NDArray[np.float32]:
    """The grey of [..., 3] by ITU-R 601, as in Pillow."""
    red, green, blue = np.moveaxis(colours, -1, 0)
    grey: NDArray[np.float32] = green + 0.299 * (red - green) + 0.114 * (blue - green)
    return grey
