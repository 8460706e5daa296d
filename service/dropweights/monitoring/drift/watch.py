"""One release's tests for shift: who has been counted, and the evidence against each scanner."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from dropweights.uncertainty import shift
from dropweights.uncertainty.shift import Ranks

MAX_SCANNERS = 256
MAX_PATIENTS = 50_000
"""The latest patients are remembered. One who returns after so many others counts again."""
QUIET_SECONDS = 300
_MAX_IMAGES = _MAX_WAITING = 4096
_LAGS = (10, 128)
_FIRST_PATIENTS = 32
"""So many arrive before the lag is trusted, which is time to learn how they are interleaved."""
_AT_ONCE = 4
_NOTHING = -1e9
"""A log wealth that stands for none, since JSON has no infinity."""


class Sighting(NamedTuple):
    """An eligible image. Of a `patient`'s images, the one with the lowest `lot` counts.

    `cases` and `decisive` are those of the `Ranking` that gave its ranks.
    """

    time: float
    scanner: str
    patient: int | None
    lot: int
    ranks: Ranks
    cases: int
    decisive: bool


class Martingale(Struct):
    """`alarm` is the time at which it fired. It then stays as it is."""

    counted: int = 0
    evidence: float = 0
    alarm: float | None = None
    wealth: list[float] = field(default_factory=lambda: [_NOTHING] * shift.BETS)
    unplayed: list[Ranks] = []

    def add(self, ranks: Ranks, cases: int, time: float) -> None:
        if self.alarm is None:
            self.unplayed.append(ranks)
            if len(self.unplayed) >= _AT_ONCE:  # Several cost no more than one does.
                self.play(cases, time)

    def play(self, cases: int, time: float) -> None:
        if self.unplayed:
            wealth, evidence = shift.advance(self.wealth, self.counted, self.unplayed, cases)
            self.counted += len(self.unplayed)
            self.wealth, self.evidence, self.unplayed = wealth.tolist(), float(evidence[-1]), []
            if (highest := float(np.max(evidence))) >= shift.ALARM:
                self.alarm, self.evidence = time, highest


class Scanner(Struct):
    """Images of unknown patients may depend on each other, so they have a test of their own."""

    cases: int
    decisive: bool
    patients: Martingale = field(default_factory=Martingale)
    images: Martingale = field(default_factory=Martingale)

    @property
    def shifted(self) -> bool:
        return self.decisive and self.patients.alarm is not None

    @property
    def alerted(self) -> bool:
        return self.patients.alarm is not None or self.images.alarm is not None


class Draw(Struct, array_like=True):
    """A patient's image so far. `time` and `arrivals` are as they stood at their latest image."""

    scanner: str
    lot: int
    ranks: Ranks
    time: float
    arrivals: int


class Watch(Struct):
    """A patient is counted once no more images seem to follow, so that any of them can be drawn.

    That is after `QUIET_SECONDS`, or once `lag` new patients have come since their latest image.
    The lag grows if patients' images turn out to arrive more interleaved than that. `counted` has
    the value of `arrivals` at each patient's latest image.
    """

    scanners: dict[str, Scanner] = {}
    waiting: dict[int, Draw] = {}
    counted: dict[int, int] = {}
    images: dict[int, None] = {}
    arrivals: int = 0
    lag: int = _LAGS[0]

    def see(self, it: Sighting) -> bool:
        """Take an image into account, and say whether that changed anything."""
        if (scanner := self.scanners.get(it.scanner) or self._admit(it)) is None:
            return False
        if it.patient is None:
            if it.lot in self.images:
                return False
            _remember(self.images, it.lot, None, _MAX_IMAGES)
            scanner.images.add(it.ranks, it.cases, it.time)
            return True
        draw, lag = self.waiting.pop(it.patient, None), self.lag
        latest = draw.arrivals if draw else self.counted.get(it.patient, self.arrivals)
        if lag < (needed := 2 * (self.arrivals - latest)) <= _LAGS[1]:
            self.lag = needed
        if it.patient in self.counted:
            return self.lag != lag
        self.arrivals += draw is None
        lot, ranks = (draw.lot, draw.ranks) if draw and draw.lot <= it.lot else (it.lot, it.ranks)
        self.waiting[it.patient] = Draw(it.scanner, lot, ranks, it.time, self.arrivals)
        self._count(it.time)
        return True

    def settle(self, time: float) -> bool:
        """Count the patients who have been quiet, and say whether that changed anything."""
        changed = self._count(time)
        for scanner in self.scanners.values():
            for test in (scanner.patients, scanner.images):
                changed |= bool(test.unplayed)
                test.play(scanner.cases, time)
        return changed

    def lift(self, scanner: str) -> None:
        """Start a scanner's tests again, with the patients who come from now on."""
        old = self.scanners[scanner]
        self.scanners[scanner] = Scanner(old.cases, old.decisive)
        self.waiting = {key: it for key, it in self.waiting.items() if it.scanner != scanner}

    def _count(self, time: float) -> bool:
        waited = len(self.waiting)
        while self.waiting:
            patient, draw = next(iter(self.waiting.items()))  # The one who is quiet longest.
            passed = self.arrivals - draw.arrivals >= self.lag and self.arrivals > _FIRST_PATIENTS
            quiet = time - draw.time >= QUIET_SECONDS
            if not (passed or quiet or len(self.waiting) > _MAX_WAITING):
                break
            del self.waiting[patient]
            _remember(self.counted, patient, draw.arrivals, MAX_PATIENTS)
            if scanner := self.scanners.get(draw.scanner):
                scanner.patients.add(draw.ranks, scanner.cases, time)
        return len(self.waiting) < waited

    def _admit(self, it: Sighting) -> Scanner | None:
        """When there are too many, the quiet scanner with the fewest cases makes room."""
        if len(self.scanners) >= MAX_SCANNERS:
            sizes = [
                (each.patients.counted + each.images.counted, name)
                for name, each in self.scanners.items()
                if not each.alerted
            ]
            if not sizes:
                return None
            del self.scanners[min(sizes)[1]]
        return self.scanners.setdefault(it.scanner, Scanner(it.cases, it.decisive))


def _remember(known: dict[int, Any], key: int, value: int | None, most: int) -> None:
    if len(known) >= most:
        for oldest in list(islice(known, max(1, most // 16))):
            del known[oldest]
    known[key] = value
