"""The charts of a classifier's report."""

import numpy as np
from matplotlib.axes import Axes

from dropweights.evaluation.classification import ClassificationResults as Results
from dropweights.evaluation.curves import READERS
from dropweights.evaluation.report.charts import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    percent_axes,
    reliability,
    settling,
)


def _referral(axes: Axes, r: Results) -> None:
    curve = r.over_referral
    axes.plot(curve["referred"], curve["accuracy"], label="Least sure referred first")
    axes.axhline(curve["random_accuracy"][0], ls="--", color=GREY, label="Referred at random")
    if r.accepted.count:
        kept = r.accepted_accuracy
        span = [[kept.value - kept.low], [kept.high - kept.value]]
        axes.errorbar(1 - r.accepted.value, kept.value, span, fmt="ko", label="This release")
    percent_axes(axes, x="Share referred", y="Accuracy of the images kept")


def _readers(axes: Axes, r: Results) -> None:
    curve = r.over_referral
    for (name, skill), colour in zip(READERS.items(), (ORANGE, BLUE), strict=True):
        axes.plot(curve["referred"], curve[name], color=colour, label=f"Reader {skill:.0%} right")
        axes.plot(curve["referred"], curve[f"random_{name}"], "--", color=colour, lw=1)
    axes.plot([], "--", color=GREY, lw=1, label="Referred at random")
    referred = [1 - r.accepted.value] * len(READERS)
    axes.plot(referred, list(r.with_reader.values()), "ko", label="This release")
    percent_axes(axes, x="Share referred to the reader", y="Accuracy of all images")


def _tolerance(axes: Axes, r: Results) -> None:
    curve = r.over_thresholds
    axes.plot(curve["threshold"], curve["accuracy"], label="Accuracy of the images kept")
    axes.plot(curve["threshold"], curve["referred"], color=ORANGE, label="Share referred")
    axes.axhline(curve["accuracy"][-1], ls="--", color=GREY, label="If referred at random")
    _uncertainty_axis(axes, r, "Tolerated uncertainty")
    percent_axes(axes, y="Share of images")


def _flagging(axes: Axes, r: Results) -> None:
    names = {
        "uncertainty_accuracy": "Uncertainty accuracy",
        "recall": "Errors that are flagged",
        "ppv": "Wrong if flagged",
        "npv": "Right if not flagged",
    }
    for key, label in names.items():
        axes.plot(r.over_thresholds["threshold"], r.over_thresholds[key], label=label)
    _uncertainty_axis(axes, r, "Threshold")
    percent_axes(axes, y="Share of images")


def _densities(axes: Axes, r: Results) -> None:
    edges = [0, *r.densities["end"]]
    for key, colour in (("right", BLUE), ("wrong", RED)):
        heights, label = np.nan_to_num(r.densities[key]), f"{key.title()} answers"
        axes.stairs(heights, edges, fill=True, alpha=0.55, color=colour, label=label)
    _uncertainty_axis(axes, r, "Uncertainty")
    axes.set_ylabel("Density")


def _scatter(axes: Axes, r: Results) -> None:
    x, y, wrong = (np.array(r.scatter[key]) for key in ("uncertainty", "probability", "wrong"))
    axes.plot(x[~wrong], y[~wrong], ".", alpha=0.4, label="Right answers", rasterized=True)
    axes.plot(x[wrong], y[wrong], "x", ms=5, label="Wrong answers", rasterized=True)
    _uncertainty_axis(axes, r, "Uncertainty")
    percent_axes(axes, y="Probability of the label given")


def _uncertainty_axis(axes: Axes, r: Results, label: str) -> None:
    if r.threshold is not None:
        axes.axvline(min(r.threshold, 1), color="black", ls=":", label="Certified threshold")
    axes.set_xlabel(f"{label} ({r.measure.replace('_', ' ')}, 0 to 1)")


CHARTS = _referral, _readers, _tolerance, _flagging, _densities, _scatter, reliability, settling
