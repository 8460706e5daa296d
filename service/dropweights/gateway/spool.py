"""The folder that holds all of a gateway's work, so that a restart goes on where it stopped.

    incoming/            images that are arriving
    series/KEY/images/   a series' images, as they were received
    series/KEY/outbox/   its results that the destination has not confirmed
    records/KEY          what was answered; it outlasts the images, to recognise a repeat
    failed/KEY           why the series needs an operator

A key is a salted hash of UIDs. No name comes from a header, and keys are safe to log.
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from time import time

from filelock import FileLock, Timeout
from pydantic import BaseModel

from dropweights.dicom_results.identity import Reference
from dropweights.errors import InputError
from dropweights.gateway.disk import sync_folder, write_whole

RECORD_SECONDS = 365 * 86400
"""How long a series is remembered after its images were deleted."""

_SALT = "dropweights-spool-1"
_FOLDERS = ("incoming", "series", "records", "failed", "trash")


class Record(BaseModel):
    """`stamp` is that of the images when they were last answered, and `images` names them.

    `reports` are the newest results' reports, and `issued` has the UID of every report so far.
    `outbox` lists, in order, the files that are committed to be sent.
    """

    stamp: str = ""
    images: frozenset[str] = frozenset()
    reports: tuple[Reference, ...] = ()
    issued: frozenset[str] = frozenset()
    outbox: tuple[str, ...] = ()
    finished: float | None = None


class Spool:
    """Any process may open it. One at a time serves from it, through `owned`."""

    def __init__(self, root: Path) -> None:
        if not (root / _SALT).is_file():
            raise InputError(f"{root} is not a gateway's spool; give the folder of its --spool")
        self.root, self.incoming = root, root / "incoming"
        self._salt, self._filing = (root / _SALT).read_bytes(), Lock()

    @classmethod
    @contextmanager
    def owned(cls, root: Path) -> Iterator["Spool"]:
        """Create it if need be, make it private, and keep other gateways out."""
        root.mkdir(0o700, parents=True, exist_ok=True)
        others = {path.name for path in root.glob("[!.]*")} - {"lost+found"}
        if others and _SALT not in others:
            raise InputError(f"{root} holds other files; give --spool a folder of its own")
        if root.stat().st_uid == os.getuid():  # A mounted volume's root belongs to another.
            root.chmod(0o700)
        try:
            lock = FileLock(root / ".lock", mode=0o600).acquire(timeout=0)
        except Timeout:
            raise InputError(f"another gateway uses {root}; give each its own --spool") from None
        with lock:
            if not (root / _SALT).exists():
                write_whole(root / _SALT, secrets.token_bytes(32))
            shutil.rmtree(root / "trash", ignore_errors=True)
            for name in _FOLDERS:
                (root / name).mkdir(0o700, exist_ok=True)
                (root / name).chmod(0o700)
            sync_folder(root)
            yield cls(root)

    def key(self, *uids: str) -> str:
        text = "\\".join(uids).encode(errors="replace")
        return hashlib.blake2b(text, key=self._salt, digest_size=16).hexdigest()

    def listed(self, folder: str = "series") -> set[str]:
        """The series that have images, or those that have `failed`."""
        names = (path.name for path in (self.root / folder).iterdir())
        return {name for name in names if re.fullmatch("[0-9a-f]{32}", name)}

    def folder(self, key: str) -> Path:
        return self.root / "series" / key

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def file(self, arrived: Path, key: str, image: str) -> None:
        """Move a whole image to its series, in place of any earlier copy."""
        target = f"{self.root}/series/{key}/images/{image}.dcm"  # As text, which is quicker.
        with self._filing:
            try:
                os.replace(arrived, target)  # noqa: PTH105
            except FileNotFoundError:
                Path(target).parent.mkdir(parents=True)
                for folder in Path(target).parents[1:3]:
                    sync_folder(folder)
                arrived.replace(target)

    def images(self, key: str) -> tuple[list[Path], str]:
        """The series' files, and a stamp that changes whenever one arrives."""
        files = sorted(self.folder(key).glob("images/*.dcm"))
        return files, self.key(*(f"{path.name}{path.stat().st_mtime_ns}" for path in files))

    def record(self, key: str) -> Record:
        try:
            return Record.model_validate_json((self.root / "records" / key).read_bytes())
        except FileNotFoundError:
            return Record()

    def save(self, key: str, record: Record) -> None:
        write_whole(self.root / "records" / key, record.model_dump_json().encode())

    def delete(self, key: str, stamp: str | None = None) -> bool:
        """Delete the series' images and unsent results, unless its stamp is no longer `stamp`."""
        doomed = self.root / "trash" / secrets.token_hex(16)
        with self._filing:
            if stamp not in (None, self.images(key)[1]):
                return False
            with suppress(FileNotFoundError):
                self.folder(key).rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)
        with suppress(FileNotFoundError):
            os.utime(self.root / "records" / key)
        return True

    def forget_old_series(self) -> None:
        for path in (self.root / "records").iterdir():
            with suppress(FileNotFoundError):
                old = path.stat().st_mtime < time() - RECORD_SECONDS
                if old and not self.folder(path.name).exists():
                    path.unlink()

    def fail(self, key: str, why: str) -> None:
        write_whole(self.root / "failed" / key, why.encode())

    def failure(self, key: str) -> tuple[float, str]:
        """When the series failed, and why."""
        path = self.root / "failed" / key
        return path.stat().st_mtime, path.read_text(encoding="utf-8")

    def clear_failure(self, key: str) -> None:
        """A running gateway notices, and works on the series again."""
        (self.folder(key) / "starts").unlink(missing_ok=True)
        (self.root / "failed" / key).unlink(missing_ok=True)

    def discard(self, key: str) -> None:
        """Give up on a failed series. If it is sent again, it is answered from what comes then."""
        record = self.record(key)
        unsent = {path.stem for path in self.folder(key).glob("outbox/*.dcm")}
        reports = tuple(it for it in record.reports if it.instance not in unsent)
        self.save(key, Record(reports=reports, issued=record.issued - unsent))
        self.delete(key)
        self.clear_failure(key)

    def interruptions(self, key: str) -> int:
        """How many times in a row the process has died while it worked on this series."""
        try:
            return (self.folder(key) / "starts").stat().st_size
        except FileNotFoundError:
            return 0

    @contextmanager
    def working_on(self, key: str) -> Iterator[None]:
        marks = self.folder(key) / "starts"
        with marks.open("ab") as file:
            file.write(b".")
        try:
            yield
        finally:
            marks.unlink(missing_ok=True)
