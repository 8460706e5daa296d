"""A synthetic input whose logits any backend must reproduce before it answers."""

import numpy as np
from numpy.typing import NDArray

from dropweights.imaging.preprocessing import Pixels, Preprocessing

STORED_LOGITS = 2**14
"""A segmentation has millions, of which an even sample is as hard to match by chance."""


def canary_pixels(preprocessing: Preprocessing) -> Pixels:
    """Asymmetric waves, [1, channels, ...]: from 0 to 255, or as floats from −1 to 1."""
    channel, *depth, y, x = np.indices(preprocessing.shape)
    waves = (
        np.sin(x / 5 + channel + sum(depth) / 3)
        * np.cos(y / 9)
        * (x + 2 * y)
        / (3 * max(x.shape[1:]))
    )
    values = 127.5 * (1 + waves) if preprocessing.dtype == np.uint8 else waves
    pixels: Pixels = values.astype(preprocessing.dtype)[None]
    return pixels


def thinned(logits: NDArray[np.float32], count: int = STORED_LOGITS) -> NDArray[np.float32]:
    """The logits as they are if they are no more than `count`, or else that many, evenly spread."""
    if logits.size <= count:
        return logits
    return logits.ravel()[np.arange(count) * (logits.size - 1) // (count - 1)]


def disagreement(found: NDArray[np.floating], expected: NDArray[np.floating]) -> float:
    """The largest difference, as a share of the largest expected logit or of 1 if that is more."""
    if found.shape != expected.shape:
        return np.inf
    return float(np.abs(found - expected).max() / max(1.0, np.abs(expected).max()))
