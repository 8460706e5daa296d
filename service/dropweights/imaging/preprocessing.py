"""The one rule from a picture to model input, shared by training, calibration and serving."""

from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from dropweights.errors import ImageError
from dropweights.imaging.body import body_box
from dropweights.imaging.contrast import robust_stretch
from dropweights.imaging.picture import Picture

Pixels = NDArray[np.uint8]
"""Model input: [channels, height, width], or with a leading batch axis."""

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_LARGE = 2**20  # Above this many pixels, whole blocks are averaged before the filter runs.
_REDUCING_GAP = 2.0


class Preprocessing(BaseModel):
    """The rule's settings, as a recipe gives them and a release records them.

    Segmentation's rule keeps the picture's own size, and `size` is then that of its tiles.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    rule: Literal["robust-resize-2", "robust-tile-2", "stretch-resize-1", "stretch-tile-1"] = (
        "robust-resize-2"
    )
    size: int = Field(ge=16, le=1024)
    channels: Literal[1, 3] = 1
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    crop: Literal["body"] | None = None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.crop and self.rule != "robust-resize-2":
            raise ValueError(f"crop is an option of the rule robust-resize-2, not of {self.rule}")
        return self

    @model_serializer(mode="wrap")
    def _without_unused_options(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value is not None}

    @property
    def tiled(self) -> bool:
        return "-tile-" in self.rule

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width of what the network takes: an image, or one tile."""
        return self.channels, self.size, self.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8)


def to_model_input(picture: Picture, preprocessing: Preprocessing) -> Pixels:
    if preprocessing.rule.startswith("stretch"):
        return _stretched(picture, preprocessing)
    return _robust(picture, preprocessing)


def _robust(picture: Picture, preprocessing: Preprocessing) -> Pixels:
    values = np.asarray(
        picture.image if preprocessing.channels == 3 else picture.image.convert("L")
    )
    if preprocessing.crop:
        left, top, right, bottom = body_box(robust_stretch(values, sparse=False).convert("L"))
        values = values[top:bottom, left:right]
    image = robust_stretch(values, sparse=preprocessing.tiled)
    if not preprocessing.tiled:
        size = preprocessing.size
        gap = _REDUCING_GAP if image.width * image.height > _LARGE else None
        width, height = (
            max(1, round(side * size / max(image.size))) if preprocessing.crop else size
            for side in image.size
        )
        image = image.resize(
            (width, height), _FILTERS[preprocessing.interpolation], reducing_gap=gap
        )
        left, top = (width - size) // 2, (height - size) // 2
        image = image.crop((left, top, left + size, top + size))
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return pixels if len(pixels) == preprocessing.channels else pixels.repeat(3, axis=0)


def _stretched(picture: Picture, preprocessing: Preprocessing) -> Pixels:
    """Convert colour, stretch the darkest and brightest values to 0 and 255, and resize."""
    image = picture.image
    grey = image if image.mode == "L" else image.convert("L")
    if preprocessing.channels == 1:
        image = grey
    content = grey.tobytes()
    levels = np.frombuffer(content, np.uint8)
    low, high = int(levels.min()), int(levels.max())
    if low == high:
        if all(np.ptp(band) == 0 for band in np.atleast_3d(np.asarray(image)).T):
            raise ImageError("the image is constant: every pixel shows the same value")
    elif (low, high) != (0, 255):
        # `Image.point` spends longer on its table than on a small image.
        content = content if image is grey else image.tobytes()
        image = Image.frombytes(image.mode, image.size, content.translate(_stretch(low, high)))
    if not preprocessing.tiled:
        size = preprocessing.size
        gap = _REDUCING_GAP if levels.size > _LARGE else None
        image = image.resize((size, size), _FILTERS[preprocessing.interpolation], reducing_gap=gap)
    rows = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    pixels = rows.transpose(2, 0, 1)
    return pixels if len(pixels) == preprocessing.channels else pixels.repeat(3, axis=0)


@lru_cache(maxsize=1024)
def _stretch(low: int, high: int) -> bytes:
    scale = 255 / (high - low)
    return (np.arange(256) * scale - low * scale).clip(0, 255).astype(np.uint8).tobytes()
