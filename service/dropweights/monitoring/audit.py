"""One JSON line per decision, written before the decision leaves the server."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock

from pydantic_core import to_json

from dropweights.engine.jobs import Job
from dropweights.errors import AuditError, InputError
from dropweights.prediction import Prediction
from dropweights.server.settings import STDOUT

_log = logging.getLogger(__name__)


class Audit:
    """Unbuffered. A file that is moved or deleted, as by log rotation, is created again."""

    def __init__(self, target: str) -> None:
        self._path = None if target == STDOUT else Path(target)
        self._lock, self._failing, self._torn = Lock(), False, False
        try:
            self._descriptor = self._open()
        except OSError as error:
            raise InputError(
                f"cannot write the audit log {target}: {error.strerror}; choose another --audit-log"
            ) from None

    def record(self, decided: Iterable[tuple[Job, Prediction, float]]) -> None:
        """Raise `AuditError` unless every line was written."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        lines = b"".join(_line(time, *item) for item in decided)
        with self._lock:
            try:
                self._write(b"\n" + lines if self._torn else lines)
            except OSError as error:
                if not self._failing:
                    _log.error(
                        "cannot write the audit log: %s; withholding answers", error.strerror
                    )
                self._failing = True
                raise AuditError("the server cannot write its audit log; try again") from None
            if self._failing:
                _log.warning("writing the audit log again")
            self._failing = False

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self) -> int:
        if not self._path:
            return os.dup(1)
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def _moved(self) -> bool:
        with suppress(FileNotFoundError):
            if not self._path or os.path.samestat(self._path.stat(), os.fstat(self._descriptor)):
                return False
        return True

    def _write(self, content: bytes) -> None:
        if self._moved():
            moved, self._descriptor = self._descriptor, self._open()
            os.close(moved)
        while content:
            written = os.write(self._descriptor, content)
            self._torn = not content[:written].endswith(b"\n")  # As when the disk fills.
            content = content[written:]


def _line(time: str, job: Job, prediction: Prediction, score: float) -> bytes:
    request, served = job.request, job.served
    record = {
        "time": time,
        "caller": job.call.caller,
        "method": job.call.method,
        "request_id": request.request_id,
        "image_sha256": job.digest,
        "frame": request.frame if request.HasField("frame") else None,
        "model": served.name,
        "version": served.number,
        "release_sha256": served.checksum,
        "label": prediction.label,
        "probabilities": prediction.probabilities,
        "uncertainty": prediction.uncertainty,
        "score": score,
        "threshold": served.release.manifest.certificate.threshold,
        "novelty": prediction.novelty,
        "decision": prediction.decision,
        "reasons": prediction.reasons,
    }
    # In ASCII, no character of a caller's can end the line or steer a terminal.
    return to_json(record, ensure_ascii=True, inf_nan_mode="null") + b"\n"
