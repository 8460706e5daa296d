"""From a segmentation's answers on images with true masks to every figure of an evaluation."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from dropweights.datasets.label_maps import read_mask
from dropweights.datasets.splits import group_indices
from dropweights.evaluation import curves, metrics
from dropweights.evaluation.decisions import SCATTER_POINTS, no_valid_score, relative, tally
from dropweights.evaluation.intervals import Estimate, ratio, share
from dropweights.evaluation.mask_comparison import ScoredMasks
from dropweights.evaluation.objects import IOU_THRESHOLDS
from dropweights.evaluation.pixels import PAPERS_MEASURES, joint_counts
from dropweights.evaluation.results import Bin, Case, ClassOverlap, Joint, MaskResults
from dropweights.imaging.decoding import decode
from dropweights.predictor import Predictor
from dropweights.release.manifest import Manifest
from dropweights.segmentation.panel import draw_panel
from dropweights.tasks.segmentation import dice as class_dice
from dropweights.uncertainty.measures import Floats, measure

_CASES = 3


def analyse_masks(manifest: Manifest, scored: ScoredMasks, root: Path) -> MaskResults:
    """Files are named from `root`. Figures made from probabilities skip non-finite answers."""
    arrays, accepted, histograms = scored.observed.arrays, scored.accepted, scored.counts.histograms
    dice, score, groups = _pooled_dice(scored), arrays["score"], group_indices(scored.examples)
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
    best, worst = _extremes(scored, root)
    order = np.random.default_rng(manifest.certificate.seed).permutation(np.flatnonzero(finite))
    shown = np.sort(order[:SCATTER_POINTS])

    return MaskResults(
        **tally(manifest, scored, root),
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
            name: _of_class(arrays["areas"][..., index])
            for index, name in enumerate(manifest.classes)
        },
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
        score_spearman=metrics.spearman(score[finite], -dice[finite]),
        densities={name: it.densities() for name, it in histograms.items()},
        over_pixel_referral={name: it.over_referral() for name, it in histograms.items()},
        against_probability=scored.counts.against_probability(),
        settling=curves.settling(scored.samples),
        by_passes=_by_passes(scored.samples),
        scatter={
            "score": score[shown].tolist(),
            "dice": dice[shown].tolist(),
            "accepted": accepted[shown].tolist(),
        },
    )


def case_panels(
    predictor: Predictor, scored: ScoredMasks, root: Path, images: bool = False
) -> dict[Case, bytes]:
    """A PNG of each best and worst case, which is segmented again so that no map need be kept.

    Without `images`, they show masks and maps but none of the source's pixels.
    """
    manifest = predictor.manifest
    best, worst = _extremes(scored, root)

    def draw(row: int) -> bytes:
        example = scored.examples[row]
        found = predictor.predict(example.path, maps=("aleatoric", "epistemic")).segmentation
        assert found
        truth = read_mask(example, found.mask.shape, len(manifest.classes))
        image = decode(example.path).image if images else None
        panel = draw_panel(found, image, truth, side=200, columns=6)
        panel.save(png := BytesIO(), "PNG")
        return png.getvalue()

    return {case: draw(row) for row, case in (best | worst).items()}


def _extremes(scored: ScoredMasks, root: Path) -> tuple[dict[int, Case], dict[int, Case]]:
    """The best and the worst cases by their row, the most extreme first. None is in both."""
    arrays, dice, accepted = scored.observed.arrays, _pooled_dice(scored), scored.accepted

    def case(row: int) -> Case:
        return Case(
            file=relative(scored.examples[row].path, root),
            iou=float(_iou(dice[row])),
            dice=float(dice[row]),
            mean_precision=float(arrays["precision"][row].mean()),
            score=float(arrays["score"][row]),
            accepted=bool(accepted[row]),
        )

    rows = np.argsort(dice, kind="stable").tolist()
    worst = min(_CASES, (len(rows) + 1) // 2)
    return {r: case(r) for r in rows[worst:][::-1][:_CASES]}, {r: case(r) for r in rows[:worst]}


def _pooled_dice(scored: ScoredMasks) -> Floats:
    return class_dice(scored.observed["areas"][..., 1:].sum(axis=-1, keepdims=True))[:, 0]


def _iou(dice: Floats) -> Floats:
    return np.asarray(dice / (2 - dice))


def _of_class(areas: Floats) -> ClassOverlap:
    true, found, both = areas.sum(axis=0)
    with np.errstate(invalid="ignore"):
        shares = both / np.array([true + found - both, true, found])
    return ClassOverlap(int(np.count_nonzero(areas[:, 0])), int(true), *shares.tolist())


def _by_passes(samples: Floats) -> dict[int, Joint]:
    """Aleatoric against epistemic uncertainty on the first T passes, on common axes."""
    counts = np.unique(np.geomspace(2, samples.shape[2], 4).round().astype(int)).tolist()
    steps = {count: measure(samples[:, :, :count]) for count in counts}
    x, y = (max(float(it[name].max()) for it in steps.values()) or 1 for name in PAPERS_MEASURES)
    return {
        count: Joint(x, y, joint_counts(it.aleatoric / x, it.epistemic / y).tolist())
        for count, it in steps.items()
    }
