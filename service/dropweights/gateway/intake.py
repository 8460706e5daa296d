"""Writing each arriving image to the spool, at the cost of one flush of the disk.

An image goes to an empty file whose name is already durable. Its preamble, which DICOM leaves to
the application, gets a seal: its place in the spool and a checksum. Once that file is flushed the
image is safe. If a crash loses the move to its series, the seal lets the next start repeat it.
"""

import os
import secrets
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from dropweights.dicom_results.identity import is_result
from dropweights.errors import ImageError, ImageTooLargeError, OverloadedError
from dropweights.gateway.disk import sync_folder
from dropweights.gateway.spool import Spool
from dropweights.gateway.uids import quick_names, read_names
from dropweights.limits import Limits

_SEAL = struct.Struct("<12s32s32sI48x")
_MARK = b"dropweights\n"
_EMPTY_FILES = 64


class Intake:
    """Shared by all associations. `on_image` gets the key of each series that gains an image."""

    def __init__(
        self, spool: Spool, limits: Limits, min_free_bytes: int, on_image: Callable[[str], None]
    ) -> None:
        self.spool, self.limits, self.on_image = spool, limits, on_image
        self._min_free_bytes, self._lock = min_free_bytes, Lock()
        self._empty: list[Path] = []
        for path in spool.incoming.iterdir():
            if place := _sealed_place(path):
                spool.file(path, *place)
            else:
                path.unlink()

    def full(self) -> bool:
        return self.spool.free_bytes() < self._min_free_bytes

    def empty_file(self) -> Path:
        with self._lock:
            if not self._empty:
                paths = [self.spool.incoming / secrets.token_hex(16) for _ in range(_EMPTY_FILES)]
                for path in paths:
                    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
                sync_folder(self.spool.incoming)
                self._empty = paths
            return self._empty.pop()


class Arrival:
    """One image. A fault is held back until `finish`, since its sender listens only then."""

    def __init__(self, intake: Intake, file_meta: bytes, syntax: str) -> None:
        self._intake, self._syntax, self._start = intake, syntax, b""
        self._checksum, self._size = zlib.crc32(b"DICM" + file_meta), 0
        self._fault: Exception | None = None
        self._file: BinaryIO | None = None
        try:
            self._path = intake.empty_file()
            self._file = self._path.open("r+b")
            self._file.write(bytes(_SEAL.size) + b"DICM" + file_meta)
        except OSError as error:
            self._fault = error

    def write(self, fragment: bytes) -> None:
        if self._fault or not self._file:
            return
        self._start, self._size = self._start or fragment, self._size + len(fragment)
        try:
            if self._size > (most := self._intake.limits.max_series_bytes):
                raise ImageTooLargeError(f"the object has more than {most:,} bytes")
            if self._intake.full():
                raise OverloadedError("the spool is full; send the image again later")
            self._file.write(fragment)
            self._checksum = zlib.crc32(fragment, self._checksum)
        except (OSError, ImageError, OverloadedError) as error:
            self._fault = error
            self.discard()

    def finish(self) -> str | None:
        """Return the series' key once the image is safe, or None if it is a result of ours."""
        try:
            if self._fault or not self._file:
                raise self._fault or OSError
            file, intake = self._file, self._intake
            file.flush()
            names = quick_names(self._start, self._syntax) or read_names(file, intake.limits)
            if is_result(names.image, names.series, names.manufacturer):
                return None
            if not (names.study and names.series and names.image):
                raise ImageError("the Study, Series or SOP Instance UID is missing")
            key, name = intake.spool.key(names.study, names.series), intake.spool.key(names.image)
            seal = _SEAL.pack(_MARK, key.encode(), name.encode(), self._checksum)
            os.pwrite(file.fileno(), seal, 0)
            os.fsync(file.fileno())
            intake.spool.file(self._path, key, name)
            self._file = None
            file.close()
            intake.on_image(key)
            return key
        finally:
            self.discard()

    def discard(self) -> None:
        if file := self._file:
            self._file = None
            self._path.unlink(missing_ok=True)
            with suppress(OSError):  # Closing tries to write what a full disk has refused.
                file.close()


def _sealed_place(path: Path) -> tuple[str, str] | None:
    """The series' key and the image's name, if the file was written to its end."""
    with path.open("rb") as file:
        mark, key, name, expected = _SEAL.unpack(file.read(_SEAL.size).ljust(_SEAL.size))
        checksum = 0
        while mark == _MARK and (block := file.read(2**20)):
            checksum = zlib.crc32(block, checksum)
    return (key.decode(), name.decode()) if (mark, checksum) == (_MARK, expected) else None
