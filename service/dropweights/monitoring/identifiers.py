"""Keyed hashes that stand for patient ids and UIDs, so that records join without naming anybody."""

import hashlib
from pathlib import Path
from typing import Literal

from dropweights.engine.jobs import Job
from dropweights.errors import InputError

Kind = Literal["patient", "study", "series", "instance", "key"]

_LEAST_BYTES = 16


class AuditKey:
    """`id` tells two keys apart, and reveals neither."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=hashlib.sha256(secret).digest(), digest_size=16)
        self.id = self.hash("key", "")[:16]

    def hash(self, kind: Kind, identifier: str) -> str:
        """32 hexadecimal digits of keyed BLAKE2b. DICOM's padding makes no difference."""
        digest, bare = self._keyed.copy(), identifier.strip(" \0")
        digest.update(f"{kind}:{bare}".encode(errors="replace"))
        return digest.hexdigest()


def read_key(path: Path) -> AuditKey:
    """White space around the key, and a byte order mark before it, are no part of it."""
    try:
        secret = path.read_bytes().removeprefix(b"\xef\xbb\xbf").strip()
    except OSError as error:
        raise InputError(f"cannot read the audit key {path}: {error.strerror}") from None
    if len(secret) < _LEAST_BYTES:
        raise InputError(
            f"the audit key in {path} has fewer than {_LEAST_BYTES} characters; "
            "make one with: openssl rand -hex 32"
        )
    return AuditKey(secret)


def patient_of(job: Job) -> str | None:
    """The caller's id for the patient, or else the header's."""
    header = job.input.header
    return job.request.patient_id.strip() or (header.patient_id if header else None)


def scanner_of(job: Job) -> int:
    return job.input.header.scanner_hash if job.input.header else 0
