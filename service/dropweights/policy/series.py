"""A 2D classifier's policy for whole series, in which a series takes the place of an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dropweights.imaging.header import Header
from dropweights.imaging.series.stack import Series
from dropweights.policy.decision import Policy
from dropweights.release.manifest import Manifest, RollUp
from dropweights.tasks.base import Arrays, Task
from dropweights.uncertainty.measures import Floats


@dataclass(frozen=True)
class SliceScores:
    """Of the slices that are not blank: [slices, members, passes, classes] and [slices]."""

    logits: Floats
    novelty: Floats
    missing_slices: bool


def series_policy(policy: Policy) -> Policy:
    return Policy(policy.manifest.for_series(), policy.novelty)


def roll_up_of(task: Task) -> RollUp:
    """The release's own, or until it has been calibrated on series, the most sensitive one."""
    series = task.manifest.series
    return series.roll_up if series else task.roll_ups()[0]


def series_arrays(task: Task, rule: RollUp, series: Sequence[SliceScores]) -> Arrays:
    """What `Policy.decide` needs, with a row per series."""
    return {
        "logits": np.array([task.roll_up(it.logits, rule) for it in series]),
        "novelty": np.array([_novelty(it, rule.novelty_limit) for it in series]),
        "failed_rule": np.array([_failed_rule(it, rule) for it in series], object),
    }


def deciding_header(series: Series, manifest: Manifest) -> Header | None:
    """That of the first ineligible slice, since one is enough to make the series ineligible."""
    failing = (it.header for it in series.slices if manifest.eligibility.failed_rule(it.header))
    return next(failing, series.header)


def _failed_rule(scores: SliceScores, rule: RollUp) -> str | None:
    if scores.missing_slices:
        return "missing_slices"
    return "too_few_slices" if len(scores.novelty) < rule.fewest_slices else None


def _novelty(scores: SliceScores, limit: float) -> float:
    """Above 1 if most slices are unfamiliar or any is past the limit. NaN if any score is."""
    if not (np.isfinite(scores.logits).all() and np.isfinite(scores.novelty).all()):
        return np.nan
    return float(max(np.median(scores.novelty), scores.novelty.max() / limit))
