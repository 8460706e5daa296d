"""PNG, JPEG, BMP and the kinds of TIFF that Pillow reads, at their real depth and upright."""

import sys
from io import BytesIO

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import OPEN_INFO, TiffImageFile

from dropweights.imaging.arrays import Array
from dropweights.imaging.checks import check_size, choose_frame, damaged, unsupported
from dropweights.imaging.geometry import Turn
from dropweights.imaging.isolation import isolated
from dropweights.imaging.jpeg import read_jpeg
from dropweights.imaging.scan import Raster
from dropweights.limits import Limits

# Opening by class skips Pillow's search of its plugins, and its own limit on pixels.
_READERS: dict[str, type[ImageFile]] = {
    "BMP": BmpImageFile,
    "PNG": PngImageFile,
    "TIFF": TiffImageFile,
}
_MARK = bytes(index * 167 % 251 for index in range(1, 129))
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_EXIF_TURNS = {
    2: Turn(False, 1, -1),
    3: Turn(False, -1, -1),
    4: Turn(False, -1, 1),
    5: Turn(True, 1, 1),
    6: Turn(True, 1, -1),
    7: Turn(True, -1, -1),
    8: Turn(True, -1, 1),
}

# Pillow can unpack NumPy's default floats, but its table of TIFF layouts leaves them out.
OPEN_INFO.setdefault((b"II", 1, (3,), 1, (64,), ()), ("F", "F;64F"))


def read_raster(data: bytes, kind: str, frame: int | None, limits: Limits) -> Raster:
    """One frame of a `kind` that `recognise` gives."""
    if kind == "JPEG":
        choose_frame(frame, 1)
        pixels = read_jpeg(data, limits)
        if b"Exif\0\0" in data:
            pixels = upright(pixels, JpegImageFile(BytesIO(data)).getexif().get(Tag.Orientation))
        return Raster(pixels)
    file = _READERS[kind](BytesIO(data))
    check_size(*file.size, limits)
    if kind == "PNG":
        file.verify()  # Decoding alone ignores the checksums.
    elif isinstance(file, TiffImageFile) and (file.use_load_libtiff or file.is_animated):
        return isolated(_read, data, kind, frame, limits, pixels=limits.max_pixels)
    return _read(data, kind, frame, limits)


def _open(data: bytes, kind: str, frame: int | None, limits: Limits) -> ImageFile:
    file = _READERS[kind](BytesIO(data))
    file.seek(choose_frame(frame, getattr(file, "n_frames", 1)))
    check_size(*file.size, limits)
    return file


def _read(data: bytes, kind: str, frame: int | None, limits: Limits) -> Raster:
    file = _open(data, kind, frame, limits)
    if isinstance(file, TiffImageFile):
        _check_tiff(file)
    deep_colour = file.mode in ("RGB", "RGBA") and _layout(file)[-4:-1] == ";16"
    if isinstance(file, PngImageFile) and not file.is_animated:
        _load_png(_open(data, kind, frame, limits) if deep_colour else file)
    if deep_colour:
        pixels = _deep_colour(file, _open(data, kind, frame, limits))
    elif isinstance(file, TiffImageFile) and file.mode[0] in "IFL" and file.mode[1:2] != "A":
        pixels = _tiff_grey(file)
    elif file.mode.startswith("I"):
        pixels = np.asarray(file)
    else:
        pixels = np.asarray(file.convert("L" if file.mode in ("1", "L", "LA") else "RGB"))
        if file.has_transparency_data:
            pixels = np.dstack([pixels, np.asarray(file.convert("RGBA").getchannel("A"))])
    if kind == "PNG":  # Pillow turns a TIFF as it loads.
        pixels = upright(pixels, file.getexif().get(Tag.Orientation))
    if isinstance(file, TiffImageFile) and file.tag_v2.get(Tag.PhotometricInterpretation) == 0:
        # Pillow has already applied WhiteIsZero, but only up to 8 bits.
        return Raster(~pixels if file.mode in ("1", "L") else pixels, white_is_zero=True)
    return Raster.of_array(pixels)


def upright(pixels: Array, orientation: int | None) -> Array:
    """Apply an EXIF or TIFF orientation to [height, width] or [height, width, channels]."""
    if orientation not in _EXIF_TURNS:
        return pixels
    turned = _EXIF_TURNS[orientation].apply(np.moveaxis(pixels, (0, 1), (-2, -1)))
    return np.moveaxis(turned, (-2, -1), (0, 1))


def _layout(file: ImageFile) -> str:
    """Pillow's name for the order and depth of the stored samples."""
    args = file.tile[0].args
    return str(args[0] if isinstance(args, tuple) else args)


def _set_layout(file: ImageFile, layout: str) -> None:
    file.tile = [
        tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
        for tile in file.tile
    ]


def _deep_colour(file: ImageFile, again: ImageFile) -> Array:
    """Pillow keeps the high byte of 16-bit colour. A pass in the other byte order gets the low."""
    layout = _layout(file)
    if layout == "LA;16B":
        _set_layout(file, "RGBA")
        return np.asarray(file).view(">u2")
    _set_layout(again, layout[:-1] + _OTHER_BYTE[layout[-1]])
    pixels = np.asarray(file).astype(np.uint16)
    pixels <<= 8
    pixels |= np.asarray(again)
    return pixels


def _load_png(file: ImageFile) -> None:
    """Pillow accepts a stream with too few rows, so mark the last ones and see them overwritten.

    An interlaced stream ends on either of the last two. Narrow rows could match by chance.
    """
    width, height = file.size
    boxes = [(0, y, 32, y + 1) for y in range(height)[-2:] if width >= 32]
    mark = Image.frombytes(file.mode, (32, 1), _MARK)
    file.load_prepare()
    for box in boxes:
        file.im.paste(mark.im, box)
    file.load()
    if any(file.crop(box).tobytes() == mark.tobytes() for box in boxes):
        raise damaged("PNG data")


def _check_tiff(file: TiffImageFile) -> None:
    tags = file.tag_v2
    planes = len(file.getbands()) if tags.get(Tag.PlanarConfiguration) == 2 else 1
    if planes > 1 and max(tags[Tag.BitsPerSample]) > 8:
        raise unsupported(
            "16-bit colour TIFF in separate planes with this compression", "save it with Deflate"
        )
    if not file.use_load_libtiff:  # Pillow leaves black whatever the strips do not cover.
        boxes = [tile.extents for tile in file.tile if tile.extents]
        if (
            sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes)
            < file.width * file.height * planes
        ):
            raise damaged("TIFF data")


def _tiff_grey(file: TiffImageFile) -> Array:
    """Grey values with the sign and byte order that the tags declare."""
    layout = _layout(file)
    if file.use_load_libtiff and layout in ("I;16BS", "I;32BS", "F;32BF"):
        _set_layout(file, layout.replace("B", "N"))  # libtiff has already swapped the bytes.
    sample_format = file.tag_v2.get(0x0153, (1,))[0]
    pixels = np.asarray(file)
    if file.mode == "L" and sample_format == 2:
        return pixels.view(np.int8)
    return pixels.view(np.uint32) if file.mode == "I" and sample_format == 1 else pixels
