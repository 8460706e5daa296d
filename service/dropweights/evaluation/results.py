"""What an evaluation of any task finds. The field names are the keys of its JSON."""

from dataclasses import dataclass

from dropweights.certificate import CertificateSummary
from dropweights.evaluation.bounds import Check
from dropweights.evaluation.comparison import Comparison
from dropweights.evaluation.curves import Curve
from dropweights.evaluation.diagnostics import Diagnostics
from dropweights.evaluation.intervals import Estimate
from dropweights.evaluation.misses import Misses
from dropweights.evaluation.shift import ScannerShift
from dropweights.evaluation.subgroups import Subgroup
from dropweights.prediction import Reason, TaskKind
from dropweights.release.manifest import Certificate


@dataclass(frozen=True)
class Bin:
    """Answers or pixels of like top probability: its mean, and how often that class was true."""

    probability: float
    accuracy: Estimate


@dataclass(frozen=True)
class Mistake:
    """`file` is relative to the data set; `probability` is that of the predicted label."""

    file: str
    truth: str
    predicted: str
    probability: float
    uncertainty: float
    accepted: bool


@dataclass(frozen=True)
class Failure:
    """An image that could not be scored. `file` is relative to the data set."""

    file: str
    error: str


@dataclass(frozen=True)
class Evaluation:
    """NaN means undefined.

    `unknown_labels` counts the images of each true label that the model lacks. `checks` has every
    certified limit. Among them, `bound` is that on whole answers, which a multi-label release does
    not have.
    """

    task: TaskKind
    model: str
    version: int
    release: str
    demonstration: bool
    notes: str
    classes: tuple[str, ...]
    split: str | None
    images: int
    groups: int
    ungrouped: int
    seen: int
    unreadable: list[Failure]
    unknown_labels: dict[str, int]

    accepted: Estimate
    referred_by_reason: dict[Reason, Estimate]
    certificate: Certificate
    certificate_summary: CertificateSummary
    checks: list[Check]
    bound: Check | None
    miss_caps: dict[str, Check]
    misses: dict[str, Misses]

    diagnostics: dict[str, Diagnostics]
    shifts: list[ScannerShift]
    subgroups: list[Subgroup]
    comparison: Comparison | None
    reliability: list[Bin]
    settling: dict[str, Curve]
