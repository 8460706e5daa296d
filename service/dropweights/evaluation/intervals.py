"""Shares of images, with intervals that allow for a patient's images being alike."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from dropweights.uncertainty.measures import Flags, Floats, Indices

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """`count` of `total` images, and the 95% interval of that share. NaN if `total` is 0."""

    count: int
    total: int
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def ratio(parts: Floats, wholes: Floats, groups: Indices) -> tuple[float, float, float]:
    """Σ parts / Σ wholes, which lies in 0 to 1, and its 95% interval. Each array is [images].

    With wholes of 1 it is a mean. The interval is Student's, from the spread between groups.
    """
    counted = wholes > 0
    if not counted.any():
        return np.nan, np.nan, np.nan
    value = float(parts.sum() / wholes.sum())
    reach = margin((parts - value * wholes)[counted] / wholes.sum(), groups[counted])
    return value, max(value - reach, 0), min(value + reach, 1)


def margin(influence: Floats, groups: Indices) -> float:
    """Half of Student's 95% interval, for a figure whose error is the sum of each `influence`."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], influence)
    if len(sums) < 2:
        return np.inf
    return float(stats.t.isf(_TAIL, len(sums) - 1) * np.sqrt(len(sums) * sums.var(ddof=1)))


def share(hits: Flags, groups: Indices) -> Estimate:
    """The share of true `hits`, which is [images]."""
    return shares(hits[:, None], groups)[0]


def shares(hits: Flags, groups: Indices) -> list[Estimate]:
    """The share of each column of `hits`, which is [images, columns].

    The spread between groups gives the variance, and so the number of independent images that the
    data is worth. The interval is Clopper–Pearson's for that number (Korn and Graubard 1998).
    Student's interval would claim certainty whenever no error was seen.
    """
    images, columns = hits.shape
    if not images:
        return [Estimate(0, 0)] * columns
    _, member, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    counts = hits.sum(axis=0)
    value = counts / images

    worth = np.full(columns, float(len(sizes)))
    if 1 < len(sizes) < images:
        sums = np.stack([np.bincount(member, column) for column in hits.T], axis=1)
        variance = len(sizes) * (sums - np.outer(sizes, value)).var(axis=0, ddof=1) / images**2
        few_groups = (stats.t.ppf(_TAIL, images - 1) / stats.t.ppf(_TAIL, len(sizes) - 1)) ** 2
        # With no variation to learn from, each group counts as one image.
        varied = variance > 1e-20
        measured = (value * (1 - value))[varied] / variance[varied]
        worth[varied] = np.minimum(measured, images) * few_groups

    yes, no = worth * value, worth * (1 - value)
    low = np.where(counts == 0, 0, stats.beta.ppf(_TAIL, yes, no + 1))
    high = np.where(counts == images, 1, stats.beta.isf(_TAIL, yes + 1, no))
    return [
        Estimate(int(count), images, *map(float, figures))
        for count, *figures in zip(counts, value, low, high, strict=True)
    ]
