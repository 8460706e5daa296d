"""A referral threshold with a certified error rate: Learn-then-Test (Angelopoulos et al. 2021)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrin

from dropweights.uncertainty.measures import Floats

Flags = NDArray[np.bool_]

GRID_STEP = 0.01
LOOSEST_SHARE = 0.99
"""However good the model, the most doubtful cases are referred."""
SURVIVED_ERRORS = 3


@dataclass(frozen=True)
class MissCap:
    """At most the share `cap` of the cases in `members` may be accepted under a wrong label."""

    members: Flags
    cap: float


def cases_needed(rate: float, delta: float, errors: int = 0) -> int:
    """The fewest cases among which `errors` errors still prove a rate below `rate`."""
    # The inverse is found by search, and lands a hair above a whole number that is exact.
    return math.ceil(float(bdtrin(errors, delta, rate)) - 1e-9)


def threshold_grid(tuning_scores: Floats, cases: int, alpha: float, delta: float) -> Floats:
    """Thresholds to test on `cases` other cases, strictest first.

    Testing stops at the first failure, so the grid starts where enough cases should be accepted
    to survive a few errors, with room for the luck of both samples. An infinite score marks a
    case that is referred whatever the threshold.
    """
    finite = tuning_scores[np.isfinite(tuning_scores)]
    if not finite.size:
        return finite
    eligible = cases * finite.size / tuning_scores.size
    needs = [cases_needed(alpha, delta, errors) for errors in range(SURVIVED_ERRORS + 1)]
    needed = max([needs[0], *(need for need in needs if need <= 0.6 * eligible)])
    share = min(needed / eligible, 1.0)
    share += 2 * np.sqrt(share * (1 - share) * (1 / eligible + 1 / finite.size))
    shares = np.append(np.arange(share, LOOSEST_SHARE, GRID_STEP), LOOSEST_SHARE)
    return np.unique(np.quantile(finite, shares))


def certify(
    scores: Floats,
    wrong: Flags,
    grid: Floats,
    alpha: float,
    delta: float,
    miss_caps: Sequence[MissCap] = (),
) -> float | None:
    """The loosest threshold reached before the first that fails, or None if the first fails.

    `scores` and `wrong` are [cases], one per independent case. Each guarantee is tested with
    an exact binomial bound at level `delta`, so pass its share where there are several.
    """
    certified = None
    for threshold in grid:
        accepted = scores <= threshold
        errors = accepted & wrong
        claims = [(errors.sum(), accepted.sum(), alpha)]
        claims += [((errors & c.members).sum(), c.members.sum(), c.cap) for c in miss_caps]
        if any(bdtr(found, trials, rate) > delta for found, trials, rate in claims):
            break
        certified = float(threshold)
    return certified
