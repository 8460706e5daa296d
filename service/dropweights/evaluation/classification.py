"""From a release's answers on labelled images to every figure of an evaluation."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dropweights.datasets.splits import group_indices
from dropweights.evaluation import curves, metrics
from dropweights.evaluation.bounds import check_bound
from dropweights.evaluation.decisions import SCATTER_POINTS, no_valid_score, relative, tally
from dropweights.evaluation.intervals import share, shares
from dropweights.evaluation.results import Bin, ClassResult, Mistake, Ranking, Results
from dropweights.evaluation.scoring import Scored
from dropweights.release.manifest import Manifest
from dropweights.uncertainty.measures import Flags, Floats, Indices, measure

_MISTAKES = 20


def analyse(manifest: Manifest, scored: Scored, root: Path) -> Results:
    """Files are named from `root`. Figures made from probabilities skip non-finite answers."""
    assessment, every_truth = scored.decisions.assessment, scored.observed["truth"]
    assert assessment.samples is not None
    predicted = assessment.labels[:, 0]
    finite = np.flatnonzero(np.isfinite(assessment.samples).all(axis=(1, 2, 3)))
    if not len(finite):
        raise no_valid_score()

    classes, certificate = manifest.classes, manifest.certificate
    name, seed = certificate.target.measure, certificate.seed
    groups = group_indices(scored.examples)
    accepted, right = scored.accepted, ~scored.wrong
    accuracy = share(right, groups)
    per_class = {label: _of_class(label, classes, scored, groups) for label in classes}
    cases = scored.observed.sample.cases
    present = {k: it & scored.decisions.eligible for k, it in scored.outcomes[0].present.items()}
    caps = {
        label: check_bound(
            cap, accepted & ~right, present[label], groups, cases.draw(present[label])
        )
        for label, cap in certificate.miss_caps.items()
    }

    samples, truth, wrong = assessment.samples[finite], every_truth[finite], ~right[finite]
    measures = measure(samples)
    p, scale = measures.probabilities, curves.ceiling(name, len(classes))
    uncertainty = measures[name] / scale
    served = p[np.arange(len(p)), predicted[finite]]
    rankings = {each: _ranking(measures[each], p, truth, wrong) for each in curves.MEASURES}
    nlpd = metrics.nlpd(p, truth)
    surest = np.argsort(uncertainty, kind="stable")
    shown = np.sort(np.random.default_rng(seed).permutation(len(p))[:SCATTER_POINTS])

    return Results(
        **tally(manifest, scored, root),
        accuracy=accuracy.value,
        accuracy_interval=(accuracy.low, accuracy.high),
        nlpd=nlpd,
        pll=-nlpd,
        rmse=metrics.rmse(p, truth),
        crps=metrics.crps(p, measures.standard_deviation, truth),
        brier=metrics.brier(p, truth),
        ece=metrics.ece(p, truth),
        aurc=rankings[name].aurc,
        auroc=rankings[name].auroc,
        accepted_accuracy=share(right[accepted], groups[accepted]),
        referred_accuracy=share(right[~accepted], groups[~accepted]),
        with_reader={
            reader: float(np.where(accepted, right, skill).mean())
            for reader, skill in curves.READERS.items()
        },
        miss_caps=caps,
        per_class=per_class,
        confusion_matrix=[[cell.count for cell in row.predicted_as] for row in per_class.values()],
        reliability=_reliability(p, truth, groups[finite]),
        confident_errors=[
            Mistake(
                file=relative(scored.examples[finite[index]].path, root),
                truth=classes[truth[index]],
                predicted=classes[predicted[finite[index]]],
                probability=float(served[index]),
                uncertainty=float(uncertainty[index]),
                accepted=bool(accepted[finite[index]]),
            )
            for index in surest[wrong[surest]][:_MISTAKES]
        ],
        measure=name,
        threshold=None if certificate.threshold is None else certificate.threshold / scale,
        measures=rankings,
        over_thresholds=curves.over_thresholds(uncertainty, wrong),
        over_referral=curves.over_referral(uncertainty, wrong),
        densities=curves.densities(uncertainty, wrong),
        scatter={
            "probability": served[shown].tolist(),
            "uncertainty": uncertainty[shown].tolist(),
            "wrong": wrong[shown].tolist(),
        },
        settling=curves.settling(samples),
    )


def _of_class(label: str, classes: Sequence[str], scored: Scored, groups: Indices) -> ClassResult:
    index = classes.index(label)
    rows = scored.outcomes[0].present[label]
    predicted, accepted = scored.decisions.assessment.labels[rows, 0], scored.accepted[rows]
    slipped = accepted & (predicted != index)
    hits = np.column_stack([~accepted, slipped, predicted[:, None] == np.arange(len(classes))])
    referred, missed, *predicted_as = shares(hits, groups[rows])
    missed_as = dict(Counter(classes[other] for other in predicted[slipped]).most_common())
    return ClassResult(predicted_as[index], referred, missed, missed_as, predicted_as)


def _ranking(uncertainty: Floats, p: Floats, truth: Indices, wrong: Flags) -> Ranking:
    return Ranking(
        auroc=metrics.auroc(uncertainty, wrong),
        aurc=metrics.aurc(uncertainty, wrong),
        spearman=metrics.rank_correlation(uncertainty, p, truth),
        spearman_shuffled=metrics.shuffled_correlation(uncertainty, p, truth, seed=0),
    )


def _reliability(p: Floats, truth: Indices, groups: Indices) -> list[Bin]:
    bins, top, right = metrics.confidence_bins(p), p.max(axis=1), p.argmax(axis=1) == truth
    members = (bins == index for index in np.unique(bins))
    return [Bin(float(top[rows].mean()), share(right[rows], groups[rows])) for rows in members]
