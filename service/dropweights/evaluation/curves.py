"""What happens as a threshold, the share referred or the number of passes changes.

A curve is named columns of equal length, with NaN where a value is undefined.
"""

import math
from typing import get_args

import numpy as np

from dropweights.evaluation.metrics import errors_among_surest
from dropweights.uncertainty.measures import Flags, Floats, MeasureName, measure

Curve = dict[str, list[float]]

MEASURES: tuple[MeasureName, ...] = get_args(MeasureName)
READERS = {"reader_60": 0.6, "reader_80": 0.8}
_POINTS = 101
_DENSITY_BINS = 25


def ceiling(name: MeasureName, classes: int) -> float:
    """The largest value of a measure. Dividing by it gives the papers' scale of 0 to 1."""
    largest = {"aleatoric": 1 - 1 / classes, "epistemic": math.sqrt(classes - 1) / classes}
    return largest.get(name, math.log(classes))


def over_thresholds(uncertainty: Floats, wrong: Flags) -> Curve:
    """Being above a threshold as a screening test for errors (Ghoshal et al. 2020, §5.3.1).

    `accuracy` and the readers' columns are as in `over_referral`.
    """
    images, errors = len(wrong), wrong.sum()
    threshold = np.linspace(0, uncertainty.max(), _POINTS)
    kept = np.searchsorted(np.sort(uncertainty), threshold, side="right")
    missed = errors_among_surest(uncertainty, wrong)[kept]
    caught = errors - missed
    with np.errstate(invalid="ignore"):
        return _curve(
            threshold=threshold,
            uncertainty_accuracy=(kept - missed + caught) / images,
            recall=caught / errors,
            ppv=caught / (images - kept),
            npv=(kept - missed) / kept,
            **_accuracies(kept, missed, images),
        )


def over_referral(uncertainty: Floats, wrong: Flags) -> Curve:
    """Refer the least sure images (Ghoshal and Tucker 2020, §6.5).

    `accuracy` is that of the images kept. `reader_60` is that of all images when a reader who is
    60% right takes the referred ones. `random_*` is what referring at random gives on average.
    """
    images = len(wrong)
    kept = np.unique(np.linspace(0, images, _POINTS).round().astype(np.int64))[::-1]
    ranked = _accuracies(kept, errors_among_surest(uncertainty, wrong)[kept], images)
    random = _accuracies(kept, kept * wrong.mean(), images)
    return _curve(**ranked, **{f"random_{name}": random[name] for name in ("accuracy", *READERS)})


def densities(uncertainty: Floats, wrong: Flags) -> Curve:
    """Histograms of uncertainty for right and for wrong answers, each of area 1."""
    edges = np.linspace(0, uncertainty.max() or 1, _DENSITY_BINS + 1)
    with np.errstate(invalid="ignore"):
        return _curve(
            start=edges[:-1],
            end=edges[1:],
            right=np.histogram(uncertainty[~wrong], edges, density=True)[0],
            wrong=np.histogram(uncertainty[wrong], edges, density=True)[0],
        )


def settling(samples: Floats) -> dict[str, Curve]:
    """Each measure on the first T passes: its `mean`, and its mean distance from all passes.

    `samples` is [images, members, passes, classes].
    """
    passes = np.unique(np.geomspace(2, samples.shape[2], 10).round().astype(np.int64))
    steps = [measure(samples[:, :, :count]) for count in passes]
    return {
        name: _curve(
            passes=passes,
            mean=np.array([step[name].mean() for step in steps]),
            distance=np.array([np.abs(step[name] - steps[-1][name]).mean() for step in steps]),
        )
        for name in MEASURES
    }


def _accuracies(kept: np.ndarray, errors: Floats, images: int) -> dict[str, Floats]:
    right, referred = kept - errors, images - kept
    readers = {name: (right + skill * referred) / images for name, skill in READERS.items()}
    with np.errstate(invalid="ignore"):
        return {"referred": referred / images, "accuracy": right / kept, **readers}


def _curve(**columns: np.ndarray) -> Curve:
    return {name: column.tolist() for name, column in columns.items()}
