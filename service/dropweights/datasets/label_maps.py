"""The true masks of segmentation data, and how well another mask overlaps one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from dropweights.datasets.examples import Example
from dropweights.errors import InputError

Mask = NDArray[np.uint8]
"""Class indices, [height, width], with 0 for the background."""


def read_mask(example: Example, image_shape: Sequence[int], classes: int) -> Mask:
    """With two classes, whatever is not 0 or black is foreground; with more, values are indices."""
    return _read(example, image_shape, classes)[0]


def read_instances(
    example: Example, image_shape: Sequence[int], classes: int
) -> tuple[Mask, NDArray[Any] | None]:
    """The mask and, if its two-class foreground has several values, those as instance labels."""
    mask, values, image = _read(example, image_shape, classes)
    if classes > 2:
        return mask, None
    if coloured := image.mode in ("P", "RGB", "RGBA"):
        values = np.asarray(image.convert("RGB").convert("RGBA")).view(np.uint32)[..., 0]
    inside = values[mask > 0]
    if (inside == inside[:1]).all():
        return mask, None
    if coloured:  # Colour tables repeat, so a colour names an instance only within its clump.
        values = (ndimage.label(mask, output=np.int64)[0] << 32) | values
    return mask, values


def _read(
    example: Example, image_shape: Sequence[int], classes: int
) -> tuple[Mask, NDArray[Any], Image.Image]:
    name = f"the mask {example.mask}"
    height, width = image_shape[-2:]
    try:
        with Image.open(str(example.mask), formats=["PNG", "TIFF", "BMP", "GIF"]) as file:
            # A mask of another size is refused from its header, without being decoded.
            fits = sorted(file.size) == sorted((width, height))
            upright = ImageOps.exif_transpose(file) if fits else file
            if upright.size != (width, height):
                raise InputError(
                    f"{name} is {upright.width} × {upright.height}, but its image is "
                    f"{width} × {height}; save it at the image's size"
                )
            values = _values(upright, binary=classes == 2)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise InputError(
            f"{name} cannot be read; save it as PNG or TIFF (JPEG would blur its values)"
        ) from None
    if values is None:
        raise InputError(f"{name} has colours; save it as class indices, in grey or with a palette")
    unfit = (values < 0) | (values != np.round(values)) | ((values >= classes) & (classes > 2))
    if unfit.any():
        raise InputError(
            f"{name} has the value {values[unfit][0]:g}, which fits no class; "
            f"use 0 for the background and whole numbers up to {classes - 1} for the others"
        )
    return np.asarray(values > 0 if classes == 2 else values, dtype=np.uint8), values, upright


def dice(found: Mask, truth: Mask) -> float:
    """The Dice coefficient of all foreground classes pooled; 1 if both masks are empty."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero((found == truth) & (truth > 0)) / total) if total else 1.0


def _values(image: Image.Image, binary: bool) -> NDArray[np.number] | None:
    """The numbers that the mask holds, or None if it holds colours that name no class."""
    if len(image.getbands()) == 1 and not (binary and image.mode == "P"):
        return np.asarray(image, np.uint8 if image.mode == "1" else None)
    rgba = np.asarray(image.convert("RGBA"))
    colours = rgba[..., :3] * (rgba[..., 3:] > 0)
    brightest: NDArray[np.uint8] = colours.max(axis=-1)
    if image.mode == "P" and brightest.all():
        return np.asarray(image)  # No black is used, so index 0 is the background.
    if binary and not brightest.any() and not rgba[..., 3].all():
        return rgba[..., 3]  # Drawn in black, on a transparent layer.
    grey = (colours == brightest[..., None]).all()
    return brightest if grey or (binary and not brightest.all()) else None
