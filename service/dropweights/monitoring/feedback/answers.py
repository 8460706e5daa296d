"""Audit lines joined to their labels, as a few numbers each, so that millions fit in memory."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from dropweights.errors import DropweightsError, InputError
from dropweights.monitoring.feedback.labels import Labels
from dropweights.monitoring.feedback.log import Limits, Line, read_lines
from dropweights.monitoring.identifiers import AuditKey
from dropweights.release.repository import find_release

ROW = np.dtype(
    [(name, np.int64) for name in ("time", "scanner", "said", "row", "patient", "named", "image")]
)
"""`scanner` and `said` are indices into the `Stream`, and `row` into the labels, or −1.

`patient` and `image` are hashes, and the latter is its lot in every draw. The patient is `named` if
an id says who it is.
"""


class Said(NamedTuple):
    """An answer, apart from whom it was about."""

    label: str
    decision: str
    reasons: tuple[str, ...]
    accepted_findings: tuple[str, ...]


@dataclass
class Stream:
    """The answers under one certificate. `limits` is None if old lines' release was not found.

    `rankings` has each scanner's number of reference cases, and whether they are decisive.
    """

    model: str
    version: int
    release: str
    task: str
    classes: list[str]
    limits: Limits | None
    scanners: dict[str, int] = field(default_factory=dict)
    rankings: dict[str, tuple[int, bool]] = field(default_factory=dict)
    said: dict[tuple[str, str, tuple[str, ...], tuple[str, ...]], int] = field(default_factory=dict)
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    ranks: "array[float]" = field(default_factory=lambda: array("f"))


class Answers:
    """What some audit logs hold. `matched` marks, by model, the labels that an answer took."""

    def __init__(
        self,
        labels: Labels | None,
        key: AuditKey | None,
        model: str | None,
        repository: Path | None,
    ) -> None:
        self.labels, self._key, self._model, self._repository = labels, key, model, repository
        self.streams: dict[tuple[str, str, bool], Stream] = {}
        self.skipped, self.key_ids = Counter[str](), set[str]()
        self.matched: dict[str, bytearray] = {}
        self._lookups: dict[str, list[tuple[str, dict[str, int]]]] = {}
        self._by_text: dict[tuple[str, str, bytes], Stream] = {}

    def read(self, paths: Iterable[Path]) -> None:
        for path in paths:
            for line in read_lines(path, self.skipped):
                if line.key_id not in self.key_ids:
                    self._check_key(line.key_id, path)
                if self._model in (None, line.model):
                    self._add(line)

    def _check_key(self, found: str, path: Path) -> None:
        if found and self._key and found != self._key.id:
            raise InputError(
                f"{path} was written under another key than --audit-key; give the server's key"
            )
        if found and self.key_ids - {""}:
            raise InputError(
                f"{path} has lines under a second audit key, so a patient would count twice; "
                "report on each key's logs apart, and give all replicas the same key"
            )
        self.key_ids.add(found)

    def _add(self, line: Line) -> None:
        text = line.model, line.release_sha256, bytes(line.limits)
        if (stream := self._by_text.get(text)) is None:
            stream = self._by_text[text] = self._open(line)
        row, patient, frame = -1, line.patient_hash, line.frame
        for name, rows in self._lookups[line.model]:
            row = rows.get(value := getattr(line, name), -1)
            if (row := row if frame is None else rows.get(f"{value}#{frame}", row)) >= 0:
                assert self.labels
                self.matched[line.model][row] = True
                patient = patient or self.labels.patients[row]
                break
        # A PACS rewrites a file whenever it sends it, so a UID says more than the file's hash.
        image = line.instance_hash or line.series_hash or line.image_sha256
        identity = f"{line.patient_hash} {image} {frame}".encode()
        said = line.label, line.decision, line.reasons, line.accepted_findings
        if line.reference_cases:
            stream.rankings[line.scanner] = line.reference_cases, line.decisive
        stream.ranks.extend(line.ranks)
        stream.rows.extend(
            (
                int(line.time.timestamp() * 1000),
                stream.scanners.setdefault(line.scanner, len(stream.scanners)),
                stream.said.setdefault(said, len(stream.said)),
                row,
                hash(patient or line.study_hash or line.series_hash or image),
                bool(patient),
                int.from_bytes(blake2b(identity, digest_size=7).digest()),
            )
        )

    def _open(self, line: Line) -> Stream:
        if line.model not in self._lookups:
            self._lookups[line.model] = self.labels.lookups(line.model) if self.labels else []
            self.matched[line.model] = bytearray(len(self.labels.truths) if self.labels else 0)
        try:
            classes = list(msgspec.json.decode(line.probabilities, type=dict[str, float | None]))
            own = msgspec.json.decode(line.limits, type=Limits) if len(line.limits) else None
        except msgspec.DecodeError as error:
            raise InputError(f"an audit line of {line.model} is not valid: {error}") from None
        task, limits = (line.task, own) if own else self._from_the_release(line)
        stream = Stream(line.model, line.version, line.release_sha256, task, classes, limits)
        name = line.model, line.release_sha256, bool(limits and limits.per_series)
        kept = self.streams.setdefault(name, stream)
        if limits and not kept.limits:
            kept.task, kept.limits = task, limits
        return kept

    def _from_the_release(self, line: Line) -> tuple[str, Limits | None]:
        """A line of the first format does not state its limits."""
        try:
            release = find_release(line.model, line.version, self._repository)
        except DropweightsError:
            return "", None
        if release.hash != line.release_sha256:
            return "", None
        summary = release.manifest.summary()
        return release.manifest.task.kind, msgspec.convert(summary, Limits, from_attributes=True)
