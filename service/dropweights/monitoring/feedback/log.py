"""Reading audit logs of any age, as files, pipes and log collectors leave them."""

import gzip
import zlib
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from dropweights.errors import InputError

_BLOCK_BYTES = 2**20


class Limits(Struct):
    """The fields of `CertificateSummary` that each line states, so that a report needs no more."""

    alpha: float
    delta: float
    certified: bool = False
    miss_caps: dict[str, float] = {}
    sensitivity: dict[str, float] = {}
    dice_floor: float = 0
    uncertified_findings: list[str] = []
    per_series: bool = False
    demonstration: bool = False


class Line(Struct, gc=False):
    """What a report needs of one answer. A line of the first format has only the first nine.

    The `Raw` fields are parsed once for each release.
    """

    time: datetime
    model: str
    version: int
    release_sha256: str
    image_sha256: str
    label: str
    decision: str
    reasons: tuple[str, ...]
    probabilities: Raw
    request_id: str = ""
    frame: int | None = None
    answer_id: str = ""
    scanner: str = "unknown"
    key_id: str = ""
    patient_hash: str = ""
    study_hash: str = ""
    series_hash: str = ""
    instance_hash: str = ""
    task: str = ""
    limits: Raw = Raw(b"")
    accepted_findings: tuple[str, ...] = ()
    reference_cases: int = 0
    decisive: bool = False
    ranks: tuple[float, float, float] = (-1, -1, -1)


_DECODER = msgspec.json.Decoder(Line)


def read_lines(path: Path, skipped: Counter[str]) -> Iterator[Line]:
    """`skipped` counts the lines that are `damaged` answers, and the `other` ones."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                try:
                    yield from _DECODER.decode_lines(block)
                except (msgspec.DecodeError, UnicodeError):
                    yield from _one_by_one(block, skipped)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the audit log {path}: {cause}") from None


def _one_by_one(block: bytes, skipped: Counter[str]) -> Iterator[Line]:
    for text in filter(bytes.strip, block.split(b"\n")):
        start = max(0, text.find(b"{"))  # A log collector may put its own words first.
        try:
            yield _DECODER.decode(text[start:])
        except (msgspec.DecodeError, UnicodeError):
            an_answer = text.startswith(b'{"time"', start) or b"image_sha256" in text
            skipped["damaged" if an_answer else "other"] += 1
