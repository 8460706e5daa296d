"""Thresholds with certified risks: Learn-then-Test (Angelopoulos et al. 2021)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr, bdtrin

from dropweights.uncertainty.measures import Flags, Floats, Indices

GRID_STEP = 0.01
SURVIVED_ERRORS = 3


@dataclass(frozen=True)
class Risk:
    """At most the share `limit` of a population may be accepted with a loss.

    `loss` is [images], and `cases` indexes independent ones. The population of a `selective`
    risk is the accepted cases, and that of a `miss` is all of them.
    """

    kind: Literal["selective", "miss"]
    of: str | None
    limit: float
    loss: Flags
    cases: Indices

    def count(self, accepted: Flags) -> tuple[int, int]:
        """The errors, and the size of the population."""
        passed = accepted[self.cases]
        trials = int(passed.sum()) if self.kind == "selective" else len(self.cases)
        return int((passed & self.loss[self.cases]).sum()), trials

    def holds(self, accepted: Flags, delta: float) -> bool:
        """By an exact binomial test at level `delta`."""
        return bool(bdtr(*self.count(accepted), self.limit) <= delta)


def cases_needed(rate: float, delta: float, errors: int = 0) -> int:
    """The fewest cases among which `errors` errors still prove a rate below `rate`."""
    # The inverse is found by search, and lands a hair above a whole number that is exact.
    return math.ceil(float(bdtrin(errors, delta, rate)) - 1e-9)


def threshold_grid(
    tuning_scores: Floats, cases: int, alpha: float, delta: float, max_coverage: float = 0.99
) -> Floats:
    """Thresholds to test on `cases` other cases, strictest first.

    Testing stops at the first failure, so the grid starts where enough cases should be accepted
    to survive a few errors, with room for the luck of both samples. An infinite score marks a
    case that is referred whatever the threshold.
    """
    finite = tuning_scores[np.isfinite(tuning_scores)]
    if not finite.size or not cases:
        return finite[:0]
    eligible = cases * finite.size / tuning_scores.size
    needs = [cases_needed(alpha, delta, errors) for errors in range(SURVIVED_ERRORS + 1)]
    needed = max([needs[0], *(need for need in needs if need <= 0.6 * eligible)])
    share = min(needed / eligible, 1.0)
    share += 2 * np.sqrt(share * (1 - share) * (1 / eligible + 1 / finite.size))
    shares = np.append(np.arange(share, max_coverage, GRID_STEP), max_coverage)
    return np.unique(np.quantile(finite, shares))


def certify(scores: Floats, grid: Floats, risks: Sequence[Risk], delta: float) -> float | None:
    """The loosest threshold reached before the first that fails, or None if the first fails.

    A threshold must keep every risk, which is an intersection–union test, so each risk is tested
    at the whole of `delta`.
    """
    certified = None
    for threshold in grid:
        if not all(risk.holds(scores <= threshold, delta) for risk in risks):
            break
        certified = float(threshold)
    return certified


def sensitivity_threshold(positives: Floats, sensitivity: float, delta: float) -> float | None:
    """The highest probability that this share of new positive cases reaches, at level `delta`.

    `positives` is [cases]. The result is an order statistic of them, or None if they are too few.
    """
    ranked = np.sort(np.nan_to_num(positives))
    ranks = np.count_nonzero(bdtr(np.arange(len(ranked)), len(ranked), 1 - sensitivity) <= delta)
    return float(ranked[ranks - 1]) if ranks else None


def set_threshold(members: Floats, level: float) -> float:
    """The probability that a new case of the class reaches with a chance of at least `level`.

    `members` is [cases], of their own class's probability (split conformal prediction, as in
    Sadinle et al. 2019). With too few it is 0, and the class is in every set.
    """
    rank = math.floor((len(members) + 1) * (1 - level) + 1e-9)
    return float(np.sort(np.nan_to_num(members))[rank - 1]) if rank else 0.0
