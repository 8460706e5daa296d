"""The charts of a segmentation's report, after Figures 5 to 8 of Ghoshal et al. (2020)."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from dropweights.evaluation.report.charts import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    percent_axes,
    reliability,
    settling,
)
from dropweights.evaluation.report.formatting import title
from dropweights.evaluation.segmentation.results import Joint, MaskResults
from dropweights.uncertainty.measures import MeasureName


def _scores(axes: Axes, r: MaskResults) -> None:
    x, y, kept = (np.array(r.scatter[key]) for key in ("score", "judged_dice", "accepted"))
    axes.plot(x[kept], y[kept], ".", alpha=0.6, label="Accepted")
    axes.plot(x[~kept], y[~kept], "x", ms=5, color=ORANGE, label="Referred")
    axes.axhline(r.dice_floor, ls="--", color=GREY, label="Dice floor")
    if r.certificate.threshold is not None:
        axes.axvline(r.certificate.threshold, color="black", ls=":", label="Certified threshold")
    axes.set(xlabel="Referral score (1 − expected Dice)", ylabel="Dice, as the floor judges it")


def _objects(axes: Axes, r: MaskResults) -> None:
    axes.plot(r.over_iou_thresholds["threshold"], r.over_iou_thresholds["precision"], ".-")
    axes.set(xlabel="IoU that a match must exceed", ylabel="Precision", ylim=(-0.02, 1.02))


def _caught(axes: Axes, r: MaskResults) -> None:
    for name, curve in r.over_pixel_referral.items():
        axes.plot(curve["referred"][1:], curve["caught"][1:], label=title(name))
    chance = np.geomspace(1e-3, 1)
    axes.plot(chance, chance, "--", color=GREY, lw=1)
    percent_axes(axes, y="Share of the wrong pixels among them")
    axes.set(xscale="log", xlabel="Least sure share of the pixels")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=1))


def _error_rate(axes: Axes, r: MaskResults) -> None:
    curve = r.densities["entropy"]
    right, wrong = np.array(curve["right"]), np.array(curve["wrong"])
    middle, filled = np.mean([curve["start"], curve["end"]], axis=0), right + wrong >= 20
    axes.plot(middle[filled], wrong[filled] / (right + wrong)[filled], ".-")
    axes.set_xlabel("Entropy, in nats")
    percent_axes(axes, y="Share of such pixels that are wrong")


def _aleatoric(axes: Axes, r: MaskResults) -> None:
    _distribution(axes, r, "aleatoric")


def _epistemic(axes: Axes, r: MaskResults) -> None:
    _distribution(axes, r, "epistemic")


def _aleatoric_joint(axes: Axes, r: MaskResults) -> None:
    _against_probability(axes, r, "aleatoric")


def _epistemic_joint(axes: Axes, r: MaskResults) -> None:
    _against_probability(axes, r, "epistemic")


def _passes(axes: Axes, r: MaskResults) -> None:
    width = 1 / len(r.by_passes)
    for index, (passes, joint) in enumerate(r.by_passes.items()):
        part = axes.inset_axes((index * width, 0, 0.9 * width, 1))
        _heat(part, joint)
        part.set(title=f"T = {passes}", xticks=[0, float(f"{0.6 * joint.x_top:.1g}")])
        part.tick_params(labelleft=not index)
    axes.set(frame_on=False, xticks=[], yticks=[])
    axes.set_xlabel("Aleatoric uncertainty", labelpad=20)
    axes.set_ylabel("Epistemic uncertainty", labelpad=38)


def _distribution(axes: Axes, r: MaskResults, name: MeasureName) -> None:
    curve = r.densities[name]
    for key, colour in (("right", BLUE), ("wrong", RED)):
        shares, label = np.divide(curve[key], sum(curve[key]) or 1), f"{key.title()} pixels"
        axes.stairs(shares, [0, *curve["end"]], fill=True, alpha=0.55, color=colour, label=label)
    axes.set(xlabel=f"{title(name)} uncertainty", ylabel="Share of such pixels", yscale="log")


def _against_probability(axes: Axes, r: MaskResults, name: MeasureName) -> None:
    joint = r.against_probability[name]
    axes.figure.colorbar(_heat(axes, joint), label="Pixels")
    filled = np.flatnonzero(np.any(joint.counts, axis=0))
    axes.set_ylim(0, joint.y_top * min(1, (filled[-1] + 2) / len(joint.counts)))
    axes.set(xlabel="Foreground probability", ylabel=f"{title(name)} uncertainty")


def _heat(axes: Axes, joint: Joint) -> AxesImage:
    counts = np.array(joint.counts).T
    axes.grid(False)
    return axes.imshow(
        counts,
        norm=LogNorm(1, max(10, counts.max())),
        cmap="viridis_r",
        origin="lower",
        extent=(0, joint.x_top, 0, joint.y_top),
        aspect="auto",
        interpolation="nearest",
    )


CHARTS = (
    _scores, _objects, _caught, _error_rate, reliability, _aleatoric, _epistemic,
    _aleatoric_joint, _epistemic_joint, _passes, settling,
)  # fmt: skip
