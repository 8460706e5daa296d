"""From a segmentation's answers on images with true masks to every figure of an evaluation."""

from pathlib import Path
from typing import Any

import numpy as np

from dropweights.evaluation import curves, metrics
from dropweights.evaluation.comparison import Figures, decision_figures
from dropweights.evaluation.intervals import Estimate, ratio, share
from dropweights.evaluation.overview import (
    SCATTER_POINTS,
    Columns,
    case_name,
    no_valid_score,
    overview,
)
from dropweights.evaluation.results import Bin
from dropweights.evaluation.segmentation.objects import IOU_THRESHOLDS
from dropweights.evaluation.segmentation.pixels import PAPERS_MEASURES, joint_counts
from dropweights.evaluation.segmentation.results import Case, ClassOverlap, Joint, MaskResults
from dropweights.evaluation.segmentation.scoring import ScoredMasks
from dropweights.evaluation.segmentation.structures import structure_columns, structures
from dropweights.tasks.segmentation import SegmentationTask
from dropweights.tasks.segmentation import dice as class_dice
from dropweights.uncertainty.measures import Floats, Indices, measure

_CASES = 3


def analyse(scored: ScoredMasks, root: Path) -> MaskResults:
    """Files are named from `root`. Figures made from probabilities skip non-finite answers."""
    arrays, accepted, histograms = scored.observed.arrays, scored.accepted, scored.counts.histograms
    dice, judged, score = _pooled_dice(scored), _judged_dice(scored), arrays["score"]
    manifest, groups = scored.manifest, scored.groups
    finite, poor = np.isfinite(score), scored.wrong
    if not finite.any():
        raise no_valid_score()

    true, _, both = arrays["areas"].sum(axis=2).T
    each = np.ones(len(dice))
    fractions = {
        "iou": (_iou(dice), each),
        "dice": (dice, each),
        "mean_precision": (arrays["precision"].mean(axis=1), each),
        "pixel_accuracy": (both, true),
        "image_pixel_accuracy": (both / true, each),
        "accepted_dice": (dice * accepted, each * accepted),
        "referred_dice": (dice * ~accepted, each * ~accepted),
    }
    estimates = {name: ratio(*pair, groups) for name, pair in fractions.items()}
    values: dict[str, Any] = {name: estimate[0] for name, estimate in estimates.items()}

    binned, right, stated = arrays["bins"].sum(axis=0)
    nlpd, brier = (arrays["losses"].sum(axis=0) / binned.sum()).tolist()
    aurocs = {name: histogram.auroc() for name, histogram in histograms.items()}
    best, worst = extremes(scored, root)
    order = np.random.default_rng(manifest.certificate.seed).permutation(np.flatnonzero(finite))
    shown = np.sort(order[:SCATTER_POINTS])

    return MaskResults(
        **overview(scored, root),
        **values,
        intervals={name: estimate[1:] for name, estimate in estimates.items()},
        dice_floor=manifest.summary().dice_floor,
        poor=share(poor, groups),
        instance_labelled=int(arrays["instance_labelled"].sum()),
        over_iou_thresholds={
            "threshold": IOU_THRESHOLDS.tolist(),
            "precision": arrays["precision"].mean(axis=0).tolist(),
        },
        per_class={
            name: _of_class(arrays["areas"][..., index], groups)
            for index, name in enumerate(manifest.classes)
        },
        structures=structures(scored),
        best=list(best.values()),
        worst=list(worst.values()),
        pixels=int(true.sum()),
        nlpd=nlpd,
        brier=brier,
        ece=float(np.abs(right - stated).sum() / binned.sum()),
        reliability=[
            Bin(
                float(top.sum() / count.sum()),
                Estimate(int(hits.sum()), int(count.sum()), *ratio(hits, count, groups)),
            )
            for count, hits, top in arrays["bins"].T
            if count.any()
        ],
        auroc=aurocs["entropy"],
        pixel_auroc=aurocs,
        score_auroc=metrics.auroc(score[finite], poor[finite]),
        score_spearman=metrics.spearman(score[finite], -judged[finite]),
        densities={name: it.densities() for name, it in histograms.items()},
        over_pixel_referral={name: it.over_referral() for name, it in histograms.items()},
        against_probability=scored.counts.against_probability(),
        settling=curves.settling(scored.samples),
        by_passes=_by_passes(scored.samples),
        scatter={
            "score": score[shown].tolist(),
            "dice": dice[shown].tolist(),
            "judged_dice": judged[shown].tolist(),
            "accepted": accepted[shown].tolist(),
        },
    )


def columns(scored: ScoredMasks) -> Columns:
    """Each image's overlap with its true mask."""
    dice, by_class = _pooled_dice(scored), class_dice(scored.observed["areas"])[:, 1:].T.tolist()
    names = [f"dice_{name}" for name in scored.manifest.capped_classes]
    return {
        "dice": dice.tolist(),
        "iou": _iou(dice).tolist(),
        "mean_precision": scored.observed["precision"].mean(axis=1).tolist(),
        **dict(zip(names, by_class, strict=True)),
        **structure_columns(scored),
    }


def figures(scored: ScoredMasks) -> Figures:
    """A class's Dice counts in the images that truly hold it."""
    areas = scored.observed["areas"]
    by_class = np.where(areas[:, 0] > 0, class_dice(areas), np.nan)[:, 1:].T
    names = [f"Dice of {name}" for name in scored.manifest.capped_classes]
    overlaps = {"Dice": _pooled_dice(scored), **dict(zip(names, by_class, strict=True))}
    return overlaps | decision_figures(scored)


def extremes(scored: ScoredMasks, root: Path) -> tuple[dict[int, Case], dict[int, Case]]:
    """The best and the worst cases by their row, the most extreme first. None is in both."""
    arrays, dice, accepted = scored.observed.arrays, _pooled_dice(scored), scored.accepted
    judged = _judged_dice(scored)

    def case(row: int) -> Case:
        return Case(
            file=case_name(scored.examples[row], root),
            iou=float(_iou(dice[row])),
            dice=float(dice[row]),
            judged_dice=float(judged[row]),
            mean_precision=float(arrays["precision"][row].mean()),
            score=float(arrays["score"][row]),
            accepted=bool(accepted[row]),
        )

    rows = np.lexsort((dice, judged)).tolist()
    worst = min(_CASES, (len(rows) + 1) // 2)
    return {r: case(r) for r in rows[worst:][::-1][:_CASES]}, {r: case(r) for r in rows[:worst]}


def _pooled_dice(scored: ScoredMasks) -> Floats:
    return class_dice(scored.observed["areas"][..., 1:].sum(axis=-1, keepdims=True))[:, 0]


def _judged_dice(scored: ScoredMasks) -> Floats:
    return SegmentationTask(scored.manifest).dice(scored.observed["areas"])


def _iou(dice: Floats) -> Floats:
    return np.asarray(dice / (2 - dice))


def _of_class(areas: Floats, groups: Indices) -> ClassOverlap:
    true, found, both = areas.sum(axis=0)
    with np.errstate(invalid="ignore"):
        dice, iou, recall, precision = (
            both / np.array([(true + found) / 2, true + found - both, true, found])
        ).tolist()
    holds = np.sign(areas[:, 0])
    mean, low, high = ratio(class_dice(areas[..., None])[:, 0] * holds, holds, groups)
    return ClassOverlap(
        int(holds.sum()), int(true), dice, iou, recall, precision, mean, (low, high)
    )


def _by_passes(samples: Floats) -> dict[int, Joint]:
    """Aleatoric against epistemic uncertainty on the first T passes, on common axes."""
    counts = np.unique(np.geomspace(2, samples.shape[2], 4).round().astype(int)).tolist()
    steps = {count: measure(samples[:, :, :count]) for count in counts}
    x, y = (max(float(it[name].max()) for it in steps.values()) or 1 for name in PAPERS_MEASURES)
    return {
        count: Joint(x, y, joint_counts(it.aleatoric / x, it.epistemic / y).tolist())
        for count, it in steps.items()
    }
