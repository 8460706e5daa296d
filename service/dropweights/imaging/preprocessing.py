"""The settings of the input rules, which training, calibration and serving share."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from dropweights.imaging.intensity import Intensity

Pixels = NDArray[Any]
"""Model input of the rule's `dtype`: [channels, 2 or 3 spatial axes], or a batch of those."""

Rule = Literal[
    "robust-resize-2",
    "robust-tile-2",
    "network-resize-1",
    "network-tile-1",
    "volume-tile-1",
    "stretch-resize-1",
    "stretch-tile-1",
]

PATIENT_AXES = {
    "L": (1, 0, 0),
    "R": (-1, 0, 0),
    "P": (0, 1, 0),
    "A": (0, -1, 0),
    "S": (0, 0, 1),
    "I": (0, 0, -1),
}
"""Left, right, posterior, anterior, superior and inferior, in DICOM's patient axes."""

Millimetres = Annotated[float, Field(gt=0, allow_inf_nan=False)]

# The start of the names of the rules that take each option.
_OPTIONS = {
    "crop": ("robust-resize",),
    "source_channels": ("robust", "network"),
    "intensity": ("network", "volume"),
    "width": ("network", "volume"),
    "depth": ("volume",),
    "spacing": ("volume",),
    "orientation": ("volume",),
    "fit": ("network-resize",),
    "shorter_side": ("network-resize",),
}


class Preprocessing(BaseModel):
    """An input rule and its settings, as a recipe gives them and a release records them.

    A `-tile-` rule keeps the image's own size, and `shape` is then that of its tiles. The pixels
    that a named rule gives never change, since certificates are measured through them.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    rule: Rule = "robust-resize-2"
    size: int = Field(ge=16, le=1024)
    """The height, and also the width unless `width` is given."""
    channels: int = Field(default=1, ge=1, le=64)
    interpolation: Literal["bilinear", "bicubic", "plain-bilinear", "area"] = "bilinear"
    crop: Literal["body"] | None = None
    source_channels: tuple[NonNegativeInt, ...] | None = None
    intensity: Intensity | None = None
    width: int | None = Field(default=None, ge=16, le=1024)
    fit: Literal["squash", "pad", "crop", "unscaled"] | None = None
    shorter_side: int | None = Field(default=None, ge=16, le=2048)
    """With `fit = "crop"`: the length to which the shorter side is scaled before the crop."""
    depth: int | None = Field(default=None, ge=4, le=1024)
    """For a volume: a tile's length along its first axis, which is `size` unless it is given."""
    spacing: tuple[Millimetres, Millimetres, Millimetres] | None = None
    """Between voxels, along the depth, the height and the width."""
    orientation: str | None = None
    """The side of the patient towards which each of those axes runs, such as RAS."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for option, rules in _OPTIONS.items():
            if getattr(self, option) is not None and not self.rule.startswith(rules):
                raise ValueError(f"the rule {self.rule} does not take the option {option}")
        network = self.rule.startswith("network")
        if network and self.intensity is None:
            raise ValueError(f"the rule {self.rule} needs the option intensity")
        if self.axes == 3:
            self._check_volume()
        if not network and self.interpolation not in ("bilinear", "bicubic"):
            raise ValueError(f"the rule {self.rule} interpolates only as bilinear or bicubic")
        if self.shorter_side and self.fit != "crop":
            raise ValueError('shorter_side applies only with fit = "crop"')
        if self.source_channels is not None and len(self.source_channels) != self.channels:
            raise ValueError(
                f"source_channels must name {self.channels} channels, as channels does"
            )
        if self.channels not in (1, 3) and not (network and self.source_channels):
            raise ValueError(
                "only a network rule with source_channels takes other than 1 or 3 channels"
            )
        if self.intensity and {len(self.intensity.mean), len(self.intensity.std)} - {
            1,
            self.channels,
        }:
            raise ValueError("mean and std need one value, or one for each channel")
        return self

    def _check_volume(self) -> None:
        for option in ("spacing", "orientation", "intensity"):
            if getattr(self, option) is None:
                raise ValueError(f"the rule {self.rule} needs the option {option}")
        axes = [PATIENT_AXES.get(letter, (0, 0, 0)) for letter in self.orientation or ""]
        if len(axes) != 3 or not np.linalg.det(axes):
            raise ValueError("orientation takes one of L or R, P or A, and S or I, in any order")
        if (self.channels, self.interpolation) != (1, "bilinear"):
            raise ValueError(f"the rule {self.rule} reads one channel, and interpolates linearly")
        if self.intensity and self.intensity.of != "values":
            raise ValueError(f"the rule {self.rule} scales a scan's values, not its display")

    @model_serializer(mode="wrap")
    def _without_unused_options(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value is not None}

    @property
    def tiled(self) -> bool:
        return "-tile-" in self.rule

    @property
    def axes(self) -> int:
        """The number of spatial axes."""
        return 3 if self.rule.startswith("volume") else 2

    @property
    def format_1(self) -> bool:
        """Whether files are read as they were for the releases of format 1."""
        return self.rule.startswith("stretch")

    @property
    def shape(self) -> tuple[int, ...]:
        """Channels, any depth, height and width of what the network takes: an image or a tile."""
        sides = self.depth or self.size, self.size, self.width or self.size
        return self.channels, *sides[-self.axes :]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.intensity else np.uint8)
