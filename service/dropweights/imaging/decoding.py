"""Files and arrays to pictures."""

from typing import BinaryIO

import numpy as np

from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.imaging.arrays import from_array
from dropweights.imaging.checks import choose_frame, unreadable
from dropweights.imaging.dicom.reading import read_dicom
from dropweights.imaging.formats import HEAD, recognise
from dropweights.imaging.picture import ImageSource, Picture
from dropweights.imaging.quiet import quiet
from dropweights.imaging.raster import read_raster
from dropweights.imaging.sources import opened
from dropweights.limits import DEFAULT_LIMITS, Limits


def decode(
    source: ImageSource, *, frame: int | None = None, limits: Limits = DEFAULT_LIMITS
) -> Picture:
    """Decode one frame, or raise `ImageError`. Any number of threads may call it at once.

    No message holds the file's name or any of its text.
    """
    if isinstance(source, np.ndarray):
        choose_frame(frame, 1)
        return Picture(from_array(np.asarray(source), limits))
    with opened(source, limits) as stream:
        return _read(stream, frame, limits)


def _read(stream: BinaryIO, frame: int | None, limits: Limits) -> Picture:
    head = stream.read(HEAD)
    kind = recognise(head)
    if kind is None:
        found = "is not a DICOM, PNG, JPEG, TIFF or BMP image" if head else "is empty"
        raise ImageError(f"the file {found}")
    stream.seek(0)
    try:
        with quiet():
            if kind == "DICOM":
                return read_dicom(stream, frame, limits)
            return Picture(read_raster(stream.read(), kind, frame, limits))
    # A library's exception can quote the file, so none is kept, even as a cause or a context.
    except ImageError as error:
        failure = type(error)(*error.args)
    except MemoryError:
        failure = ImageTooLargeError(
            "the image needs more memory than there is; send a smaller one"
        )
    except Exception:
        failure = unreadable(f"{kind} file")
    raise failure
