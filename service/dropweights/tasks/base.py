"""What every task provides. A task is chosen once, from a release's manifest.

A task puts one or more *questions* to an image, and each is accepted or referred on its own: a
multi-label model has one per finding, and the others have one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dropweights.backends.protocol import Outputs
from dropweights.datasets.examples import Example
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Pixels
from dropweights.inputs import ModelInput, stack
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MEASURES, MapName, Reason, Segmentation
from dropweights.release.manifest import Manifest, RollUp, Target
from dropweights.uncertainty.measures import Flags, Floats, Measures

GraphRunner = Callable[[Pixels], Outputs]
Arrays = dict[str, NDArray[Any]]
"""Each array has a row per image."""


@dataclass(frozen=True)
class Inference:
    """What the graph gave for a batch. `arrays` always has `features`, and is small to keep."""

    arrays: Arrays
    segmentations: Sequence[Segmentation] = ()


@dataclass(frozen=True)
class Assessment:
    """What the model makes of a batch, before any check or threshold.

    `labels`, `scores` and `contested` are [images, questions]. A threshold applies to the scores.
    A label is contested where a screening threshold overruled the most probable one. `samples`
    is [images, members, passes, classes]. `volumes` is [images, foreground classes, 3]: each
    structure's millilitres, and the ends of its interval or NaN.
    """

    measures: Measures
    labels: NDArray[np.int64]
    scores: Floats
    contested: Flags
    samples: Floats | None = None
    volumes: Floats | None = None


@dataclass(frozen=True)
class Outcomes:
    """How the answers to one question compare with the truth. Each array is [images].

    Only the images whose truth is `known` count. The dictionaries are by class: whether it is
    truly `present`, whether the answer `gives` it, and its probability where it can be screened
    for. A class is missed where it is present and not given, and `covered` where its interval
    holds its true volume.
    """

    known: Flags
    wrong: Flags
    present: dict[str, Flags]
    gives: dict[str, Flags]
    probabilities: dict[str, Floats] = field(default_factory=dict)
    covered: dict[str, Flags] = field(default_factory=dict)


class Task(ABC):
    """The defaults suit a model that reads a whole image in one run."""

    batched: ClassVar[bool] = True
    """Whether several images share a run. Otherwise one image takes many, and much memory."""
    has_sets: ClassVar[bool] = False

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    @property
    def findings(self) -> Sequence[str | None]:
        """Each question's finding, or None for a question about the whole image."""
        return [None]

    def check_request(self, maps: Collection[str], samples: bool) -> None:
        """Refuse what a model of this task cannot return."""
        if maps:
            raise InputError(
                f"{self.manifest.name} classifies, so it has no maps; leave out maps or --output"
            )

    @classmethod
    def check_target(cls, target: Target, classes: Sequence[str]) -> None:
        """Refuse a calibration target that does not suit the task or its classes."""
        for name in (*target.miss_caps, *target.costs, *target.sensitivity, *target.prevalence):
            if name not in classes:
                raise InputError(
                    f"there is no class {name!r}; the classes are {', '.join(classes)}"
                )

    def infer(
        self,
        run: GraphRunner,
        inputs: Sequence[ModelInput],
        maps: Collection[MapName] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> Inference:
        outputs = run(stack(inputs))
        return Inference({"features": outputs.features, "logits": outputs.logits})

    @abstractmethod
    def assess(self, arrays: Arrays) -> Assessment:
        """Apply the manifest's temperature, costs, operating points and ranking measure."""

    @abstractmethod
    def describe(
        self, assessment: Assessment, reasons: Sequence[Sequence[list[Reason]]]
    ) -> Iterator[dict[str, Any]]:
        """For each image, the fields of its `Prediction` that depend on the task.

        `reasons` is [images][questions].
        """

    @abstractmethod
    def labelled(self, examples: Sequence[Example]) -> dict[str, Flags]:
        """Which examples hold each class, as far as labels tell. It refuses an unknown label."""

    @abstractmethod
    def truth(
        self, examples: Sequence[Example], inputs: Sequence[ModelInput], inference: Inference
    ) -> Arrays:
        """What `outcomes` needs to know of a batch's labels or true masks."""

    @abstractmethod
    def outcomes(self, arrays: Arrays, assessment: Assessment) -> list[Outcomes]:
        """One per question. `arrays` holds those of `infer` and of `truth`."""

    def check_answer_size(self, pixels: int, maps: Collection[str], limits: Limits) -> None:  # noqa: B027
        """Refuse a source of so many pixels, if its answer would be too large."""

    def roll_ups(self) -> list[RollUp]:
        """The ways in which slices could give a series' answer, the most sensitive first."""
        return []

    def roll_up(self, logits: Floats, rule: RollUp) -> Floats:
        """From the slices' logits to the series', for a task that has `roll_ups`."""
        raise NotImplementedError

    def temperature(self, arrays: Arrays) -> float:
        """The temperature that suits these cases best."""
        return self.manifest.temperature

    def volume_factors(self, arrays: Arrays) -> dict[str, float]:
        """By class, what makes a spread into a volume's interval, from independent cases."""
        return {}


def any_wrong(outcomes: Sequence[Outcomes]) -> Flags:
    """Which images have a wrong answer to any question."""
    return np.asarray(np.any([each.wrong for each in outcomes], axis=0))


def measure_rows(measures: Measures) -> list[Any]:
    """Nested lists whose innermost holds the fields of one `Uncertainty`."""
    rows: list[Any] = np.stack([getattr(measures, name) for name in MEASURES], axis=-1).tolist()
    return rows
