"""All frames of one DICOM file, from one reading of its header."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dropweights.imaging.checks import damaged
from dropweights.imaging.dicom.attributes import Attributes, read_facts
from dropweights.imaging.dicom.parsing import SAFE_REACH, ParsedFile, other_content, read_header
from dropweights.imaging.dicom.placement import read_geometry
from dropweights.imaging.dicom.reading import frame_scan, locate
from dropweights.imaging.faults import interpreting
from dropweights.imaging.isolation import isolated
from dropweights.imaging.quiet import quiet
from dropweights.imaging.scan import Scan
from dropweights.imaging.series.ordering import Frame
from dropweights.imaging.series.stack import Slice, Source, check_extent, whole_files
from dropweights.imaging.sources import opened
from dropweights.limits import Limits

T = TypeVar("T")

_CONTENT = "FrameContentSequence"


def list_frames(source: Source, limits: Limits) -> list[Frame] | str:
    """The file's frames, or else what it holds in place of an image."""
    found = _with_header(source, limits, _frames)
    if isinstance(found, str):
        return found
    # The source is added here, so that a worker does not send it back.
    return [replace(it, slice=replace(it.slice, source=source)) for it in found]


def frame_count(source: Source, limits: Limits) -> int:
    return _with_header(source, limits, _count)


def read_frames(
    source: Source, frames: Sequence[int | None], limits: Limits, format_1: bool
) -> list[Scan]:
    return _with_header(source, limits, _scans, frames, format_1)


def _with_header(
    source: Source, limits: Limits, work: Callable[..., T], *args: object, reach: int = SAFE_REACH
) -> T:
    with opened(source, whole_files(limits)) as stream, quiet():
        if header := read_header(stream, whole_files(limits), reach):
            return work(header, limits, *args)
    result: T = isolated(_in_worker, source, limits, work, *args, pixels=limits.max_pixels)
    return result


def _in_worker(source: Source, limits: Limits, work: Callable[..., T], *args: object) -> T:
    return _with_header(source, limits, work, *args, reach=-1)


def _scans(
    header: ParsedFile, limits: Limits, frames: Sequence[int | None], format_1: bool
) -> list[Scan]:
    return [frame_scan(header, frame, limits, format_1) for frame in frames]


@interpreting("DICOM header")
def _count(header: ParsedFile, limits: Limits) -> int:
    if (count := int(header.dataset.get("NumberOfFrames") or 1)) < 1:
        raise damaged("DICOM header")
    return count


def _frames(header: ParsedFile, limits: Limits) -> list[Frame] | str:
    dataset = header.dataset
    if not header.pixels and (content := other_content(dataset)):
        return content
    locate(header, 0, limits)
    count, shape = _count(header, limits), (dataset.Rows, dataset.Columns)
    check_extent(count, (count, *shape), limits)
    # The frames of a cine loop share the file's one position.
    placed = count == 1 or "PerFrameFunctionalGroupsSequence" in dataset
    return [_frame(header, index, count, shape, placed) for index in range(count)]


def _frame(file: ParsedFile, index: int, count: int, shape: tuple[int, int], placed: bool) -> Frame:
    attributes = Attributes(file.dataset, index)
    header = read_facts(attributes, file.dataset.file_meta)
    geometry = read_geometry(attributes, header.modality)

    def numbers(keyword: str, macro: str | None = None) -> tuple[float, ...]:
        return tuple(attributes.numbers(keyword, None, macro))

    cosines = numbers("ImageOrientationPatient", "PlaneOrientationSequence")
    if not (placed and geometry.origin and _spans_a_plane(cosines)):
        cosines = ()
    own_file = header.instance_uid if count > 1 else None
    return Frame(
        Slice(b"", index if count > 1 else None, header, geometry),
        shape,
        cosines,
        thickness=max(numbers("SliceThickness", "PixelMeasuresSequence"), default=0),
        number=max(numbers("InstanceNumber"), default=0),
        kind=(
            header.modality,
            header.sop_class,
            attributes.text("FrameOfReferenceUID"),
            numbers("EchoNumbers"),
            tuple(attributes.values("StackID", _CONTENT)),
            None if cosines else own_file,
        ),
        variants=(
            numbers("EchoTime") + numbers("EffectiveEchoTime", "MREchoSequence"),
            header.image_type,
            numbers("DiffusionBValue", "MRDiffusionSequence"),
            numbers("TemporalPositionIdentifier") + numbers("TemporalPositionIndex", _CONTENT),
            attributes.text("ConvolutionKernel"),
        ),
        acquisition=(numbers("AcquisitionNumber"), own_file),
    )


def _spans_a_plane(cosines: tuple[float, ...]) -> bool:
    if len(cosines) != 6:
        return False
    axes = np.reshape(cosines, (2, 3))
    return bool(np.abs(axes @ axes.T - np.eye(2)).max() < 0.02)
