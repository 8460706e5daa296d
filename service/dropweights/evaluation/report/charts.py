"""The style of the report's charts, and those that both tasks have.

No label or name from a user is ever drawn.
"""

import io
from collections.abc import Callable, Iterable
from typing import TypeVar

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dropweights.evaluation.report.verdict import title
from dropweights.evaluation.results import Evaluation

Found = TypeVar("Found", bound=Evaluation)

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
            figure.savefig(svg := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
            drawn[chart.__name__.lstrip("_")] = svg.getvalue()
    return drawn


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
