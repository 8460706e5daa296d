"""Finding series among files, folders and bytes, from their headers alone."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np

from dropweights.errors import DropweightsError, ImageError
from dropweights.imaging.checks import check_bytes
from dropweights.imaging.decoding import decode
from dropweights.imaging.dicom.codecs import anticipate, load_pydicom
from dropweights.imaging.faults import explain, guarded
from dropweights.imaging.files import find_images
from dropweights.imaging.formats import HEAD, recognise
from dropweights.imaging.series.ordering import Frame, grouped, stacks_of
from dropweights.imaging.series.stack import Series, Source, check_extent, size_of, whole_files
from dropweights.imaging.sources import opened
from dropweights.limits import DEFAULT_LIMITS, Limits

FileOrFolder = str | PathLike[str] | bytes
SeriesSource = Series | FileOrFolder | Iterable[FileOrFolder]
"""A series, a folder that holds one, a multi-frame or NIfTI file, or a series' files."""

_NO_SERIES = "neither DICOM nor NIfTI"


class NoSeriesError(ImageError):
    """The file is a picture, such as a PNG, which has no place in a series."""


@dataclass(frozen=True)
class Found:
    """The series, what was passed over and why, and the files that could not be read.

    Bytes that failed are given by their place among the sources.
    """

    series: list[Series] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    failed: list[tuple[Path | int, DropweightsError]] = field(default_factory=list)


def find_series(sources: Iterable[FileOrFolder], limits: Limits = DEFAULT_LIMITS) -> Found:
    """Group DICOM files by series, wherever they lie, and split each series into its stacks."""
    found = Found()
    return _search(_files(sources, found), found, limits)


def one_series(
    source: SeriesSource, limits: Limits = DEFAULT_LIMITS, frame: int | None = None
) -> Series:
    """The only series in `source`, within the limits. An unreadable file may be a slice of it.

    With `frame`, it is the stack that holds this frame of the first file.
    """
    if not isinstance(source, Series):
        if isinstance(source, np.ndarray):
            raise ImageError("a series needs its geometry; pass DICOM files or a NIfTI file")
        found = Found()
        several = isinstance(source, Iterable) and not isinstance(source, str | bytes | bytearray)
        files = _files(cast(Iterable[FileOrFolder], source if several else [source]), found)
        _check_files([file for file, _ in files], limits)
        _search(files, found, limits)
        if found.failed:
            error = found.failed[0][1]
            raise type(error)(f"one of the {len(files)} files: " * (len(files) > 1) + str(error))
        if frame is not None and len(found.series) > 1:
            found.series[:] = [it for it in found.series if _holds(it, files[0][0], frame)]
        if not found.series:
            raise ImageError("there is no series here; give DICOM images or a NIfTI file")
        if len(found.series) > 1:
            raise ImageError(
                f"the files hold {len(found.series)} series, stacks or echoes; give the files of "
                "only one, or let `predict --series` or find_series separate them"
            )
        (source,) = found.series
    check_extent(len(source.slices), source.shape, limits)
    _check_files(source.sources, limits)
    return source


def _holds(series: Series, file: Source, frame: int) -> bool:
    return any(it.source is file and (it.frame or 0) == frame for it in series.slices)


def _check_files(files: list[Source], limits: Limits) -> None:
    check_extent(len(files), (), limits)
    check_bytes(sum(size_of(file, limits) for file in files), whole_files(limits), "the series")


def _files(sources: Iterable[FileOrFolder], found: Found) -> list[tuple[Source, Path | int | None]]:
    """Each file, with what to call it if it was named outright."""
    files: list[tuple[Source, Path | int | None]] = []
    for place, source in enumerate(sources):
        if not isinstance(source, str | PathLike):
            files.append((source, place))
            continue
        within = find_images([path := Path(source)])
        files += [(file, path if file == path else None) for file in within.files]
        found.skipped.extend(within.skipped)
    return files


def _search(files: list[tuple[Source, Path | int | None]], found: Found, limits: Limits) -> Found:
    by_series: dict[Hashable, list[Frame]] = defaultdict(list)
    for file, named in files:
        try:
            content = guarded(partial(_describe, file, limits), "file")
            if content == _NO_SERIES and named is not None:
                raise NoSeriesError(f"the file is {_NO_SERIES}, so it cannot be read as a series")
        except DropweightsError as error:
            where = file if isinstance(file, Path) else named or 0
            found.failed.append((where, explain(error, None)))
            continue
        if isinstance(content, Series):
            found.series.append(content)
        elif isinstance(content, list):
            by_series[_identity(content[0])] += content
        elif isinstance(file, Path):
            found.skipped.append((file, content))
    for frames in by_series.values():
        first = frames[0].slice
        name = (first.header and first.header.series_uid) or _path(first.source)
        found.series.extend(stacks_of(name, _without_copies(frames, limits)))
    return found


def _describe(file: Source, limits: Limits) -> Series | list[Frame] | str:
    with opened(file, whole_files(limits)) as stream:
        head = stream.read(HEAD)
    match recognise(head):
        case "NIfTI":
            from dropweights.imaging.series.nifti import nifti_series

            return nifti_series(_path(file), file, limits)
        case "DICOM":
            anticipate(head)
            load_pydicom()
            from dropweights.imaging.series.dicom_files import list_frames

            return list_frames(file, limits)
        case None:
            raise ImageError(f"the file is {_NO_SERIES if head else 'empty'}; export it again")
    return _NO_SERIES


def _path(file: Source) -> str:
    return str(file) if isinstance(file, Path) else ""


def _identity(frame: Frame) -> Hashable:
    """Careless de-identification can repeat a UID between patients, or leave none."""
    header, source = frame.slice.header, frame.slice.source
    assert header
    folder = source.parent if isinstance(source, Path) else None
    return header.patient_id, header.study_uid, header.series_uid or folder


def _without_copies(frames: list[Frame], limits: Limits) -> list[Frame]:
    """An instance that was exported twice counts once, if its pixels are the same."""
    files = grouped(frames, lambda it: id(it.slice.source))
    seen: dict[Hashable, list[Frame]] = {}
    kept = []
    for file in files:
        first = file[0].slice
        key = first.header and first.header.instance_uid, first.geometry, file[0].number, len(file)
        earlier = seen.setdefault(key, file)
        if earlier is file or not _same_pixels(
            earlier[len(file) // 2], file[len(file) // 2], limits
        ):
            kept += file
    return kept


def _same_pixels(one: Frame, other: Frame, limits: Limits) -> bool:
    try:
        first, second = (
            decode(it.slice.source, frame=it.slice.frame, limits=whole_files(limits)).stored
            for it in (one, other)
        )
    except ImageError:  # It is reported when the series is read.
        return False
    return np.array_equal(first, second)
