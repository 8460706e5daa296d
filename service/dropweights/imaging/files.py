"""Finding images on disk, and telling whose they are."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dropweights.imaging.dicom.codecs import load_pydicom
from dropweights.imaging.formats import HEAD, recognise
from dropweights.imaging.quiet import quiet
from dropweights.limits import DEFAULT_LIMITS

# A file with such a name was meant as an image, so it is kept to fail visibly if it is not one.
_RASTER_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff"}
_SCAN_SUFFIXES = (".dcm", ".dicom", ".ima", ".nii", ".nii.gz")
_ROWS = re.compile(rb"\x28\0\x10\0(US\x02\0|\x02\0\0\0)")  # The element, up to its value.


@dataclass(frozen=True)
class Found:
    """The files to decode, and the paths that were passed over, each with its reason."""

    files: list[Path] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)


def find_images(paths: Iterable[Path]) -> Found:
    """Keep the given order, and walk each folder recursively in order of name.

    A path that is named outright is kept whatever it is, so that it gets its own error.
    """
    found = Found()
    for path in paths:
        _add(path, found, set())
    return found


def _add(path: Path, found: Found, walked: set[Path]) -> None:
    try:
        if not path.is_dir():
            found.files.append(path)
            return
        walked.add(path.resolve())
        children = sorted(path.iterdir())
    except OSError:
        found.files.append(path)
        return
    for child in children:
        if why := _why_skip(child, walked):
            found.skipped.append((child, why))
        else:
            _add(child, found, walked)


def _why_skip(path: Path, walked: set[Path]) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    try:
        if path.is_dir():
            return _why_skip_link(path.resolve(), walked) if path.is_symlink() else None
        if path.name.upper() == "DICOMDIR":
            return "a DICOMDIR index"
        if path.suffix.lower() in _RASTER_SUFFIXES or not path.exists():
            return None
        start = _start(path, 2**14)
    except OSError:
        return None
    kind = recognise(start)
    if kind == "DICOM" and not _ROWS.search(start):  # Most images need no parsing to be kept.
        return _other_content(path)
    return None if kind or path.name.lower().endswith(_SCAN_SUFFIXES) else "not an image"


def _why_skip_link(target: Path, walked: set[Path]) -> str | None:
    if target in walked:
        return "a link to a folder that is already included"
    if any(folder.is_relative_to(target) for folder in walked):
        return "a link to a folder above the one that is searched"
    return None


def _start(path: Path, size: int) -> bytes:
    if not path.is_file():  # Opening a pipe would block.
        return b""
    with path.open("rb") as file:
        return file.read(size)


def _other_content(path: Path) -> str | None:
    load_pydicom()
    from dropweights.imaging.dicom.parsing import ROWS, SAFE_REACH, other_content, read_header

    with suppress(Exception), quiet(), path.open("rb") as file:  # `decode` says what is wrong.
        header = read_header(file, DEFAULT_LIMITS, SAFE_REACH, last=ROWS)
        if header and not header.pixels and (content := other_content(header.dataset)):
            return f"{content}, not an image"
    return None


def dicom_files(folder: Path) -> Iterator[Path]:
    """Those in a folder and below it, lazily."""
    for path in folder.rglob("[!.]*"):
        with suppress(OSError):
            if path.name.upper() != "DICOMDIR" and recognise(_start(path, HEAD)) == "DICOM":
                yield path


def patient_id(path: Path) -> str | None:
    """The Patient ID of a DICOM file or a series' folder. Never show or store it."""
    try:
        path = next(dicom_files(path), path) if path.is_dir() else path
        if recognise(_start(path, HEAD)) != "DICOM":
            return None
    except (OSError, ValueError):
        return None
    load_pydicom()  # A failure here must not pass for a file without a patient.
    from dropweights.imaging.dicom.parsing import read_header

    with suppress(Exception), quiet(), path.open("rb") as file:  # `decode` says what is wrong.
        header = read_header(file, DEFAULT_LIMITS)
        return str((header and header.dataset.get("PatientID")) or "").strip() or None
    return None
