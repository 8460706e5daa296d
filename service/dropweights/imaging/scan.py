"""What decoding gives: a `Scan`. Files other than DICOM reach it by way of a `Raster`."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dropweights.errors import ImageError
from dropweights.imaging.arrays import (
    Array,
    Curve,
    apply_curve,
    chain,
    eight_bits,
    extremes,
    identity,
    inverted,
    ramp,
)
from dropweights.imaging.contrast import without_hot_pixels
from dropweights.imaging.geometry import Geometry, Regridding
from dropweights.imaging.header import Header


@dataclass(frozen=True, eq=False)
class Scan:
    """One frame or volume on the source's grid, at its full depth.

    `stored` has the spatial axes, [height, width], and then one for channels if there are several.
    A volume is grey, has three spatial axes, and has the `affine` of its series.
    It stays as the file has it, since curves over small integers are cheaper than arrays of floats.
    """

    stored: Array = field(repr=False)
    display: Curve = field(default=identity, repr=False)
    """From stored values to levels, of which 0 is black and 255 is white. It does not clip."""
    rescale: Curve = field(default=identity, repr=False)
    """From stored values to the modality's units, such as Hounsfield units."""
    shuttered: NDArray[np.bool_] | None = field(default=None, repr=False)
    """The pixels that a DICOM display shutter hides."""
    geometry: Geometry = field(default=Geometry(), repr=False)
    header: Header | None = None
    affine: NDArray[np.float64] | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the spatial axes."""
        return self.stored.shape[: 2 if self.affine is None else 3]

    @property
    def modality(self) -> str | None:
        return self.header.modality if self.header else None

    def values(self) -> NDArray[np.float32]:
        """The pixels in the modality's units, shaped like `stored`."""
        if self.rescale is identity:
            return self.stored.astype(np.float32)
        return apply_curve(self.rescale, self.stored, np.float32)

    def behind_shutter(self, levels: Array) -> Array:
        """`levels`, shaped like `stored`, with black where the shutter hides them."""
        if self.shuttered is not None:
            levels = levels.copy()
            levels[self.shuttered] = 0
        return levels

    @cached_property
    def image(self) -> Image.Image:
        """The picture on the source's grid, as masks are, in mode `L` or `RGB`."""
        return Image.fromarray(self.behind_shutter(eight_bits(self.display, self.stored)))

    def upright_image(self) -> Image.Image:
        """The picture as a viewer shows it: upright, and with square pixels."""
        regridding = Regridding.upright(self.shape, self.geometry, square=True)
        return Image.fromarray(regridding.picture(np.asarray(self.image)))


@dataclass(frozen=True, eq=False)
class Raster:
    """Stored values as [height, width] or [height, width, channels], and what they mean."""

    pixels: Array
    alpha: bool = False
    """Whether the last channel is opacity."""
    white_is_zero: bool = False

    @classmethod
    def of_array(cls, pixels: Array) -> "Raster":
        """Grey, grey and alpha, RGB or RGBA, by the number of channels."""
        return cls(pixels, alpha=pixels.shape[2:] in ((2,), (4,)))

    def to_scan(self, channels: tuple[int, ...] | None, format_1: bool) -> Scan:
        """The chosen channels, or else the picture laid over black."""
        if channels is not None:
            pixels = choose_channels(self.pixels, channels)
        elif self.pixels.ndim == 2:
            pixels = self.pixels
        elif (count := self.pixels.shape[2] - self.alpha) in (1, 3):
            pixels = self.pixels[..., :3] if count == 3 else self.pixels[..., 0]
        else:
            raise ImageError(
                f"the image has the shape {self.pixels.shape}, with {count} channels last; pass "
                "grey or RGB, or choose among the channels with the input rule's source_channels"
            )
        display = own_range(pixels, format_1)
        if self.white_is_zero:
            display = chain(display, np.round if format_1 else identity, inverted)
        if channels is not None or not self.alpha:
            return Scan(pixels, display)
        alpha = self.pixels[..., -1]
        if alpha.dtype != np.uint8:
            alpha = eight_bits(ramp(0, extremes(alpha)[1]), alpha)
        if alpha.min() == 255:
            return Scan(pixels, display)
        image = Image.fromarray(eight_bits(display, pixels))
        black = Image.new(image.mode, image.size)
        return Scan(np.asarray(Image.composite(image, black, Image.fromarray(alpha))))


def choose_channels(pixels: Array, channels: tuple[int, ...]) -> Array:
    pixels = np.atleast_3d(pixels)
    if max(channels) >= pixels.shape[2]:
        raise ImageError(
            f"the model reads channel {max(channels)}, counted from 0, but the image has only "
            f"{pixels.shape[2]}; send an image with all of its channels"
        )
    return pixels[..., channels[0] if len(channels) == 1 else list(channels)]


def own_range(pixels: Array, format_1: bool) -> Curve:
    """8-bit values stay as they are. Others are shown from their lowest to their highest."""
    if pixels.dtype == np.uint8:
        return identity
    low, high = extremes(pixels if format_1 else without_hot_pixels(pixels))
    if pixels.dtype.kind in "iu" and pixels.itemsize > 2 and low >= 0 and 1 < high <= 255:
        return identity  # 8-bit values in NumPy's default integers.
    return ramp(low, high)
