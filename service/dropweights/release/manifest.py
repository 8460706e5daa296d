"""`manifest.json`: everything about a release that is not a graph or an array."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from dropweights.certificate import CertificateSummary
from dropweights.imaging.eligibility import Eligibility
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.release.superseded import SUPERSEDED
from dropweights.uncertainty.measures import MeasureName

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
DEFAULT_MISS_CAP = 0.25


def _check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError("use up to 64 letters, digits and _ . - and start with a letter or digit")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
Share = Annotated[float, Field(gt=0, lt=1)]
Precision = Literal["fp32", "fp16", "int8"]
Granularity = Literal["weight", "input"]


class Record(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class MaskedLayer(Record):
    """One `mask_*` input of `model.onnx`, which is boolean and [passes, *shape]."""

    name: str
    shape: tuple[int, ...]
    rate: float = Field(ge=0, lt=1)
    granularity: Granularity


class ClassificationSpec(Record):
    """One class per image, from a softmax."""

    kind: Literal["classification"] = "classification"


class MultiLabelSpec(Record):
    """Each class is a finding with a sigmoid of its own."""

    kind: Literal["multi-label"] = "multi-label"


class Segmenting(Record):
    """Tiles overlap by at least `overlap` pixels. A mask below `dice_floor` counts as wrong."""

    overlap: int = Field(default=48, ge=0)
    dice_floor: Share = 0.8


class SegmentationSpec(Segmenting):
    """`dice` says whether the floor applies to each foreground class, or to all of them pooled."""

    kind: Literal["segmentation"] = "segmentation"
    dice: Literal["per-class", "pooled"] = "per-class"


TaskSpec = Annotated[
    ClassificationSpec | MultiLabelSpec | SegmentationSpec, Field(discriminator="kind")
]


class Code(Record):
    """A class as a DICOM coded concept, such as 393564001 in the scheme SCT."""

    value: str = Field(min_length=1, max_length=64)
    scheme: str = Field(min_length=1, max_length=16)
    meaning: str = Field(min_length=1, max_length=64)


def _none_waives(cap: object) -> object:
    return None if isinstance(cap, str) and cap.strip().lower() == "none" else cap


class Target(Record):
    """What a calibration is asked to certify, and how it ranks and labels cases.

    `miss_caps` limits the share of a class's cases that are accepted and missed. A class that it
    does not name gets `DEFAULT_MISS_CAP`, and None waives the cap. `costs` weighs each class when
    the label is chosen. `sensitivity` asks for a screening operating point, and `prevalence`
    gives a class's share of the population where the data was enriched. The threshold never
    accepts more than `max_coverage` of the tuning cases.
    """

    alpha: Share = 0.05
    delta: Share = 0.05
    measure: MeasureName = "entropy"
    miss_caps: dict[str, Annotated[Share | None, BeforeValidator(_none_waives)]] = {}
    costs: dict[str, Annotated[float, Field(gt=0)]] = {}
    sensitivity: dict[str, Share] = {}
    prevalence: dict[str, Share] = {}
    set_level: Share = 0.9
    max_coverage: Share = 0.99

    def miss_cap(self, name: str) -> float | None:
        return self.miss_caps.get(name, DEFAULT_MISS_CAP)


class CertifiedRisk(Record):
    """A limit that calibration proved, with the `errors` that it saw in so many `cases`.

    `selective` is the share of accepted cases that are wrong, overall or for the finding `of`.
    `miss` is the share of the class `of` that is accepted and missed. Format 1 kept no counts of
    misses.
    """

    kind: Literal["selective", "miss"]
    of: str | None = None
    limit: Share
    cases: int | None = None
    errors: int | None = None


class OperatingPoint(Record):
    """An image is given a screened class's label from the probability `threshold` up.

    The other figures are what that did on the calibration cases, referred or not. The predictive
    values are for `prevalence`, and None where no case got that label.
    """

    threshold: float
    positives: int
    negatives: int
    sensitivity: float
    specificity: float
    specificity_interval: tuple[float, float]
    prevalence: float
    ppv: float | None
    npv: float | None


class Acceptance(Record):
    """A score of at most `threshold` is accepted. Without one, `shortfall` says why none is.

    Of the independent `cases`, so many were `accepted`, and `errors` of those were wrong.
    """

    threshold: float | None = None
    shortfall: str | None = None
    cases: int = 0
    accepted: int = 0
    errors: int = 0


class Certificate(Acceptance):
    """What calibration found. The `image` figures count every eligible image of the cases' groups.

    A multi-label release has no threshold of its own, but one for each of its `findings`. A class
    is in the prediction set from its probability in `set_thresholds` up. With `per_series`, a
    series takes the place of an image throughout. A structure's volume interval reaches its
    `volume_factors` times its spread to either side.
    """

    target: Target = Target()
    calibration_set: str = ""
    per_series: bool = False
    grouped: bool = False
    seed: int = 0
    images: int = 0
    images_accepted: int = 0
    image_errors: int = 0
    risks: tuple[CertifiedRisk, ...] = ()
    findings: dict[str, Acceptance] = {}
    operating_points: dict[str, OperatingPoint] = {}
    set_thresholds: dict[str, float] = {}
    volume_factors: dict[str, float] = {}

    @property
    def certified(self) -> bool:
        """Whether anything at all can be accepted."""
        return any(it.threshold is not None for it in (self, *self.findings.values()))

    @property
    def miss_caps(self) -> dict[str, float]:
        return dict(sorted((str(it.of), it.limit) for it in self.risks if it.kind == "miss"))


class RollUp(Record):
    """How a 2D classifier's slices give one answer for their series.

    It averages so many `slices`: those least likely to be of the `normal` class, or most likely to
    show a finding. A single-label model without a normal class averages all of them. The series is
    unfamiliar if most of its slices are, or if any slice's novelty is above `novelty_limit`.
    It is ineligible with fewer than `fewest_slices` that are not blank.
    """

    normal: str | None = None
    slices: int = Field(default=1, ge=1)
    fewest_slices: int = Field(default=1, ge=1)
    novelty_limit: float = Field(default=1.0, ge=1)


class SeriesCalibration(Record):
    """What calibration on labelled series found. It does not depend on that of the slices."""

    roll_up: RollUp = RollUp()
    temperature: float = Field(default=1.0, gt=0)
    certificate: Certificate


class HeldOut(Record):
    """Counts of images in a split that nothing was fitted on, or in one `site` of that split."""

    split: str
    site: str | None = None
    images: int
    correct: int
    accepted: int
    accepted_wrong: int
    unfamiliar: int


class Manifest(Record):
    """`tolerance` is how far a backend's logits may stray, as a share of the largest one.

    `weights` is the SHA-256 of the graph as it was exported, and outlasts recalibration.
    """

    format_version: Literal[2] = 2
    name: Name
    version: int = Field(ge=1)
    task: TaskSpec = ClassificationSpec()
    notes: str = ""
    demonstration: bool = False
    classes: tuple[str, ...] = Field(min_length=1)
    class_codes: dict[str, Code] = {}
    eligibility: Eligibility = Eligibility()
    preprocessing: Preprocessing
    members: int = Field(ge=1)
    passes: int = Field(ge=2)
    masked_layers: tuple[MaskedLayer, ...]
    mask_seed: int = Field(ge=0)
    precision: Precision = "fp32"
    tolerance: float = Field(gt=0)
    weights: str = ""
    fingerprint: int = 0
    temperature: float = Field(default=1.0, gt=0)
    certificate: Certificate = Certificate()
    series: SeriesCalibration | None = None
    held_out: tuple[HeldOut, ...] = ()

    @property
    def reads_volumes(self) -> bool:
        return self.preprocessing.axes == 3

    @property
    def modalities(self) -> tuple[str, ...]:
        return self.eligibility.modalities

    @property
    def capped_classes(self) -> tuple[str, ...]:
        """The classes that can be missed, which a segmentation's background cannot."""
        return self.classes[isinstance(self.task, SegmentationSpec) :]

    def for_series(self) -> Self:
        """A 2D model's manifest, with the temperature and certificate of whole series."""
        series = self.series or SeriesCalibration(
            certificate=Certificate(
                target=self.certificate.target,
                per_series=True,
                shortfall="the model has not been calibrated on labelled series",
            )
        )
        own = {"temperature": series.temperature, "certificate": series.certificate, "held_out": ()}
        return self.model_copy(update=own)

    def summary(self) -> CertificateSummary:
        """The part of the certificate that every answer states."""
        certificate, target = self.certificate, self.certificate.target
        uncertified = [name for name, it in certificate.findings.items() if it.threshold is None]
        covered = {*certificate.miss_caps, *uncertified}
        return CertificateSummary(
            certified=certificate.certified,
            alpha=target.alpha,
            delta=target.delta,
            cases=certificate.cases,
            calibration_set=certificate.calibration_set,
            demonstration=self.demonstration,
            dice_floor=self.task.dice_floor if isinstance(self.task, SegmentationSpec) else 0,
            miss_caps=certificate.miss_caps,
            waived=[
                it for it in self.capped_classes if certificate.certified and it not in covered
            ],
            sensitivity={
                name: target.sensitivity[name] for name in sorted(certificate.operating_points)
            },
            prevalence=dict(sorted(target.prevalence.items())),
            set_level=target.set_level if certificate.set_thresholds else 0,
            volume_level=target.set_level if certificate.volume_factors else 0,
            uncertified_findings=uncertified,
            per_series=certificate.per_series,
            superseded=self.weights in SUPERSEDED,
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        task, rule = self.task, self.preprocessing
        if len(self.classes) < 2 and not isinstance(task, MultiLabelSpec):
            raise ValueError(f"{task.kind} needs at least 2 classes")
        if isinstance(task, SegmentationSpec) != rule.tiled:
            raise ValueError(f"the input rule {rule.rule} does not suit {task.kind}")
        if isinstance(task, SegmentationSpec) and 2 * task.overlap > min(rule.shape[1:]):
            raise ValueError("overlap must be at most half of size")
        if isinstance(task, SegmentationSpec) and len(self.classes) > 256:
            raise ValueError("a segmentation has at most 256 classes")
        if self.series and self.series.roll_up.normal not in (None, *self.classes):
            raise ValueError("the normal class of the series' roll-up is not a class")
        if unknown := self.class_codes.keys() - set(self.classes):
            raise ValueError(f"there is a code for {min(unknown)!r}, which is not a class")
        return self
