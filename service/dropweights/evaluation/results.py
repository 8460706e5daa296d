"""What an evaluation found. The field names are the keys of its JSON."""

from dataclasses import dataclass

from dropweights.evaluation.bounds import Check
from dropweights.evaluation.curves import Curve
from dropweights.evaluation.intervals import Estimate
from dropweights.prediction import Reason, TaskKind
from dropweights.release.manifest import Certificate
from dropweights.uncertainty.measures import MeasureName


@dataclass(frozen=True)
class ClassResult:
    """Shares of one class's images: labelled right, referred, and accepted under another label.

    `missed_as` counts the missed images by the label that they were given.
    """

    recall: Estimate
    referred: Estimate
    missed: Estimate
    missed_as: dict[str, int]
    predicted_as: list[Estimate]


@dataclass(frozen=True)
class Ranking:
    """How well one measure puts wrong answers last."""

    auroc: float
    aurc: float
    spearman: float
    spearman_shuffled: float


@dataclass(frozen=True)
class Bin:
    """Images or pixels of like top probability: its mean, and how often that class was true."""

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
    """What an evaluation of either task finds. NaN means undefined."""

    task: TaskKind
    model: str
    version: int
    demonstration: bool
    notes: str
    classes: tuple[str, ...]
    split: str | None
    images: int
    groups: int
    ungrouped: int
    seen: int
    unreadable: list[Failure]

    accepted: Estimate
    referred_by_reason: dict[Reason, Estimate]
    certificate: Certificate
    bound: Check

    reliability: list[Bin]
    settling: dict[str, Curve]


@dataclass(frozen=True)
class Results(Evaluation):
    """Of a classifier. Uncertainties are `measure` on a scale of 0 to 1, but for `settling`."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    nlpd: float
    pll: float
    rmse: float
    crps: float
    brier: float
    ece: float
    aurc: float
    auroc: float

    accepted_accuracy: Estimate
    referred_accuracy: Estimate
    with_reader: dict[str, float]
    miss_caps: dict[str, Check]

    per_class: dict[str, ClassResult]
    confusion_matrix: list[list[int]]
    confident_errors: list[Mistake]

    measure: MeasureName
    threshold: float | None
    measures: dict[MeasureName, Ranking]
    over_thresholds: Curve
    over_referral: Curve
    densities: Curve
    scatter: Curve


@dataclass(frozen=True)
class Case:
    """One segmented image. `file` is relative to the data set."""

    file: str
    iou: float
    dice: float
    mean_precision: float
    score: float
    accepted: bool


@dataclass(frozen=True)
class ClassOverlap:
    """Over all pixels pooled. `images` and `pixels` count where the class truly is."""

    images: int
    pixels: int
    iou: float
    recall: float
    precision: float


@dataclass(frozen=True)
class Joint:
    """Pixels by two quantities: `counts` is [x][y], in equal bins from 0 to `x_top` and `y_top`."""

    x_top: float
    y_top: float
    counts: list[list[int]]


@dataclass(frozen=True)
class MaskResults(Evaluation):
    """Of a segmentation. `intervals` has the 95% interval of each figure above it."""

    iou: float
    dice: float
    mean_precision: float
    pixel_accuracy: float
    image_pixel_accuracy: float
    accepted_dice: float
    referred_dice: float
    intervals: dict[str, tuple[float, float]]

    dice_floor: float
    poor: Estimate
    instance_labelled: int
    over_iou_thresholds: Curve
    per_class: dict[str, ClassOverlap]
    best: list[Case]
    worst: list[Case]

    pixels: int
    nlpd: float
    brier: float
    ece: float
    auroc: float
    pixel_auroc: dict[MeasureName, float]
    score_auroc: float
    score_spearman: float

    densities: dict[MeasureName, Curve]
    over_pixel_referral: dict[MeasureName, Curve]
    against_probability: dict[MeasureName, Joint]
    by_passes: dict[int, Joint]
    scatter: Curve
