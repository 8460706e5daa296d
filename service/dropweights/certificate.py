"""What `accept` means, as every answer states it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

SUPERSEDED_NOTICE = (
    "These weights are superseded by those of the bundled version 2. "
    "Calibrate that version on your data, into a new repository."
)


@dataclass(frozen=True, slots=True)
class CertificateSummary:
    """With confidence 1 − `delta`, at most `alpha` of accepted cases are wrong.

    It holds for the population that the `cases` of `calibration_set` were drawn from, at any
    stated `prevalence`, and only if `certified`. A segmentation is wrong if its Dice is below
    `dice_floor`. `miss_caps` limits the share of each class that is accepted and missed; the
    `waived` classes have no such limit. `set_level` is 0 if there are no prediction sets, and
    `volume_level` if volumes have no intervals. With `per_series`, a case is a whole series that
    a 2D model answered from its slices.
    """

    certified: bool
    alpha: float
    delta: float
    cases: int
    calibration_set: str
    demonstration: bool
    dice_floor: float = 0
    miss_caps: dict[str, float] = field(default_factory=dict, hash=False)
    waived: list[str] = field(default_factory=list, hash=False)
    sensitivity: dict[str, float] = field(default_factory=dict, hash=False)
    prevalence: dict[str, float] = field(default_factory=dict, hash=False)
    set_level: float = 0
    uncertified_findings: list[str] = field(default_factory=list, hash=False)
    superseded: bool = False
    volume_level: float = 0
    per_series: bool = False

    def claim(self, per_finding: bool = False) -> str:
        """The limit on errors, as a clause."""
        wrong = f"have a Dice below {self.dice_floor:g}" if self.dice_floor else "are wrong"
        return (
            f"{_percent(1 - self.delta)} confidence, at most {_percent(self.alpha)} of accepted "
            f"{'series' if self.per_series else 'cases'} {wrong}"
            f"{', for each finding on its own' * per_finding}"
        )

    def terms(self) -> Iterator[str]:
        """Whatever else is certified, waived or assumed, in sentences."""
        capped = defaultdict(list)
        for name, cap in self.miss_caps.items():
            capped[cap].append(name)
        for cap, names in capped.items():
            yield (
                f"Miss cap: at most {_percent(cap)} of the cases of "
                f"{'each of ' * (len(names) > 1)}{', '.join(names)} are accepted and missed."
            )
        if self.waived:
            yield f"No miss cap covers {', '.join(self.waived)}: any share may be missed."
        for name, share in self.sensitivity.items():
            yield (
                f"With {_percent(1 - self.delta)} confidence on its own, the sensitivity for "
                f"{name} is at least {_percent(share)}, over accepted and referred cases."
            )
        if self.volume_level:
            yield (
                f"The interval of each structure holds its true volume in at least "
                f"{_percent(self.volume_level)} of cases, accepted or referred. That is true on "
                "average over calibration sets, and not at the confidence above."
            )
        if stated := [f"{_percent(share)} for {name}" for name, share in self.prevalence.items()]:
            yield f"The error limit assumes a prevalence of {', '.join(stated)}."
        if self.uncertified_findings:
            yield (
                f"Nothing is certified for {', '.join(self.uncertified_findings)}, "
                "so no answer is accepted as a whole."
            )
        if self.superseded:
            yield SUPERSEDED_NOTICE


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"
