"""Whether a certificate's bounds held on new data."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

from dropweights.evaluation.intervals import Estimate, share
from dropweights.uncertainty.measures import Flags, Indices

Status = Literal["confirmed", "within", "above", "broken", "untested"]

_LEVEL = 0.05


@dataclass(frozen=True)
class Check:
    """`errors` in `cases`, one image per group, against the certified `limit`.

    The rate is `within` or `above` the limit; it is `confirmed` or `broken` when a one-sided exact
    binomial test at 5% rules chance out. `p_value` is the chance of this many errors or more at
    the limit, and `upper` the rate's one-sided 95% bound. `per_image` counts every image.
    """

    status: Status
    limit: float
    cases: int
    errors: int
    per_image: Estimate
    rate: float = np.nan
    upper: float = np.nan
    p_value: float = np.nan


def check_bound(
    limit: float, slipped: Flags, counted: Flags, groups: Indices, cases: Indices
) -> Check:
    """Test the share of `counted` images that `slipped`: they were wrong, yet accepted.

    `cases` indexes one image per group.
    """
    per_image = share(slipped[counted], groups[counted])
    return _judge(limit, slipped[cases][counted[cases]], per_image)


def _judge(limit: float, outcomes: Flags, per_image: Estimate) -> Check:
    cases, errors = len(outcomes), int(outcomes.sum())
    if not cases:
        return Check("untested", limit, 0, 0, per_image)
    p_value = float(stats.binomtest(errors, cases, limit, alternative="greater").pvalue)
    below = stats.binomtest(errors, cases, limit, alternative="less")
    status: Status
    if errors / cases > limit:
        status = "broken" if p_value <= _LEVEL else "above"
    else:
        status = "confirmed" if below.pvalue <= _LEVEL else "within"
    upper = float(below.proportion_ci(1 - _LEVEL).high)
    return Check(status, limit, cases, errors, per_image, errors / cases, upper, p_value)
