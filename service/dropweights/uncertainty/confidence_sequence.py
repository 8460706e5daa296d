"""Bounds on a rate that stay valid however often they are read as cases come in.

They invert a mixture of betting martingales (Robbins' method of mixtures, as in Howard et al. 2021
and Waudby-Smith and Ramdas 2024). This one depends only on the counts, so the order in which labels
arrive, or are listed, changes nothing.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from dropweights.uncertainty.measures import Floats

_TILTS = 3.2 / 1.8 ** np.arange(8)
"""Each bet is that the true log odds are higher by this much."""
_HALVINGS = 30


def lower_bound(errors: ArrayLike, cases: ArrayLike, level: ArrayLike) -> Floats:
    """With a chance of 1 − `level`, it is never above the true rate. The arguments broadcast."""
    wrong, total, chance = np.broadcast_arrays(errors, cases, level)
    needed = math.log(len(_TILTS)) - np.log(chance)
    bound = np.zeros(wrong.shape)
    for step in 0.5 ** np.arange(1, _HALVINGS + 1):
        rate = (bound + step)[..., None]
        wealth = wrong[..., None] * _TILTS - total[..., None] * np.log1p(rate * np.expm1(_TILTS))
        bound += step * (np.logaddexp.reduce(wealth, axis=-1) >= needed)
    return bound


def upper_bound(errors: ArrayLike, cases: ArrayLike, level: ArrayLike) -> Floats:
    """With a chance of 1 − `level`, it is never below the true rate."""
    return 1 - lower_bound(np.subtract(cases, errors), cases, level)
