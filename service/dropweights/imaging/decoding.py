"""Files and arrays to scans."""

from contextlib import suppress
from functools import partial
from typing import BinaryIO

import numpy as np

from dropweights.errors import ImageError
from dropweights.imaging.arrays import Array
from dropweights.imaging.checks import check_size, choose_frame
from dropweights.imaging.dicom.codecs import anticipate, load_pydicom
from dropweights.imaging.faults import guarded
from dropweights.imaging.formats import HEAD, recognise
from dropweights.imaging.isolation import isolated
from dropweights.imaging.quiet import quiet
from dropweights.imaging.raster import read_raster
from dropweights.imaging.scan import Raster, Scan
from dropweights.imaging.sources import FrameOf, ImageSource, opened
from dropweights.limits import DEFAULT_LIMITS, Limits

Channels = tuple[int, ...] | None


def decode(
    source: ImageSource,
    *,
    frame: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
    channels: Channels = None,
    format_1: bool = False,
) -> Scan:
    """Decode one frame. Any number of threads may call it at once.

    `channels` chooses among the source's channels, in place of reading them as colour and alpha.
    `format_1` reads a file exactly as the input rules of format 1 were certified to read it.

    A bad image raises `ImageError`, and a fault of ours another `DropweightsError`. No message
    holds the file's name or any of its text.
    """
    if isinstance(source, np.ndarray):
        choose_frame(frame, 1)
        return guarded(lambda: _of_array(np.asarray(source), limits).to_scan(channels, format_1))
    if isinstance(source, FrameOf):
        source, frame = source
    with opened(source, limits) as stream:
        head = stream.read(HEAD)
        if (kind := recognise(head)) is None:
            found = "is not a DICOM, NIfTI, PNG, JPEG, TIFF or BMP image" if head else "is empty"
            raise ImageError(f"the file {found}")
        stream.seek(0)
        read = partial(_read, stream, kind, frame, limits, channels, format_1)
        return guarded(read, f"{kind} file")


def _read(
    stream: BinaryIO,
    kind: str,
    frame: int | None,
    limits: Limits,
    channels: Channels,
    format_1: bool,
) -> Scan:
    if kind == "DICOM":
        anticipate(stream.read(1024))
        load_pydicom()
        from dropweights.imaging.dicom.reading import read_dicom

        with quiet():
            return read_dicom(stream, frame, limits, channels, format_1)
    data = stream.read()
    if kind == "NIfTI":
        from dropweights.imaging.series.reading import read_nifti_frame

        return read_nifti_frame(data, frame, limits, channels)
    with quiet():
        if kind != "TIFF":
            return read_raster(data, kind, frame, limits).to_scan(channels, format_1)
        if format_1:  # What Pillow refuses was never answered, so it is free to be read anew.
            with suppress(ImageError):
                raster = guarded(partial(read_raster, data, kind, frame, limits), "TIFF file")
                return raster.to_scan(channels, format_1)
        return tiff_raster(data, frame, limits, channels is not None).to_scan(channels, format_1)


def tiff_raster(data: bytes, frame: int | None, limits: Limits, all_channels: bool) -> Raster:
    """Read a TIFF file in a worker, which alone imports tifffile."""
    return isolated(_in_worker, data, frame, limits, all_channels, pixels=limits.max_pixels)


def _in_worker(data: bytes, frame: int | None, limits: Limits, all_channels: bool) -> Raster:
    from dropweights.imaging.tiff import read_tiff

    return read_tiff(data, frame, limits, all_channels)


def _of_array(pixels: Array, limits: Limits) -> Raster:
    if pixels.ndim not in (2, 3) or pixels.shape[2:] == (0,):
        raise ImageError(
            f"the array has the shape {pixels.shape}; "
            "pass one frame as [height, width] or [height, width, channels]"
        )
    if pixels.dtype.kind not in "biuf":
        raise ImageError("the array does not hold real numbers; pass integers, floats or booleans")
    check_size(pixels.shape[1], pixels.shape[0], limits)
    return Raster.of_array(pixels)
