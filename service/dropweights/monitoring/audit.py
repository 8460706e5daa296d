"""One JSON line per decision, written before the decision leaves the server."""

import logging
import os
import re
import select
import stat
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock

from dropweights.engine.jobs import Job
from dropweights.engine.observers import Answered, Observer
from dropweights.errors import AuditError, InputError
from dropweights.monitoring.audit_line import audit_line
from dropweights.monitoring.identifiers import AuditKey

STDOUT = "-"
_PIPE_SECONDS = 3
"""How long a full pipe's reader may take to make room."""
_TAIL_BYTES = 2**16

_log = logging.getLogger(__name__)


class Audit(Observer):
    """Unbuffered. A file that is moved or deleted, as by log rotation, is created again."""

    def __init__(
        self, target: str, stall_timeout: float = _PIPE_SECONDS, key: AuditKey | None = None
    ) -> None:
        self._path = None if target == STDOUT else Path(target)
        self._lock, self._torn, self._patience = Lock(), False, min(stall_timeout, _PIPE_SECONDS)
        self._problem: str | None = None
        self._key = key
        if key and self._path and self._path.is_file():
            _check_key(self._path, key)
        try:
            self._open()
        except OSError as error:
            raise InputError(
                f"cannot write the audit log {target}: {error.strerror}; choose another --audit-log"
            ) from None

    def decoded(self, job: Job) -> None:
        job.image_sha256 = job.request.sha256()

    def record(self, answered: Answered) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        if not self._append(b"".join(audit_line(time, *item, self._key) for item in answered)):
            raise AuditError("the server cannot write its audit log; try again later")

    def problem(self) -> str | None:
        return self._problem

    def recheck(self) -> None:
        """Only a write shows that writing works, and JSON allows a space before the next line."""
        if self._problem:
            self._append(b" ")

    def close(self) -> None:
        os.close(self._descriptor)

    def _append(self, content: bytes) -> bool:
        with self._lock:
            try:
                self._write(b"\n" + content if self._torn else content)
            except OSError as error:
                problem = f"cannot write the audit log: {error.strerror}"
                if not self._problem:
                    _log.error("%s; withholding answers", problem)
                self._problem = problem
            else:
                self._problem = None
            return not self._problem

    def _open(self) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._descriptor = os.open(self._path, flags, 0o600) if self._path else os.dup(1)
        self._is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)

    def _moved(self) -> bool:
        with suppress(FileNotFoundError):
            if not self._path or os.path.samestat(self._path.stat(), os.fstat(self._descriptor)):
                return False
        return True

    def _write(self, content: bytes) -> None:
        if self._moved():
            moved = self._descriptor
            self._open()
            os.close(moved)
        while content:
            part = content if self._is_file else self._part_that_fits(content)
            written = os.write(self._descriptor, part)
            self._torn = part[:written].rpartition(b"\n")[2] not in (b"", b" ")
            content = content[written:]

    def _part_that_fits(self, content: bytes) -> bytes:
        """Whole lines that a pipe takes at once. Others share it, so it must stay blocking."""
        if not select.select([], [self._descriptor], [], 0 if self._problem else self._patience)[1]:
            raise OSError(0, "nothing reads it")
        part = content[: select.PIPE_BUF]
        return part[: part.rfind(b"\n") + 1] or part


def _check_key(path: Path, key: AuditKey) -> None:
    """Under another key the same patients have other hashes, and the log could not be joined."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        earlier = re.findall(rb'"key_id":"([0-9a-f]+)"', file.read())
        if earlier and earlier[-1].decode() != key.id:
            raise InputError(
                f"the audit log {path} was written under another key; "
                "give that --audit-key, or start a new --audit-log"
            )
