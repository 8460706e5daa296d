"""One JSON line per decision, written before the decision leaves the server."""

import logging
import os
import select
import stat
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock

from pydantic_core import to_json

from dropweights.engine.jobs import Job
from dropweights.engine.observers import Answered, Observer
from dropweights.errors import AuditError, InputError
from dropweights.prediction import Prediction

STDOUT = "-"
_PIPE_SECONDS = 3
"""How long a full pipe's reader may take to make room."""

_log = logging.getLogger(__name__)


class Audit(Observer):
    """Unbuffered. A file that is moved or deleted, as by log rotation, is created again."""

    def __init__(self, target: str, stall_timeout: float = _PIPE_SECONDS) -> None:
        self._path = None if target == STDOUT else Path(target)
        self._lock, self._torn, self._patience = Lock(), False, min(stall_timeout, _PIPE_SECONDS)
        self._problem: str | None = None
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
        if not self._append(b"".join(_line(time, *item) for item in answered)):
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


def _line(time: str, job: Job, prediction: Prediction) -> bytes:
    request, served = job.request, job.served
    manifest = served.release.manifest
    manifest = manifest.for_series() if prediction.certificate.per_series else manifest
    record = {
        "time": time,
        "caller": job.call.caller,
        "method": job.call.method,
        "request_id": request.request_id,
        "image_sha256": job.image_sha256,
        "frame": request.frame,
        "model": served.name,
        "version": served.number,
        "release_sha256": served.checksum,
        "label": prediction.label,
        "probabilities": prediction.probabilities,
        "uncertainty": prediction.uncertainty,
        "score": prediction.score,
        "threshold": manifest.certificate.threshold,
        "novelty": prediction.novelty,
        "decision": prediction.decision,
        "reasons": prediction.reasons,
    }
    # In ASCII, no character of a caller's can end the line or steer a terminal.
    return to_json(record, ensure_ascii=True, inf_nan_mode="null") + b"\n"
