"""A series' pixels: slice by slice, or as one volume."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from dropweights.cores import available_cores
from dropweights.errors import ImageError
from dropweights.imaging.arrays import Array, Curve, chain, extremes, identity, ramp
from dropweights.imaging.checks import check_bytes, choose_frame
from dropweights.imaging.contrast import without_hot_pixels
from dropweights.imaging.faults import guarded
from dropweights.imaging.geometry import Geometry
from dropweights.imaging.scan import Scan, choose_channels
from dropweights.imaging.series.stack import Fault, Series, Slice, whole_files
from dropweights.limits import DEFAULT_LIMITS, Limits

T = TypeVar("T")

_GROUP = 16  # So many slices are decoded ahead of their reader.
_PROBE = np.arange(-(2**15), 2**16, 257.0)
_FAULTS: dict[Fault, str] = {
    "missing_slices": "slices are missing from the series; export the whole series",
    "repeated_positions": "the series has duplicate slices at one position; export one stack",
    "uneven_spacing": "the series has uneven slice spacing; export an evenly spaced reconstruction",
    "no_geometry": "the series gives no position, orientation or spacing; export it with them",
    "one_slice": "the series has only one slice, so it is no volume; give the whole series",
}


def read_slices(
    series: Series,
    then: Callable[[Scan], T],
    limits: Limits = DEFAULT_LIMITS,
    channels: tuple[int, ...] | None = None,
    format_1: bool = False,
) -> Iterator[list[T]]:
    """What `then` makes of each slice, on every core, a few slices at a time and in order."""

    def work(place: int, reader: Callable[[], Scan]) -> T:
        try:
            scan = guarded(reader, "DICOM file")
            return guarded(lambda: then(_of_channels(scan, channels)))
        except ImageError as error:
            raise type(error)(f"slice {place + 1} of {len(series.slices)}: {error}") from None

    readers = enumerate(_readers(series, limits, format_1))
    with ThreadPoolExecutor(available_cores()) as pool:
        ahead = [pool.submit(work, *it) for it in islice(readers, _GROUP)]
        while group := [future.result() for future in ahead]:
            # These are decoded while the caller runs its model on the last ones.
            ahead = [pool.submit(work, *it) for it in islice(readers, _GROUP)]
            yield group


def read_volume(series: Series, limits: Limits = DEFAULT_LIMITS, shear: bool = False) -> Scan:
    """The series as one grey scan with its affine. Without `shear`, gantry tilt is refused."""
    from dropweights.imaging.series.nifti import is_tilted, read_nifti

    if series.affine is None:
        raise ImageError(_FAULTS[series.fault or "no_geometry"])
    if not shear and is_tilted(series.affine, series.shape):
        raise ImageError(
            "the series has gantry tilt, so its axes are not perpendicular; "
            "export a reconstruction without tilt"
        )
    if series.header:
        stored, rescale = guarded(lambda: _stacked(series, limits))
    else:
        stored, rescale = guarded(lambda: read_nifti(series.slices[0].source, limits))
    spacing = np.linalg.norm(series.affine[:3, :3], axis=0)
    geometry = Geometry(
        tuple(spacing.tolist()),
        tuple(map(tuple, (series.affine[:3, :3] / spacing).T.tolist())),
        tuple(series.affine[:3, 3].tolist()),
    )
    display = _over_range(stored, rescale)
    return Scan(stored, display, rescale, None, geometry, series.header, series.affine)


def read_nifti_frame(
    content: bytes, frame: int | None, limits: Limits, channels: tuple[int, ...] | None
) -> Scan:
    from dropweights.imaging.series.nifti import nifti_series, read_nifti

    series = nifti_series("", content, limits)
    index = choose_frame(frame, len(series.slices), "slices")
    part = tuple(slice(index, index + 1) if it == series.axis else slice(None) for it in range(3))
    stored, rescale = read_nifti(content, limits, part)
    return _of_channels(
        _nifti_slice(stored.squeeze(series.axis), rescale, series.slices[index]), channels
    )


def _of_channels(scan: Scan, channels: tuple[int, ...] | None) -> Scan:
    return replace(scan, stored=choose_channels(scan.stored, channels)) if channels else scan


def _nifti_slice(plane: Array, rescale: Curve, place: Slice) -> Scan:
    """One slice of a NIfTI file's values, shown as a DICOM slice without a window would be."""
    plane = np.ascontiguousarray(plane)
    display = _over_range(without_hot_pixels(plane), rescale)
    return Scan(plane, display, rescale, geometry=place.geometry)


def _over_range(stored: Array, rescale: Curve) -> Curve:
    if stored.dtype == np.uint8 and rescale is identity:
        return identity
    return chain(rescale, ramp(*extremes(rescale(np.array(extremes(stored))))))


def _readers(series: Series, limits: Limits, format_1: bool) -> Iterator[Callable[[], Scan]]:
    """A file of many frames is read once, when its first slice is due."""
    if not series.header:
        from dropweights.imaging.series.nifti import read_nifti

        stored, rescale = guarded(lambda: read_nifti(series.slices[0].source, limits))
        for plane, place in zip(np.moveaxis(stored, series.axis, 0), series.slices, strict=True):
            yield partial(_nifti_slice, plane, rescale, place)
        return
    from dropweights.imaging.series.dicom_files import read_frames

    def read(slices: list[Slice]) -> list[Scan]:
        return read_frames(slices[0].source, [it.frame for it in slices], limits, format_1)

    def alone(each: Slice) -> Scan:
        return read([each])[0]

    ready: dict[Slice, Scan] = {}
    for each in series.slices:
        if each.frame is not None and each not in ready:
            frames = [it for it in series.slices if it.source is each.source]
            ready.update(zip(frames, guarded(partial(read, frames), "DICOM file"), strict=True))
        yield partial(alone, each) if each.frame is None else partial(ready.pop, each)


def _stacked(series: Series, limits: Limits) -> tuple[Array, Curve]:
    """Stored values under one rescale, or else real values, since PET rescales each slice."""
    scans = (scan for group in read_slices(series, _grey, limits) for scan in group)
    first = next(scans)
    check_bytes(first.stored.nbytes * series.shape[0], whole_files(limits), "the decoded series")
    stored, rescale = np.empty(series.shape, first.stored.dtype), first.rescale
    stored[0], probe, shared = first.stored, rescale(_PROBE), True
    for index, scan in enumerate(scans, 1):
        alike = scan.stored.dtype == stored.dtype and np.array_equal(scan.rescale(_PROBE), probe)
        if shared and not alike:
            values = np.empty(series.shape, np.float32)
            for done in range(index):
                values[done] = replace(first, stored=stored[done]).values()
            stored, rescale, shared = values, identity, False
        stored[index] = scan.stored if shared else scan.values()
    return stored, rescale


def _grey(scan: Scan) -> Scan:
    if scan.stored.ndim != 2:
        raise ImageError("the series is in colour, and a 3D model reads grey values")
    return scan
