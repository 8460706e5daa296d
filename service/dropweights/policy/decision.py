"""From a model's outputs to decisions. Serving, calibration and evaluation share this path."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from dropweights.certificate import CertificateSummary
from dropweights.imaging.header import Header
from dropweights.prediction import Reason
from dropweights.release.manifest import Manifest
from dropweights.tasks.base import Arrays, Assessment
from dropweights.tasks.registry import task_of
from dropweights.uncertainty.measures import Flags, Floats
from dropweights.uncertainty.novelty import Novelty

_ORDER: tuple[Reason, ...] = get_args(Reason)


@dataclass(frozen=True)
class Decisions:
    """`by_question` is [images][questions] of reasons to refer; with none, it is accepted.

    `ranking`, [images, questions], is the score, or infinite where no threshold would accept.
    """

    assessment: Assessment
    novelty: Floats
    failed_rules: list[str | None]
    ranking: Floats
    by_question: list[list[list[Reason]]]

    @property
    def reasons(self) -> list[list[Reason]]:
        """For each image as a whole, which is accepted only if each of its questions is."""
        return [
            each[0] if len(each) == 1 else [it for it in _ORDER if any(it in why for why in each)]
            for each in self.by_question
        ]

    @property
    def accepted(self) -> Flags:
        """Of each image as a whole."""
        return np.array([not any(each) for each in self.by_question], np.bool_)

    @property
    def eligible(self) -> Flags:
        return np.array([rule is None for rule in self.failed_rules], np.bool_)


class Policy:
    """A release's eligibility rules, novelty check and thresholds. `fitting.fit` makes one."""

    def __init__(self, manifest: Manifest, novelty: Novelty) -> None:
        self.manifest, self.novelty, self.task = manifest, novelty, task_of(manifest)
        certificate = manifest.certificate
        self.thresholds = [
            certificate.findings.get(finding or "", certificate).threshold
            for finding in self.task.findings
        ]

    @cached_property
    def summary(self) -> CertificateSummary:
        return self.manifest.summary()

    def decide(self, arrays: Arrays, headers: Sequence[Header | None]) -> Decisions:
        """`arrays` are those of the task's `Inference`, or else `series.series_arrays`."""
        assessment, of_series = self.task.assess(arrays), self.manifest.certificate.per_series
        novelty = arrays["novelty"] if of_series else self.novelty.score(arrays["features"])
        rules: list[str | None] = list(map(self.manifest.eligibility.failed_rule, headers))
        if of_series:
            rules = [it or other for it, other in zip(rules, arrays["failed_rule"], strict=True)]
        finite = np.isfinite(assessment.scores.sum(axis=1) + novelty)
        barred = list(map(_barring, finite.tolist(), rules, novelty.tolist()))
        never = assessment.contested | np.array([bool(it) for it in barred])[:, None]
        rows = zip(barred, assessment.scores.tolist(), assessment.contested.tolist(), strict=True)
        by_question = [
            [bars + why for why in map(_doubting, self.thresholds, scores, contested)]
            for bars, scores, contested in rows
        ]
        ranking = np.where(never, np.inf, assessment.scores)
        return Decisions(assessment, novelty, rules, ranking, by_question)


def _barring(finite: bool, failed_rule: str | None, novelty: float) -> list[Reason]:
    """The reasons that apply to the whole image, whatever its scores."""
    reasons: list[Reason] = [] if finite else ["non_finite"]
    if failed_rule:
        reasons.append("wrong_modality" if failed_rule == "modality" else "ineligible")
    if novelty > 1:
        reasons.append("unfamiliar_image")
    return reasons


def _doubting(threshold: float | None, score: float, contested: bool) -> list[Reason]:
    if threshold is None:
        return ["not_certified"]
    return ["uncertain"] if score > threshold or contested else []
