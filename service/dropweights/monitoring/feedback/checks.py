"""Counting each limit's cases, one for each patient, and bounding its rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import fisher_exact

from dropweights.evaluation.bounds import Status
from dropweights.monitoring.feedback.losses import Risk
from dropweights.monitoring.feedback.results import Check
from dropweights.uncertainty.confidence_sequence import lower_bound, upper_bound
from dropweights.uncertainty.measures import Flags, Indices

WHOLE_SHARE = 0.75
"""Of δ, for the whole period. The months share the rest."""
_SKEW_LEVEL = 0.001


@dataclass(frozen=True)
class Counted:
    """A risk's cases, as indices of answers, and the share of δ that its bounds may spend."""

    risk: Risk
    cases: Indices
    loss: Flags
    share: float


def shares_of(risks: Sequence[Risk]) -> list[float]:
    """They add up to 1. The error limits take half, however many limits on classes there are."""
    selective = sum(it.kind == "selective" for it in risks)
    others = len(risks) - selective
    halves = bool(selective) + bool(others)
    return [1 / halves / (selective if it.kind == "selective" else others) for it in risks]


def month_shares(months: int) -> ArrayLike:
    """A month's share never changes as more follow, and all of them add up to what is left."""
    number = np.arange(1, months + 1)
    return np.asarray((1 - WHOLE_SHARE) / (number * (number + 1)))


def check(
    counted: Counted, part: Indices, parts: int, shares: ArrayLike, delta: float, skew: float
) -> list[Check]:
    """For each part of the answers. `part` is [answers], and `shares` of δ are [parts].

    Calling a limit broken is one of many chances to be wrong, so it has only its share of δ. All
    limits must hold for the certificate to, so each upper bound has the whole of it.
    """
    risk, where = counted.risk, part[counted.cases]
    cases = np.bincount(where, minlength=parts)
    errors = np.bincount(where[counted.loss], minlength=parts)
    low = lower_bound(errors, cases, np.multiply(shares, delta * counted.share))
    high = upper_bound(errors, cases, delta)
    if risk.kind != "selective":
        # A class's cases are both accepted and referred, so uneven labelling tilts its rate.
        inverse = 1 / skew if skew else math.inf
        either = risk.kind == "sensitivity"
        low = low / max(1, skew, inverse if either else 0)
        high = np.minimum(1, high * max(1, inverse, skew if either else 0))
    rows = zip(errors.tolist(), cases.tolist(), low.tolist(), high.tolist(), strict=True)
    return [_concluded(risk, *row) for row in rows]


def label_skew(accepted: Flags, labelled: Flags) -> float:
    """The share labelled among accepted answers over that among referred ones, if beyond chance."""
    table = np.bincount(2 * accepted + labelled, minlength=4).reshape(2, 2)
    if not table.sum(axis=1).all() or fisher_exact(table).pvalue > _SKEW_LEVEL:
        return 1.0
    of_referred, of_accepted = (table[:, 1] / table.sum(axis=1)).tolist()
    return float(of_accepted / of_referred) if of_referred else math.inf


def _concluded(risk: Risk, errors: int, cases: int, low: float, high: float) -> Check:
    rate = errors / cases if cases else math.nan
    status: Status = "above" if rate > risk.limit else "within"
    if not cases:
        status = "untested"
    elif low > risk.limit:
        status = "broken"
    elif high <= risk.limit:
        status = "confirmed"
    return Check(risk.kind, risk.of, risk.limit, errors, cases, rate, low, high, status)
