"""Tests each release's answers for shift, and refers those of a scanner that has shifted."""

import hashlib
import logging
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from threading import Lock
from time import time
from typing import NamedTuple

from dropweights.engine.jobs import Job
from dropweights.engine.observers import Observer
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DropweightsError, InputError, UnavailableError
from dropweights.imaging.header import scanner_name
from dropweights.monitoring.drift.state import StateFile, own_key
from dropweights.monitoring.drift.tracker import Tracker
from dropweights.monitoring.drift.watch import Scanner, Sighting
from dropweights.monitoring.identifiers import AuditKey, patient_of, scanner_of
from dropweights.monitoring.settings import OnDrift
from dropweights.prediction import Prediction
from dropweights.uncertainty.shift import Ranking

_log = logging.getLogger(__name__)


class Tested(NamedTuple):
    model: str
    version: int
    release: str


class Drift(Observer):
    """Call `sync` about once a second, and once more at the end."""

    def __init__(self, on_drift: OnDrift, state_dir: Path | None, key: AuditKey | None) -> None:
        self.refers, self.unsaved = on_drift == "refer", False
        self._folder, self._opening, self._syncing = state_dir, Lock(), Lock()
        self._trackers: dict[Tested, Tracker] = {}
        self._announced: set[tuple[Tested, str, bool]] = set()
        try:
            self._key = key or own_key(state_dir)
        except OSError as error:
            raise self._unusable(error) from None

    def open(self, served: ServedVersion) -> Tracker:
        """Take up the version's saved tests, if it has any."""
        tested = Tested(served.name, served.number, served.checksum)
        with self._opening:
            if tested not in self._trackers:
                try:
                    tracker = Tracker(StateFile.of(self._folder, *tested) if self._folder else None)
                except OSError as error:
                    raise self._unusable(error) from None
                self._trackers = self._trackers | {tested: tracker}  # Others may be reading it.
            return self._trackers[tested]

    def review(self, job: Job, prediction: Prediction) -> Prediction:
        if not job.served.rankings:
            return prediction
        try:
            tracker = self.open(job.served)
        except InputError as error:  # The scanner may be suspended, so no answer can be given.
            _log.error("%s", error)
            raise UnavailableError("the server cannot read its --state-dir; see its log") from None
        scanner = scanner_name(hashed := scanner_of(job))
        if found := drawn(prediction):
            (lot, novelty, score), ranking = found, job.served.rankings.of(hashed)
            patient = None
            if known := patient_of(job):
                patient = int(self._key.hash("patient", f"{scanner}:{known}")[:12], 16)
                # Two patients' copies of a file are two cases, and need not draw the same slice.
                lot ^= patient
            ranks = ranking.ranks(novelty, score)
            tracker.see(
                Sighting(time(), scanner, patient, lot, ranks, ranking.cases, ranking.decisive)
            )
        suspended = self.refers and tracker.shifted(scanner)
        return prediction.referred(["population_shift"]) if suspended else prediction

    def scanners(self) -> Iterator[tuple[Tested, str, Scanner]]:
        for tested, tracker in self._trackers.items():
            with tracker.lock:
                found = list(tracker.watch.scanners.items())
            yield from ((tested, name, scanner) for name, scanner in found)

    def sync(self, versions: Collection[tuple[str, int]]) -> None:
        """Save, learn what other replicas saw, and let go of all but these versions. It blocks."""
        with self._syncing:
            failure: Exception | None = None
            for tracker in self._trackers.values():
                try:
                    tracker.sync(time())
                except (OSError, DropweightsError) as error:
                    failure = error
            if failure and not self.unsaved:
                _log.error("cannot save the tests for shift, which go on in memory: %s", failure)
            self.unsaved = failure is not None
            with self._opening:
                self._trackers = {k: it for k, it in self._trackers.items() if k[:2] in versions}
            self._announce()

    def _announce(self) -> None:
        alerts = {
            (tested, name, self.refers and scanner.shifted)
            for tested, name, scanner in self.scanners()
            if scanner.alerted
        }
        for tested, name, suspended in sorted(alerts - self._announced):
            outcome = "its answers are referred" if suspended else "its answers are unchanged"
            about = {"model": tested.model, "version": tested.version, "scanner": name}
            _log.warning("a scanner's population has shifted; %s", outcome, extra=about)
        self._announced = alerts

    def _unusable(self, error: OSError) -> InputError:
        return InputError(
            f"cannot use the folder {self._folder}: {error.strerror or error}; "
            "give a writable --state-dir"
        )


def drawn(prediction: Prediction) -> tuple[int, float, float] | None:
    """The lot, novelty and score of the eligible image or slice that stands for this answer.

    The lot is a hash of the scores, so a file that is sent again has no second chance.
    """
    draws = [
        (_lot(it.novelty, it.score), it.novelty, it.score)
        for it in prediction.slices or [prediction]
        if it.failed_rule is None and math.isfinite(it.novelty + it.score)
    ]
    return min(draws, default=None)


def ranked(job: Job, prediction: Prediction) -> tuple[Ranking, tuple[float, ...]] | None:
    """What the test makes of an answer, for the audit log."""
    if not (job.served.rankings and (found := drawn(prediction))):
        return None
    ranking = job.served.rankings.of(scanner_of(job))
    return ranking, tuple(round(it, 4) for it in ranking.ranks(*found[1:]))


def _lot(novelty: float, score: float) -> int:
    # The last digits depend on the size of the batch.
    content = f"{novelty:.4e} {score:.4e}".encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=6).digest())
