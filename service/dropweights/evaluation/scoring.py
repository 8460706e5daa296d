"""What a release answers for labelled images, exactly as the service would."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dropweights.calibration.collection import Look, Observed, among, observe
from dropweights.calibration.series_rows import (
    any_slice_among,
    are_series,
    observe_series,
    rolled_up,
)
from dropweights.datasets.examples import Example
from dropweights.policy.decision import Decisions
from dropweights.policy.fitting import judge
from dropweights.policy.series import roll_up_of, series_policy
from dropweights.predictor import Predictor
from dropweights.release.manifest import Manifest
from dropweights.tasks.base import Outcomes, any_wrong
from dropweights.tasks.registry import task_of
from dropweights.uncertainty.measures import Flags, Indices
from dropweights.uncertainty.shift import Rankings


@dataclass(frozen=True)
class Question:
    """One finding, or with None the whole image. `accepted` is [images]."""

    finding: str | None
    outcomes: Outcomes
    accepted: Flags


@dataclass(frozen=True)
class Scored:
    """`outcomes` is by question. `seen` marks the images that helped to make the release."""

    manifest: Manifest
    release: str
    observed: Observed
    decisions: Decisions
    outcomes: list[Outcomes]
    seen: Flags
    rankings: Rankings | None = field(default=None, kw_only=True)

    @property
    def examples(self) -> list[Example]:
        return self.observed.examples

    @property
    def groups(self) -> Indices:
        return self.observed.sample.cases.groups

    @cached_property
    def questions(self) -> list[Question]:
        accepted = np.array([[not why for why in each] for each in self.decisions.by_question])
        return list(map(Question, task_of(self.manifest).findings, self.outcomes, accepted.T))

    @cached_property
    def accepted(self) -> Flags:
        return self.decisions.accepted

    @cached_property
    def wrong(self) -> Flags:
        return any_wrong(self.outcomes)


def score(predictor: Predictor, examples: Sequence[Example], look: Look | None = None) -> Scored:
    policy, known = predictor.policy, predictor.release.seen().all
    if are_series(examples, predictor.manifest):
        policy = series_policy(policy)
        observed = observe_series(predictor.run, policy, examples)
        observed = rolled_up(observed, policy.task, roll_up_of(policy.task))
        seen = any_slice_among(observed, known)
    else:
        observed = observe(predictor.run, predictor.manifest, examples, look)
        seen = among(observed["hashes"], known)
    decisions, outcomes = judge(policy, observed.sample)
    name, rankings = predictor.release.hash, predictor.release.rankings()
    return Scored(policy.manifest, name, observed, decisions, outcomes, seen, rankings=rankings)
