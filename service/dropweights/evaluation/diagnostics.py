"""How well each class is told from the rest, over all images of known truth, referred or not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats
from sklearn import metrics

from dropweights.evaluation.curves import Curve
from dropweights.evaluation.intervals import Estimate, margin, share
from dropweights.evaluation.scoring import Scored
from dropweights.tasks.base import Outcomes
from dropweights.uncertainty.measures import Flags, Floats, Indices

_MOST_POINTS = 2000


@dataclass(frozen=True)
class Rates:
    """Of the label that the release serves."""

    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate


@dataclass(frozen=True)
class PredictiveValues:
    """What the measured sensitivity and specificity give at another `prevalence`."""

    prevalence: float
    ppv: float
    npv: float


@dataclass(frozen=True)
class Diagnostics(Rates):
    """The curves and areas rank by the class's probability, and need images with and without it.

    `prevalence` is the data's own. `stated` is there if the certificate assumes another.
    """

    prevalence: Estimate
    stated: PredictiveValues | None
    roc_auc: float = np.nan
    roc_auc_interval: tuple[float, float] = (np.nan, np.nan)
    average_precision: float = np.nan
    roc: Curve | None = None
    precision_recall: Curve | None = None


def diagnose(scored: Scored) -> dict[str, Diagnostics]:
    """For each class that has one probability per image."""
    stated = scored.manifest.certificate.target.prevalence
    return {
        name: _of_class(outcomes, name, scored.groups, stated.get(name))
        for outcomes in scored.outcomes
        for name in outcomes.probabilities
    }


def rates(outcomes: Outcomes, name: str, groups: Indices, among: Flags) -> Rates:
    present, gives, counted = outcomes.present[name], outcomes.gives[name], outcomes.known & among
    populations = (counted & rows for rows in (present, ~present, gives, ~gives))
    return Rates(*(share((present == gives)[rows], groups[rows]) for rows in populations))


def _of_class(outcomes: Outcomes, name: str, groups: Indices, stated: float | None) -> Diagnostics:
    known, present, p = outcomes.known, outcomes.present[name], outcomes.probabilities[name]
    served = rates(outcomes, name, groups, known)
    fields: dict[str, Any] = vars(served) | {
        "prevalence": share(present[known], groups[known]),
        "stated": _at_prevalence(served, stated) if stated else None,
    }
    ranked = known & np.isfinite(p)
    present, p, groups = present[ranked], p[ranked], groups[ranked]
    if present.all() or not present.any():
        return Diagnostics(**fields)
    alarms, found, cuts = metrics.roc_curve(present, p)
    precision, recall, floors = metrics.precision_recall_curve(present, p, drop_intermediate=True)
    area = float(metrics.roc_auc_score(present, p))
    return Diagnostics(
        **fields,
        roc_auc=area,
        roc_auc_interval=_area_interval(area, present, p, groups),
        average_precision=float(metrics.average_precision_score(present, p)),
        roc=_thinned(threshold=cuts, false_positive_rate=alarms, sensitivity=found),
        precision_recall=_thinned(
            threshold=np.append(floors, np.inf), precision=precision, recall=recall
        ),
    )


def _at_prevalence(served: Rates, prevalence: float) -> PredictiveValues:
    found = served.sensitivity.value * prevalence
    cleared = served.specificity.value * (1 - prevalence)
    flagged, passed = found + (1 - prevalence - cleared), cleared + (prevalence - found)
    ppv, npv = (it / of if of else np.nan for it, of in ((found, flagged), (cleared, passed)))
    return PredictiveValues(prevalence, ppv, npv)


def _area_interval(area: float, present: Flags, p: Floats, groups: Indices) -> tuple[float, float]:
    """DeLong's placements, summed within groups (Obuchowski 1997), on the logit scale.

    It is undefined where the placements do not vary, as when the classes are fully apart.
    """
    ranks, influence = stats.rankdata(p), np.zeros(len(p))
    for rows, sign in ((present, 1), (~present, -1)):
        placements = (ranks[rows] - stats.rankdata(p[rows])) / (~rows).sum()
        influence[rows] = sign * (placements - placements.mean()) / rows.sum()
    reach = margin(influence, groups)
    if reach < 1e-12 or not 0 < area < 1:
        return np.nan, np.nan
    reach /= area * (1 - area)
    low, high = special.expit(special.logit(area) + np.array([-reach, reach])).tolist()
    return low, high


def _thinned(**columns: Floats) -> Curve:
    length = len(columns["threshold"])
    kept = np.unique(np.linspace(0, length - 1, _MOST_POINTS).round().astype(np.int64))
    return {name: column[kept].tolist() for name, column in columns.items()}
