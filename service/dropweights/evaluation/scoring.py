"""What a release answers for labelled images, exactly as the service would."""

from collections.abc import Sequence
from dataclasses import dataclass

from dropweights.calibration.collection import Look, Observed, among, observe
from dropweights.datasets.examples import Example
from dropweights.policy.decision import Decisions
from dropweights.policy.fitting import judge
from dropweights.predictor import Predictor
from dropweights.tasks.base import Outcomes, any_wrong
from dropweights.uncertainty.measures import Flags


@dataclass(frozen=True)
class Scored:
    """`outcomes` is by question. `seen` marks the images that helped to make the release."""

    observed: Observed
    decisions: Decisions
    outcomes: list[Outcomes]
    seen: Flags

    @property
    def examples(self) -> list[Example]:
        return self.observed.examples

    @property
    def accepted(self) -> Flags:
        return self.decisions.accepted

    @property
    def wrong(self) -> Flags:
        return any_wrong(self.outcomes)


def score(predictor: Predictor, examples: Sequence[Example], look: Look | None = None) -> Scored:
    observed = observe(predictor.run, predictor.manifest, examples, look)
    seen = among(observed["hashes"], predictor.release.seen().all)
    return Scored(observed, *judge(predictor.policy, observed.sample), seen)
