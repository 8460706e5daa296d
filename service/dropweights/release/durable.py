"""Writing a file so that a crash leaves all of it or none."""

import os
from pathlib import Path


def write_durably(path: Path, content: bytes, mode: int | None = None) -> None:
    with path.open("wb") as file:
        if mode is not None:
            path.chmod(mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_durably(path: Path, content: bytes, mode: int | None = None) -> None:
    """For one writer at a time. A reader sees the old content or the new."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    write_durably(draft, content, mode)
    draft.replace(path)
