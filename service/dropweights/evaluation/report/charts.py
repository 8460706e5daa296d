"""The style of the report's charts, and those that several tasks have.

No label or name from a user is ever drawn.
"""

import io
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dropweights.evaluation.diagnostics import Diagnostics
from dropweights.evaluation.intervals import Estimate
from dropweights.evaluation.report.formatting import title
from dropweights.evaluation.results import Evaluation

Found = TypeVar("Found")

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, ORANGE = "#0072b2", "#d55e00", "#e69f00"
_COLOURS = (BLUE, RED, "#009e73", "#cc79a7", ORANGE, "#56b4e9")
GREY = "#667085"
_STYLE = {
    "axes.prop_cycle": f"cycler(color={list(_COLOURS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaecf0",
    "font.size": 9.5,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "svg.hashsalt": "dropweights",
}


def draw(results: Found, charts: Iterable[Callable[[Axes, Found], None]]) -> dict[str, bytes]:
    """Each chart as SVG, by its function's name."""
    drawn = {}
    with matplotlib.style.context(["default", _STYLE]):
        for chart in charts:
            figure = Figure(figsize=(5, 3.8))
            figure.subplots_adjust(left=0.17, right=0.97, top=0.84, bottom=0.13)
            axes = figure.add_subplot()
            chart(axes, results)
            if axes.get_legend_handles_labels()[0]:
                axes.legend(loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=2, columnspacing=1)
            drawn[chart.__name__.lstrip("_")] = _as_svg(figure)
    return drawn


def draw_diagnostics(classes: Mapping[str, Diagnostics]) -> dict[str, bytes]:
    """For each class that has them, its ROC and precision-recall curves side by side, as SVG."""
    drawn = {}
    with matplotlib.style.context(["default", _STYLE]):
        for name, it in classes.items():
            if it.roc and it.precision_recall:
                figure = Figure(figsize=(5.6, 2.8))
                figure.subplots_adjust(left=0.12, right=0.96, top=0.9, bottom=0.17, wspace=0.42)
                left, right = figure.subplots(1, 2)
                left.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
                left.plot(it.roc["false_positive_rate"], it.roc["sensitivity"])
                _served(left, _complement(it.specificity), it.sensitivity)
                _unit_square(left, "ROC", "1 − specificity", "Sensitivity")
                curve = it.precision_recall
                right.axhline(it.prevalence.value, ls="--", color=GREY, lw=1)
                right.step(curve["recall"], curve["precision"], where="post")
                _served(right, it.sensitivity, it.ppv)
                _unit_square(right, "Precision-recall", "Sensitivity (recall)", "PPV (precision)")
                drawn[name] = _as_svg(figure)
    return drawn


def _served(axes: Axes, x: Estimate, y: Estimate) -> None:
    """Mark where the served label lies, with both intervals."""
    if x.total and y.total:
        across, up = ([[it.value - it.low], [it.high - it.value]] for it in (x, y))
        axes.errorbar(x.value, y.value, up, across, fmt="ko", ms=4, lw=1)


def _complement(it: Estimate) -> Estimate:
    return Estimate(it.total - it.count, it.total, 1 - it.value, 1 - it.high, 1 - it.low)


def _unit_square(axes: Axes, heading: str, x: str, y: str) -> None:
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x, ylabel=y)
    axes.set_title(heading, fontsize=9.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.5, 1], ["0%", "50%", "100%"])


def _as_svg(figure: Figure) -> bytes:
    figure.savefig(svg := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    return svg.getvalue()


def reliability(axes: Axes, r: Evaluation) -> None:
    stated = [each.probability for each in r.reliability]
    value, low, high = np.array(
        [(each.accuracy.value, each.accuracy.low, each.accuracy.high) for each in r.reliability]
    ).T
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="Perfect calibration")
    axes.errorbar(stated, value, [value - low, high - value], fmt="o", label="Seen, 95% interval")
    percent_axes(axes, x="Probability of the likeliest class", y="How often it was right")


def settling(axes: Axes, r: Evaluation) -> None:
    for name, curve in r.settling.items():
        distance = np.array(curve["distance"]) / (curve["mean"][-1] or 1)
        axes.plot(curve["passes"], distance, ".-", label=title(name))
    axes.set(xlabel="Passes per member, T", ylabel="Distance from the value at full T")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def percent_axes(axes: Axes, y: str, x: str | None = None) -> None:
    """Label axes in percent, with no room beyond 0 and 100 but a margin."""
    low, high = axes.get_ylim()
    axes.set(ylabel=y, ylim=(max(low, -0.02), min(high, 1 + (1 - low) / 50)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if x:
        axes.set(xlabel=x, xlim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
