"""Opening an image file or its bytes, for decoding here or for sending to a server."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import NDArray

from dropweights.errors import ImageError, InputError, UnavailableError
from dropweights.imaging.checks import check_bytes
from dropweights.limits import Limits


class FrameOf(NamedTuple):
    """One frame of a file, counted from 0, for where each image has a frame of its own."""

    file: Path
    frame: int


ImageSource = str | PathLike[str] | bytes | FrameOf | NDArray[Any]
"""A file's path, bytes or frame, or pixels as [height, width] or [height, width, channels]."""

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def check_several(images: object) -> None:
    """One path or file is iterable too, and would fail once for each of its characters."""
    if isinstance(images, str | bytes | PathLike):
        raise InputError("predict_many takes several images, such as sorted(folder.glob('*.dcm'))")


@contextmanager
def opened(source: str | PathLike[str] | bytes, limits: Limits) -> Iterator[BinaryIO]:
    """A stream of no more than the limit, or an `ImageError` that does not name the file."""
    if isinstance(source, bytes | bytearray | memoryview):
        check_bytes(memoryview(source).nbytes, limits)
        yield BytesIO(source)
        return
    if not isinstance(source, str | PathLike):
        raise ImageError(
            f"the image is a {type(source).__name__}; pass a path, bytes or a NumPy array"
        )
    try:
        status = Path(source).stat()
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("the path is a folder, pipe or device; name an image file")
        check_bytes(status.st_size, limits)
        with Path(source).open("rb") as file:
            yield file
        return
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        if error.errno in _EXHAUSTED:
            raise UnavailableError(f"no file can be opened now ({cause}); try again") from None
    except ValueError:
        cause = "the path is not valid"
    raise ImageError(f"the file cannot be read: {cause}")
