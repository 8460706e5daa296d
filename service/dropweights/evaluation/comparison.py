"""Two releases on the same images, compared patient by patient."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from dropweights.errors import InputError
from dropweights.evaluation.bounds import LEVEL, holm
from dropweights.evaluation.intervals import margin
from dropweights.evaluation.scoring import Scored
from dropweights.uncertainty.measures import Floats, Indices

Figures = dict[str, Floats]
"""By name, each image's value from 0 to 1, or NaN where the figure does not count that image."""


@dataclass(frozen=True)
class Difference:
    """Means over `groups` of each group's own mean. The `difference` is `ours` − `theirs`.

    Ours was `higher` in so many groups, and `lower` in so many. `p_value` is the two-sided sign
    test of those counts, which for one image per group is McNemar's exact test. The difference is
    `clear` if that survives Holm's adjustment over all figures, and the interval agrees with it.
    """

    groups: int
    ours: float
    theirs: float
    difference: float
    low: float
    high: float
    higher: int
    lower: int
    p_value: float
    adjusted_p_value: float = np.nan
    clear: bool = False


@dataclass(frozen=True)
class Comparison:
    """With another release, on the `images` that both could read. It had `seen` so many of them."""

    model: str
    version: int
    release: str
    images: int
    groups: int
    seen: int
    figures: dict[str, Difference]


def compare(ours: Scored, theirs: Scored, figures: Callable[[Any], Figures]) -> Comparison:
    """Compare each figure that both releases have."""
    row_of = {example.source: row for row, example in enumerate(theirs.examples)}
    pairs = [
        (row, row_of[it.source]) for row, it in enumerate(ours.examples) if it.source in row_of
    ]
    if not pairs:
        raise InputError("no image could be read by both models, so they cannot be compared")
    (rows, their_rows), others = np.transpose(pairs), figures(theirs)
    groups, found = ours.groups[rows], {}
    for name, values in figures(ours).items():
        if name in others and (it := paired(values[rows], others[name][their_rows], groups)):
            found[name] = it
    for name, p in zip(list(found), holm([it.p_value for it in found.values()]), strict=True):
        it = found[name]
        agrees = it.low > 0 if it.higher > it.lower else it.high < 0
        found[name] = replace(it, adjusted_p_value=float(p), clear=bool(p <= LEVEL and agrees))
    model, seen = theirs.manifest, int(theirs.seen[their_rows].sum())
    size = len(rows), len(np.unique(groups))
    return Comparison(model.name, model.version, theirs.release, *size, seen, found)


def paired(ours: Floats, theirs: Floats, groups: Indices) -> Difference | None:
    """Each array is [images]. None if no image counts for both.

    The 95% interval is Student's, after adding the largest difference once in each direction, so
    that agreement on a few patients does not claim certainty (Bonett and Price 2012).
    """
    counted = np.isfinite(ours + theirs)
    if not counted.any():
        return None
    _, member, sizes = np.unique(groups[counted], return_inverse=True, return_counts=True)
    first, second = (np.bincount(member, values[counted]) / sizes for values in (ours, theirs))
    gaps = (first - second).round(9)
    higher, lower, step = int((gaps > 0).sum()), int((gaps < 0).sum()), np.abs(gaps).max() or 1
    padded = np.append(gaps, [step, -step])
    centre, reach = float(padded.mean()), margin(padded / len(padded), np.arange(len(padded)))
    return Difference(
        groups=len(gaps),
        ours=float(first.mean()),
        theirs=float(second.mean()),
        difference=float(gaps.mean()),
        low=max(centre - reach, -1),
        high=min(centre + reach, 1),
        higher=higher,
        lower=lower,
        p_value=float(stats.binomtest(higher, higher + lower).pvalue) if higher + lower else 1,
    )


def label_figures(scored: Scored) -> Figures:
    """The figures of the decisions, and then each class's sensitivity and specificity."""
    found = decision_figures(scored)
    for outcomes in scored.outcomes:
        for name, present in outcomes.present.items():
            gives, absent = outcomes.gives[name], outcomes.known & ~present
            found[f"Sensitivity for {name}"] = np.where(present, gives, np.nan)
            found[f"Specificity for {name}"] = np.where(absent, ~gives, np.nan)
    return found


def decision_figures(scored: Scored) -> Figures:
    """For each question, the shares that are right, accepted, and both accepted and wrong."""
    found = {}
    for question in scored.questions:
        wrong, accepted = question.outcomes.wrong, question.accepted
        suffix = f" for {question.finding}" if question.finding else ""
        flags = {
            "Right answers": ~wrong,
            "Accepted": accepted,
            "Accepted and wrong": accepted & wrong,
        }
        for name, hits in flags.items():
            found[name + suffix] = np.where(question.outcomes.known, hits, np.nan)
    return found
