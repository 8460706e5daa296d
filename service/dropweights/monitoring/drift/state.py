"""`--state-dir`: a file for each release's watch, which any number of processes may share."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock

from dropweights.errors import InputError
from dropweights.monitoring.drift.watch import Watch
from dropweights.monitoring.identifiers import AuditKey, read_key
from dropweights.release.durable import replace_durably

_PATIENCE_SECONDS = 10


class StateFile:
    """`STATE/MODEL/VERSION-HASH.json`. Read and write it only while it is `locked`."""

    def __init__(self, path: Path) -> None:
        self.path, self.model, self.version = path, path.parent.name, path.stem.partition("-")[0]
        self._known = b""

    @classmethod
    def of(cls, folder: Path, model: str, version: int, release: str) -> "StateFile":
        return cls(folder / model / f"{version}-{release[:16]}.json")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), _PATIENCE_SECONDS, mode=0o660):
            yield

    def read_if_changed(self) -> Watch | None:
        """None if the file is missing, or is as this object last read or wrote it."""
        content = self.path.read_bytes() if self.path.exists() else self._known
        if content == self._known:
            return None
        try:
            watch = msgspec.json.decode(content, type=Watch)
        except msgspec.DecodeError:
            raise InputError(
                f"{self.path} is damaged; restore it, or delete it to start that version's tests "
                "for shift again, which lifts its suspensions"
            ) from None
        self._known = content
        return watch

    def write(self, content: bytes) -> None:
        replace_durably(self.path, content, mode=0o660)
        self._known = content


def state_files(folder: Path) -> list[StateFile]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the --state-dir of the server")
    return [StateFile(path) for path in sorted(folder.glob("*/[1-9]*-*.json"))]


def own_key(folder: Path | None) -> AuditKey:
    """For the patients' hashes where there is no audit key. Processes on one folder share it."""
    secret = secrets.token_hex(32).encode()
    if folder is None:
        return AuditKey(secret)
    file = StateFile(folder / ".key")
    with file.locked():
        if not file.path.exists():
            file.write(secret)
    return read_key(file.path)
