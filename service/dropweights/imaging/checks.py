"""Refusals that every format shares. They quote numbers from a file, and never its text."""

import re

from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.limits import Limits

LOST_JPEG_DATA = re.compile(r"(?i)premature end|bad (huffman|arithmetic) code|instead of RST")
"""What libjpeg says when it goes on to fill part of the picture with grey."""

_MAX_SIDE = 65_535  # As in DICOM and JPEG. Each row costs memory, however few pixels it has.


class BlankImageError(ImageError):
    """Every pixel shows the same value, which is no fault in one slice of a series."""


def damaged(what: str) -> ImageError:
    return ImageError(f"the {what} is truncated or damaged; export or copy the file again")


def unreadable(what: str) -> ImageError:
    """For a library's failure, whose cause is not known."""
    return ImageError(
        f"the {what} is truncated, damaged or of an unsupported kind; export it again"
    )


def unsupported(what: str, remedy: str) -> ImageError:
    """For a valid file."""
    return ImageError(f"{what} is not supported; {remedy}")


def check_bytes(size: int, limits: Limits, what: str = "the file") -> None:
    if size > limits.max_bytes:
        raise ImageTooLargeError(
            f"{what} is larger than the limit of {limits.max_bytes:,} bytes; "
            "send a smaller file or raise the limit"
        )


def check_size(width: int, height: int, limits: Limits) -> None:
    if width < 1 or height < 1:
        raise ImageError("the image has no pixels: its width or height is 0")
    if width * height > limits.max_pixels:
        raise ImageTooLargeError(
            f"the image is {width:,} × {height:,} pixels, above the limit of "
            f"{limits.max_pixels:,}; send a smaller image or raise the limit"
        )
    if max(width, height) > _MAX_SIDE:
        raise ImageTooLargeError(
            f"the image is {width:,} × {height:,} pixels; no side may be longer than {_MAX_SIDE:,}"
        )


def choose_frame(frame: int | None, count: int, noun: str = "frames") -> int:
    """The index to decode. Only an image with one frame may leave it unnamed."""
    choose = f"set the frame option to one of 0..{count - 1}"
    if frame is None and count > 1:
        raise ImageError(f"the image has {count} {noun}; {choose}")
    if frame is not None and not 0 <= frame < count:
        choices = choose if count > 1 else "it has only frame 0"
        raise ImageError(f"the image has no frame {frame}; {choices}")
    return frame or 0
