"""Writing a report's files, so that a failure or a slip of the name loses nothing."""

import os
import secrets
import shutil
from pathlib import Path

from dropweights.errors import InputError
from dropweights.evaluation.report.case_table import START


def prepare_page(path: Path) -> None:
    """Refuse to replace anything but an HTML file, and make the folder."""
    if path.exists() and not (
        path.is_file() and path.resolve().suffix.lower() in {".html", ".htm"}
    ):
        raise InputError(f"{path} exists and is not an .html file; give --report another name")
    _make_room(path)


def prepare_case_table(path: Path) -> None:
    """Refuse to replace anything but an earlier table of cases, and make the folder."""
    if path.exists() and not (path.is_file() and _start(path) in (b"", START.encode())):
        raise InputError(
            f"{path} exists and is not a table that --cases wrote; give --cases another name"
        )
    _make_room(path)


def write_whole(path: Path, text: str) -> None:
    """Replace the file in one step, keeping its permissions, or leave it as it was."""
    target = path.resolve()
    draft = target.with_name(f".dropweights-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"{path} could not be written ({error.strerror}); any earlier file is unchanged"
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def _make_room(path: Path) -> None:
    """Fail now, and not after the images are scored. Renaming would ignore a read-only file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for place in (path.resolve(), path.resolve().parent):
        if place.exists() and not os.access(place, os.W_OK):
            raise InputError(f"{place} is read-only; write the results somewhere else")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(START.encode()))
