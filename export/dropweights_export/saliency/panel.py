"""An explanation as one picture, after Figure 8 of Ghoshal and Tucker (2020)."""

import textwrap
from io import BytesIO

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dropweights.evaluation.report.charts import BLUE, GREY, RED
from dropweights_export.saliency.explanation import Explanation
from dropweights_export.saliency.maps import CAM, Map

MOST_CLASSES = 12
BRIGHTEST = 99.5
"""The percentile at which colours end, since a few pixels' gradients dwarf the rest."""

# Class names are text, never formulas.
_STYLE = {"font.size": 10, "axes.titlesize": 11, "text.parse_math": False}


def draw_panel(found: Explanation) -> bytes:
    """A PNG: the image and each class's distribution, then each method's mean above its spread."""
    members, passes, _ = found.samples.shape
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(16, 7.2), layout="constrained")
        figure.suptitle(
            f"Saliency for {_short(found.classes[found.target])}, "
            f"over {members} member{'s' * (members > 1)} × {passes} masks",
            fontsize=14,
        )
        figure.supxlabel(
            "Maps show what sways the network, not where disease is. "
            "Research software, not a cleared medical device.",
            fontsize=9,
            color=GREY,
        )
        grid = figure.add_gridspec(2, 2, width_ratios=[1.1, 4])
        upper, lower, right = map(figure.add_subfigure, (grid[0, 0], grid[1, 0], grid[:, 1]))
        _show_image(upper.add_subplot(title="Model input"), found)
        _distribution(lower.add_subplot(title="Predictive distribution"), found)
        columns = right.subplots(2, len(found.maps)).T
        for (name, result), (above, below) in zip(found.maps.items(), columns, strict=True):
            above.set_title(name)
            if isinstance(result, Map):
                if name == CAM:
                    above.set_title(f"{name}, from {result.cells} × {result.cells} cells")
                below.set_title("Standard deviation")
                _show_map(above, below, result, found if name == CAM else None)
            else:
                text = textwrap.fill(f"Does not apply: {result}.", 28)
                above.text(0.5, 0.5, text, ha="center", va="center", color=GREY)
            above.set_axis_off()
            below.set_axis_off()
        figure.savefig(png := BytesIO(), format="png", dpi=100)
    return png.getvalue()


def _show_image(axes: Axes, found: Explanation) -> None:
    axes.imshow(found.pixels.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=255)
    axes.set_axis_off()


def _show_map(above: Axes, below: Axes, result: Map, under: Explanation | None) -> None:
    """The mean and its spread share one scale, so that their sizes can be compared."""
    top = max(float(np.percentile(it, BRIGHTEST)) for it in (result.mean, result.spread)) or 1
    for axes, values in ((above, result.mean), (below, result.spread)):
        if under:
            _show_image(axes, under)
        shown = axes.imshow(values, cmap="inferno", vmin=0, vmax=top, alpha=0.65 if under else 1)
    bar = below.figure.colorbar(shown, ax=[above, below], location="bottom", shrink=0.8, pad=0.02)
    bar.set_ticks([0, top], labels=["0", f"{top:.2g}"])


def _distribution(axes: Axes, found: Explanation) -> None:
    """A dot per pass, on a line per member, and a bar at the mean."""
    members, passes, _ = found.samples.shape
    means = found.samples.mean(axis=(0, 1))
    ranked = np.argsort(-means, kind="stable").tolist()
    others = [index for index in ranked if index != found.target][: MOST_CLASSES - 1]
    shown = sorted([found.target, *others], key=ranked.index)
    offsets = np.linspace(-0.35, 0.35, members + 2)[1:-1].repeat(passes)
    for row, index in enumerate(shown):
        colour = RED if index == found.target else BLUE
        axes.scatter(found.samples[..., index].ravel(), row + offsets, 14, colour, alpha=0.45, lw=0)
        axes.vlines(means[index], row - 0.38, row + 0.38, "black")
    labels = [f"{_short(found.classes[index], 18)} {means[index]:.0%}" for index in shown]
    axes.set_yticks(range(len(shown)), labels)
    axes.set(xlim=(-0.04, 1.04), ylim=(len(shown) - 0.5, -0.5), xticks=[0, 0.5, 1])
    axes.set_xlabel("Each pass, uncalibrated")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)


def _short(name: str, most: int = 60) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"
