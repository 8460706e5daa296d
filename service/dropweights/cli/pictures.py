"""Writing a command's PNG over nothing but an earlier one of its kind."""

import zlib
from pathlib import Path

from dropweights.errors import InputError

_HEADER_BYTES = 33


def write_picture(output: Path, png: bytes, source: Path, kind: bytes, about: bytes = b"") -> None:
    """Mark the picture with a private chunk, and replace only a file that has the same chunk.

    `kind` is the chunk's name, whose capital last letter tells editors to drop it when they save.
    `about` is its content, for pictures that may replace only those of the same image.
    """
    mark = len(about).to_bytes(4) + kind + about + zlib.crc32(kind + about).to_bytes(4)
    replacing = output.exists() or output.is_symlink()
    if replacing and not (_has(output, mark) and not output.samefile(source)):
        raise InputError(f"this would overwrite {output}; give --output another name")
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("wb" if replacing else "xb") as stream:
        stream.write(png[:_HEADER_BYTES] + mark + png[_HEADER_BYTES:])


def _has(path: Path, mark: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(_HEADER_BYTES + len(mark))[_HEADER_BYTES:] == mark
