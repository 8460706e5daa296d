"""8-bit JPEG, in a file of its own or inside DICOM.

Pillow hides libjpeg's warnings, so a stream that lost its end would decode to grey without an
error. simplejpeg wraps the same decoder and reports them.
"""

import re
from io import BytesIO

import numpy as np
import simplejpeg  # type: ignore[import-untyped, unused-ignore]
from PIL.JpegImagePlugin import JpegImageFile

from dropweights.imaging.arrays import Array
from dropweights.imaging.checks import LOST_JPEG_DATA, check_size, damaged
from dropweights.limits import Limits


def read_jpeg(data: bytes, limits: Limits) -> Array:
    """The pixels as stored, without EXIF rotation, as [height, width] or [height, width, 3]."""
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        check_size(width, height, limits)
        if space == "Gray":
            return np.asarray(simplejpeg.decode_jpeg(data, "GRAY"))[..., 0]
        if space not in ("CMYK", "YCCK"):
            return np.asarray(simplejpeg.decode_jpeg(data, "RGB"))
        simplejpeg.decode_jpeg(data, "CMYK")  # Only as a check: Pillow knows Adobe's inversion.
    except (ValueError, KeyError) as error:
        if LOST_JPEG_DATA.search(str(error)) or _lost_step(str(error), data):
            raise damaged("JPEG data") from None
    # What is left is CMYK, unusual chroma sampling, and harmless faults such as stray bytes.
    image = JpegImageFile(BytesIO(data))
    check_size(*image.size, limits)
    # Only libjpeg's first warning is known, so look for the grey that it puts in a missing end.
    corner = image.crop((max(0, image.width - 8), image.height - 1, *image.size))
    if set(corner.tobytes()) == {128}:
        raise damaged("JPEG data")
    return np.asarray(image.convert("L" if image.mode == "L" else "RGB"))


def _lost_step(warning: str, data: bytes) -> bool:
    """Whether the picture ended well before its coded data did, with more than padding left."""
    left = re.search(r"(\d+) extraneous bytes before marker 0xd[0-79]", warning)
    return left is not None and int(left[1]) > 8 and bytes(8) + b"\xff\xd9" not in data
