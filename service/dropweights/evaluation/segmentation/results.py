"""What the evaluation of a segmentation found. The field names are the keys of its JSON."""

from dataclasses import dataclass

from dropweights.evaluation.curves import Curve
from dropweights.evaluation.intervals import Estimate
from dropweights.evaluation.results import Evaluation
from dropweights.uncertainty.measures import MeasureName


@dataclass(frozen=True)
class Case:
    """One segmented image. `file` is relative to the data set.

    `dice` pools the foreground classes, and `judged_dice` is what the release's floor applies to.
    """

    file: str
    iou: float
    dice: float
    judged_dice: float
    mean_precision: float
    score: float
    accepted: bool


@dataclass(frozen=True)
class ClassOverlap:
    """`images` and `pixels` count where the class truly is.

    `image_dice` is a mean over those images. The other figures pool all pixels.
    """

    images: int
    pixels: int
    dice: float
    iou: float
    recall: float
    precision: float
    image_dice: float
    image_dice_interval: tuple[float, float]


@dataclass(frozen=True)
class Structure:
    """One class of a 3D segmentation. Figures are means over scans, and NaN where there is none.

    HD95 counts the scans where both masks hold the class; in `unmatched` scans only one does.
    `surface_dice` is by its tolerance in millimetres, with its 95% interval. `volume_error` and
    the intervals' `half_width` are shares of the true volume. `covered` is the share of scans whose
    interval holds the true volume, and None if the release has no interval.
    """

    hd95_mm: float
    worst_hd95_mm: float
    unmatched: int
    surface_dice: dict[int, tuple[float, float, float]]
    true_ml: float
    bias_ml: float
    volume_error: float
    covered: Estimate | None
    half_width: float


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
    structures: dict[str, Structure]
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
