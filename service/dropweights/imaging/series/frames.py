"""How many frames a file has, without decoding any."""

from pathlib import Path

from PIL.PngImagePlugin import PngImageFile

from dropweights.imaging.dicom.codecs import load_pydicom
from dropweights.imaging.faults import guarded
from dropweights.imaging.formats import HEAD, recognise
from dropweights.imaging.isolation import isolated
from dropweights.imaging.series.stack import check_extent, whole_files
from dropweights.imaging.sources import opened
from dropweights.limits import DEFAULT_LIMITS, Limits


def count_frames(file: Path, limits: Limits = DEFAULT_LIMITS, pages: bool = True) -> int:
    """Without `pages`, only a format that can hold a series has more than one."""
    count = guarded(lambda: _count(file, limits, pages), "file")
    check_extent(count, (), limits)
    return count


def _count(file: Path, limits: Limits, pages: bool) -> int:
    with opened(file, whole_files(limits)) as stream:
        kind = recognise(stream.read(HEAD))
        stream.seek(0)
        if pages and kind == "PNG":
            return PngImageFile(stream).n_frames
        if pages and kind == "TIFF":
            return isolated(_tiff_pages, stream.read(), pixels=0)
    if kind == "NIfTI":
        from dropweights.imaging.series.nifti import nifti_series

        return len(nifti_series("", file, limits).slices)
    if kind == "DICOM":
        load_pydicom()
        from dropweights.imaging.series.dicom_files import frame_count

        return frame_count(file, limits)
    return 1


def _tiff_pages(content: bytes) -> int:
    from dropweights.imaging.tiff import count_pages

    return count_pages(content)
