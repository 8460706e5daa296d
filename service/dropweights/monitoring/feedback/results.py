"""What `monitor` finds. The field names are the keys of its JSON, where NaN is null."""

from dataclasses import dataclass

from dropweights.evaluation.bounds import Status
from dropweights.monitoring.feedback.log import Limits
from dropweights.monitoring.feedback.losses import RiskKind


@dataclass(frozen=True)
class Check:
    """One limit, on `cases` patients. The true rate lies from `low` to `high`, whenever read."""

    kind: RiskKind
    of: str | None
    limit: float
    errors: int
    cases: int
    rate: float
    low: float
    high: float
    status: Status


@dataclass(frozen=True)
class Part:
    """The answers of one month, one scanner, both or all. A repeated answer counts once.

    `coverage` is the share accepted, and `suspended` the number referred for a shift. The labelled
    shares are of eligible answers. The ranks are patients' means, which are 0.5 without a shift.
    """

    month: str | None
    scanner: str | None
    answers: int
    patients: int
    coverage: float
    suspended: int
    labelled_accepted: float
    labelled_referred: float
    novelty_rank: float
    score_rank: float
    checks: list[Check]


@dataclass(frozen=True)
class Shift:
    """The test for shift on one scanner's `cases`, which are patients or else unnamed images.

    It fired on the day `alarm`, `after` so many of them.
    """

    scanner: str
    of_patients: bool
    decisive: bool
    cases: int
    alarm: str | None
    after: int | None


@dataclass(frozen=True)
class VersionReport:
    """`unnamed` counts the labelled answers whose patient is not known.

    `label_skew` is how many times likelier an accepted answer was to be labelled than a referred
    one. It is 1 unless that is beyond chance.
    """

    model: str
    version: int
    release: str
    task: str
    limits: Limits | None
    first_day: str
    last_day: str
    repeats: int
    ineligible: int
    unnamed: int
    label_skew: float
    unknown_labels: list[str]
    total: Part
    months: list[Part]
    scanners: list[Part]
    months_and_scanners: list[Part]
    shifts: list[Shift]

    @property
    def broken(self) -> list[tuple[Part, Check]]:
        """The certificate is for the site's patients, so one scanner alone does not break it."""
        parts = self.total, *self.months
        return [(part, it) for part in parts for it in part.checks if it.status == "broken"]


@dataclass(frozen=True)
class Findings:
    """`keyed` says whether any line has hashed ids. The other counts are of lines and rows."""

    versions: list[VersionReport]
    keyed: bool
    damaged_lines: int
    other_lines: int
    labels: int
    pending_labels: int
    unmatched_labels: int

    @property
    def broken(self) -> bool:
        return any(it.broken for it in self.versions)
