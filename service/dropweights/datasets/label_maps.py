"""The true masks of segmentation data, and how well another mask overlaps one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from dropweights.datasets.examples import Example
from dropweights.datasets.label_volumes import read_label_volume
from dropweights.errors import ImageError, InputError
from dropweights.imaging.arrays import Array
from dropweights.imaging.decoding import tiff_raster
from dropweights.imaging.formats import recognise
from dropweights.imaging.quiet import quiet
from dropweights.imaging.series.frames import count_frames
from dropweights.imaging.series.search import one_series
from dropweights.limits import DEFAULT_LIMITS

Mask = NDArray[np.uint8]
"""Class indices, [height, width] or [depth, height, width], with 0 for the background."""

_MAP = "map its values to classes with mask_values in a TOML file (see docs/data.md)"
_INVERTING_LUT = [level for level in range(255, -1, -1) for _ in range(3)]


@dataclass(frozen=True)
class _Drawing:
    """A mask file's numbers, if it has one channel, and its RGBA colours, if it has those."""

    numbers: Array | None
    colours: NDArray[np.uint8] | None = None


def read_mask(example: Example, image_shape: Sequence[int], classes: int) -> Mask:
    """With two classes, whatever is not 0 or black is foreground; with more, values are indices.

    The example's `mask_values` instead give the class of each value.
    """
    return _read(example, image_shape, classes)[0]


def read_instances(
    example: Example, image_shape: Sequence[int], classes: int
) -> tuple[Mask, Array | None]:
    """The mask and, if its two-class foreground has several values, those as instance labels."""
    mask, drawing = _read(example, image_shape, classes)
    if drawing is None:
        return mask, None
    colours = drawing.colours
    values = drawing.numbers if colours is None else colours.view(np.uint32)[..., 0] & 0xFFFFFF
    assert values is not None
    inside = values[mask > 0]
    if (inside == inside[:1]).all():
        return mask, None
    if colours is not None:  # Colours repeat, so one names an instance only within its clump.
        values = (ndimage.label(mask, output=np.int64)[0] << 32) | values
    return mask, values * mask


def _read(
    example: Example, image_shape: Sequence[int], classes: int
) -> tuple[Mask, _Drawing | None]:
    """The mask, and the drawing too if its values may name instances."""
    name = f"the mask {example.mask}"
    try:
        if len(image_shape) == 3:
            drawing = _Drawing(read_label_volume(Path(str(example.mask)), example.path))
        elif example.frame is not None:
            drawing = _load_frame(example, tuple(image_shape), name)
        else:
            drawing = _load(Path(str(example.mask)), tuple(image_shape), name)
    except ImageError as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise InputError(
            f"{name} cannot be read; save it as PNG or TIFF (JPEG would blur its values)"
        ) from None
    if example.mask_values is not None:
        return _mapped(drawing, example.mask_values, classes, name), None
    values = _foreground(drawing, name) if classes == 2 else _class_values(drawing, name)
    unfit = (values < 0) | (values != np.round(values)) | ((values >= classes) & (classes > 2))
    if unfit.any():
        raise InputError(
            f"{name} has the value {values[unfit][0]:g}, which fits no class; use 0 for the "
            f"background and whole numbers up to {classes - 1} for the others, or {_MAP}"
        )
    if classes > 2:
        return values.astype(np.uint8), None
    if _is_blurred(values):
        return np.asarray(values > values.max() / 2, np.uint8), None
    return np.asarray(values > 0, np.uint8), drawing


def _load_frame(example: Example, shape: tuple[int, ...], name: str) -> _Drawing:
    """The mask is a picture of that frame alone, or a stack or volume like its image."""
    path = Path(str(example.mask))
    if (count := count_frames(path)) == 1:
        return _load(path, shape, name)
    if count_frames(path, pages=False) > 1:
        series = one_series(example.path)
        if series.affine is None:
            raise InputError(f"{name} is a volume, but its image has no grid; give a picture")
        place = [it.frame for it in series.slices].index(example.frame)
        return _Drawing(read_label_volume(path, example.path).take(place, series.axis))
    if count != count_frames(example.path):
        raise InputError(f"{name} has {count} pages; give it one for each of its image's frames")
    return _load(path, shape, name, example.frame)


def _load(path: Path, shape: tuple[int, ...], name: str, frame: int | None = None) -> _Drawing:
    data = path.read_bytes()
    if recognise(data) == "TIFF" and not _has_palette(data):
        # The stored values count, also where ImageJ's inverting LUT shows them as a negative.
        pixels = tiff_raster(data, frame, DEFAULT_LIMITS, all_channels=False).pixels
        _check_shape(pixels.shape[:2], shape, name)
        if pixels.ndim == 2:
            return _Drawing(pixels.astype(np.uint8) if pixels.dtype == bool else pixels)
        if pixels.dtype != np.uint8:
            raise InputError(f"{name} has colours deeper than 8 bits; save it in grey")
        return _Drawing(None, np.asarray(Image.fromarray(pixels).convert("RGBA")))
    with Image.open(BytesIO(data), formats=["PNG", "TIFF", "BMP", "GIF"]) as file:
        file.seek(frame or 0)
        # A mask of another size is refused from its header, without being decoded.
        image = ImageOps.exif_transpose(file) if sorted(file.size) == sorted(shape) else file
        _check_shape(image.size[::-1], shape, name)
        if len(image.getbands()) > 1:
            return _Drawing(None, np.asarray(image.convert("RGBA")))
        numbers = np.asarray(image, np.uint8 if image.mode == "1" else None)
        if image.mode != "P" or image.getpalette() == _INVERTING_LUT:
            return _Drawing(numbers)
        return _Drawing(numbers, np.asarray(image.convert("RGBA")))


def _has_palette(data: bytes) -> bool:
    with suppress(OSError), quiet(), Image.open(BytesIO(data), formats=["TIFF"]) as file:
        return file.mode == "P"
    return False


def _check_shape(found: tuple[int, ...], shape: tuple[int, ...], name: str) -> None:
    if found != shape:
        raise InputError(
            f"{name} is {found[1]} × {found[0]}, but its image is {shape[1]} × {shape[0]}; "
            "save it at the image's size"
        )


def _class_values(drawing: _Drawing, name: str) -> Array:
    """Numbers or palette indices, or else the levels of a grey picture that was saved as RGB."""
    if drawing.numbers is not None:
        return drawing.numbers
    assert drawing.colours is not None
    colours = drawing.colours[..., :3] * (drawing.colours[..., 3:] > 0)
    if (colours != colours[..., :1]).any():
        raise InputError(f"{name} has colours; save it as class indices, in grey or with a palette")
    return colours[..., 0]


def _mapped(drawing: _Drawing, value_map: Mapping[int, int], classes: int, name: str) -> Mask:
    if not set(value_map.values()) <= set(range(classes)):
        raise InputError(f"mask values can be mapped only to the classes 0 to {classes - 1}")
    if drawing.numbers is not None and drawing.colours is not None:
        with suppress(InputError):  # A PNG optimiser turns grey levels into a palette of them.
            return _mapped(_Drawing(None, drawing.colours), value_map, classes, name)
    values = _class_values(drawing, name)
    present, where = np.unique(values, return_inverse=True)
    if unmapped := [value for value in present.tolist() if value not in value_map]:
        raise InputError(
            f"{name} has the value {unmapped[0]:g}, which mask_values leaves out; "
            "add it there, or save the mask without smoothing or lossy compression"
        )
    table = np.array([value_map[value] for value in present.tolist()], np.uint8)
    return table[where].reshape(values.shape)


def _foreground(drawing: _Drawing, name: str) -> Array:
    """Values of a two-class mask that are 0 in the background."""
    indices, rgba = drawing.numbers, drawing.colours
    if rgba is None:
        return _class_values(drawing, name)
    alpha = rgba[..., 3]
    brightness = np.asarray((rgba[..., :3].max(axis=-1) * alpha.astype(int) + 254) // 255, np.uint8)
    if not brightness.any() and not alpha.all():
        return alpha  # Drawn in black, on a transparent layer.
    if indices is None:
        return _class_values(drawing, name) if brightness.all() else brightness
    if brightness.all():
        return indices  # No black is used, so index 0 is the background.
    if not brightness[indices == 0].any() or not alpha.all():
        return brightness
    # Index 0 and black both claim to be the background. That is the one which lines the border.
    border = np.ones(indices.shape, bool)
    border[1:-1, 1:-1] = False
    for values in (indices, brightness):
        if (values[border] == 0).mean() > 0.8:
            return values
    if np.ptp(rgba[indices == 0][0, :3]):
        return brightness  # Index 0 is a hue, as when a colour picture is given a palette.
    raise InputError(
        f"{name} has a palette in which index 0 is not black, so either could be the background; "
        f"save it in grey with 0 for the background, or {_MAP}"
    )


def _is_blurred(values: Array) -> bool:
    """Whether smoothing or JPEG spread a black and white mask over many levels.

    Most such levels form no solid patch and touch other levels, unlike the labels of instances.
    """
    if values.dtype != np.uint8 or values.max() < 128:
        return False
    corners = np.stack([values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]])
    lowest, highest = corners.min(axis=0), corners.max(axis=0)
    counts = np.bincount(values.ravel(), minlength=256)
    solid = np.bincount(lowest[lowest == highest], minlength=256) > counts / 8
    several = ((corners > 0) & (corners < highest)).any(axis=0)
    touching = np.bincount(corners[:, several].ravel(), minlength=256) > 0
    levels = np.count_nonzero(counts[1:])
    return bool(levels > 2 and np.count_nonzero((touching & ~solid)[1:]) > levels / 2)
