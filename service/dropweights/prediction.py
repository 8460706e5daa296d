"""The answer about one image or series, as every interface returns it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

from dropweights.certificate import CertificateSummary

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

TaskKind = Literal["classification", "multi-label", "segmentation"]

MapName = Literal["probability", "aleatoric", "epistemic", "mutual_information_jackknife"]

Decision = Literal["accept", "refer"]

Reason = Literal[
    "non_finite",
    "wrong_modality",
    "ineligible",
    "unfamiliar_image",
    "not_certified",
    "uncertain",
    "population_shift",
]
"""In the order in which an answer lists them."""

NO_FINDING = "No Finding"
"""The label of a multi-label answer or example in which no finding is present."""


@dataclass(frozen=True, slots=True)
class Uncertainty:
    """Entropies and mutual information are in nats; docs/method.md has the formulas."""

    entropy: float
    expected_entropy: float
    mutual_information: float
    mutual_information_jackknife: float
    aleatoric: float
    epistemic: float


MEASURES = tuple(it.name for it in fields(Uncertainty))


@dataclass(frozen=True, slots=True)
class Finding:
    """One finding of a multi-label answer, which is decided on its own."""

    probability: float
    present: bool
    uncertainty: Uncertainty
    decision: Decision
    reasons: list[Reason]


@dataclass(frozen=True, slots=True, eq=False)
class Segmentation:
    """On the source's grid: class indices, [height, width], and the maps that were asked for.

    The `probability` map has a leading class axis. `score` is 1 − the Dice that the ensemble
    expects its mask to have.

    A series' mask has three axes. Its `affine`, [4, 4], leads from an index in that order to
    DICOM's patient axes (LPS) in millimetres, and is None if the slices form no regular grid.
    """

    mask: "NDArray[np.uint8]"
    maps: "dict[MapName, NDArray[np.float32]]"
    score: float
    affine: "NDArray[np.float64] | None" = None


@dataclass(frozen=True, slots=True)
class Volume:
    """A structure's volume in millilitres. It has an interval only if one was calibrated."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, slots=True)
class Prediction:
    """`accept` never means that nobody needs to read the image.

    `release` is the SHA-256 of the release's checksum list, and `score` is what its threshold
    applies to. `standard_deviation` is the spread of each class's probability between passes, and
    `standard_error` the Monte Carlo error of its mean. `novelty` is above 1 for an unfamiliar
    image. `failed_rule` is the eligibility rule that the scan failed, if any. `samples`, when
    asked for, is [members][passes][classes]. A server gives each answer an `answer_id`, which
    names its line in the audit log and plays no part in comparing answers.

    With `findings`, `label` joins those that are present, and `uncertainty` and `score` are the
    largest among them all. With a `segmentation`, the figures are means over the pixels, and
    `label` is the foreground class that covers most.

    `series` is the UID or file of a series that was answered as a whole. A 2D model also gives the
    answers for its `slices`, in spatial order; their masks are in the series' `segmentation`.
    """

    model: str
    version: int
    label: str
    probabilities: dict[str, float]
    uncertainty: Uncertainty
    decision: Decision
    reasons: list[Reason]
    novelty: float
    standard_deviation: dict[str, float]
    standard_error: dict[str, float]
    certificate: CertificateSummary
    task: str = "classification"
    release: str = ""
    score: float = 0
    failed_rule: str | None = None
    prediction_set: list[str] | None = None
    request_id: str = ""
    samples: list[list[list[float]]] | None = None
    findings: dict[str, Finding] | None = None
    segmentation: Segmentation | None = None
    series: str | None = None
    slices: "list[Prediction] | None" = None
    volumes_ml: dict[str, Volume] | None = None
    answer_id: str = field(default="", compare=False)

    def referred(self, reasons: Iterable[Reason]) -> Self:
        """This answer, its findings and its slices, each referred for these reasons as well."""
        more = set(reasons)
        return replace(
            _referred(self, more),
            findings=self.findings and {k: _referred(it, more) for k, it in self.findings.items()},
            slices=self.slices and [each.referred(more) for each in self.slices],
        )

    def json_form(self) -> dict[str, Any]:
        """What `pydantic_core.to_json` needs for the one JSON form. A mask is only described."""
        form = {key: getattr(self, key) for key in _ALWAYS}
        form |= {key: value for key in _IF_SET if (value := getattr(self, key))}
        if self.segmentation:
            mask = self.segmentation.mask
            form |= zip(("depth", "height", "width")[-mask.ndim :], mask.shape, strict=True)
            form["areas"] = {
                name: int((mask == index).sum()) for index, name in enumerate(self.probabilities)
            }
        if self.series is not None:
            form["series"] = self.series
        if self.slices:
            form["slices"] = [each.json_form() for each in self.slices]
        return form


Decided = TypeVar("Decided", bound=Finding | Prediction)


def _referred(answer: Decided, more: set[Reason]) -> Decided:
    reasons = [why for why in get_args(Reason) if why in more or why in answer.reasons]
    return replace(answer, decision="refer", reasons=reasons)


_IF_SET = ("answer_id", "request_id", "samples", "findings", "volumes_ml")
_APART = ("segmentation", "series", "slices")
_ALWAYS = [it.name for it in fields(Prediction) if it.name not in (*_IF_SET, *_APART)]
