"""How a network's own preprocessing scales the pixel values."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

Floats = NDArray[np.float32]


class Intensity(BaseModel):
    """The scaling before the image is resized, and the standardisation after it.

    `range` maps the values `low` and `high` to the ends of `to`, and `percentiles` does the same
    with those percentiles of each image. `z-score` uses each image's mean and standard deviation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    scale: Literal["range", "percentiles", "z-score", "none"]
    of: Literal["values", "display"] = "values"
    """The modality's units, or the levels from 0 to 255 that a viewer shows."""
    low: float | None = None
    high: float | None = None
    to: tuple[float, float] = (0.0, 1.0)
    clip: bool = True
    nonzero: bool = False
    """For `z-score`: leave zeros as they are, and out of the statistics."""
    per_channel: bool = False
    mean: tuple[float, ...] = (0.0,)
    std: tuple[PositiveFloat, ...] = (1.0,)

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.scale not in ("range", "percentiles"):
            if (self.low, self.high, self.to) != (None, None, (0, 1)):
                raise ValueError(f"low, high and to do not apply to the scale {self.scale}")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError(f"the scale {self.scale} needs low and high, with low below high")
        elif self.scale == "percentiles" and not (self.low >= 0 and self.high <= 100):
            raise ValueError("percentiles lie between 0 and 100")
        if self.nonzero and self.scale != "z-score":
            raise ValueError("nonzero applies only to the scale z-score")
        return self

    def scaled(self, planes: Floats) -> Floats:
        """Scale [channels, ...], with any number of spatial axes."""
        if self.per_channel and len(planes) > 1:
            return np.concatenate([self.scaled(plane[None]) for plane in planes])
        if self.scale == "z-score":
            return _z_scores(planes, self.nonzero)
        if self.low is None or self.high is None:
            return planes
        low, high = self.low, self.high
        if self.scale == "percentiles":
            low, high = map(float, np.percentile(planes, (low, high)))
        first, last = self.to
        planes = (planes - np.float32(low)) * np.float32((last - first) / (high - low or 1))
        planes += first
        return planes.clip(min(self.to), max(self.to)) if self.clip else planes

    def standardised(self, planes: Floats) -> Floats:
        """Subtract `mean` from [channels, ...] and divide by `std`, each by channel."""
        shape = -1, *[1] * (planes.ndim - 1)
        mean, std = (np.array(each, np.float32).reshape(shape) for each in (self.mean, self.std))
        return (planes - mean) / std


def _z_scores(planes: Floats, nonzero: bool) -> Floats:
    counted = planes[planes != 0] if nonzero else planes
    if not counted.size:
        return planes
    mean = float(counted.mean(dtype=np.float64))
    # In parts, since `std` would hold a whole volume in 64 bits.
    parts = np.array_split(counted.ravel(), 1 + counted.size // 2**20)
    squares = sum(np.square(part.astype(np.float64) - mean).sum() for part in parts)
    scores = (planes - mean) / (float(np.sqrt(squares / counted.size)) or 1)
    return np.where(planes != 0, scores, planes) if nonzero else scores
