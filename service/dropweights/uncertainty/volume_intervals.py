"""Intervals for a structure's volume, by split conformal prediction.

An interval is the mask's volume ± factor × spread. The spread between passes tells harder scans
from easier ones, but has no scale of its own, so the factor is measured on calibration cases.
"""

import math

import numpy as np

from dropweights.uncertainty.measures import Floats


def conformal_factor(found: Floats, true: Floats, spreads: Floats, level: float) -> float | None:
    """The least factor whose interval holds a new case's volume with a chance of `level` or more.

    Each array is [cases], and the chance is on average over calibration sets. The result is None
    if the cases are too few.
    """
    ratios = np.sort(np.abs(found - true) / spreads)  # NaN sorts last, as the worst of errors.
    rank = math.ceil((len(ratios) + 1) * level - 1e-9)
    return float(ratios[rank - 1]) if rank <= np.isfinite(ratios).sum() else None


def intervals(found: Floats, spreads: Floats, factors: Floats) -> Floats:
    """[..., classes] to [..., classes, 3]: each volume, and the two ends of its interval."""
    reach = factors * spreads
    return np.stack([found, np.maximum(found - reach, 0), found + reach], axis=-1)
