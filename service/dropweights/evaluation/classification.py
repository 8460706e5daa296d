"""From a classifier's answers on labelled images to every figure of an evaluation."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dropweights.evaluation import curves, metrics
from dropweights.evaluation.curves import Curve
from dropweights.evaluation.intervals import Estimate, share, shares
from dropweights.evaluation.overview import (
    MISTAKES,
    SCATTER_POINTS,
    Columns,
    case_name,
    no_valid_score,
    overview,
    reliability,
)
from dropweights.evaluation.results import Evaluation, Mistake
from dropweights.evaluation.scoring import Scored
from dropweights.segmentation.output_folder import encodable
from dropweights.tasks.registry import task_of
from dropweights.uncertainty.measures import Flags, Floats, Indices, MeasureName, measure


@dataclass(frozen=True)
class ClassResult:
    """Shares of one class's images: labelled right, referred, and accepted under another label.

    `missed_as` counts the missed images by the label that they were given.
    """

    recall: Estimate
    referred: Estimate
    missed: Estimate
    missed_as: dict[str, int]
    predicted_as: list[Estimate]


@dataclass(frozen=True)
class Ranking:
    """How well one measure puts wrong answers last."""

    auroc: float
    aurc: float
    spearman: float
    spearman_shuffled: float


@dataclass(frozen=True)
class ClassificationResults(Evaluation):
    """Uncertainties are `measure` on a scale of 0 to 1, but for `settling`.

    `unknown_predicted_as` is a row of the confusion matrix for the labels that the model lacks.
    """

    accuracy: float
    accuracy_interval: tuple[float, float]
    nlpd: float
    pll: float
    rmse: float
    crps: float
    brier: float
    ece: float
    aurc: float
    auroc: float

    accepted_accuracy: Estimate
    referred_accuracy: Estimate
    with_reader: dict[str, float]

    per_class: dict[str, ClassResult]
    confusion_matrix: list[list[int]]
    unknown_predicted_as: list[Estimate]
    confident_errors: list[Mistake]

    measure: MeasureName
    threshold: float | None
    measures: dict[MeasureName, Ranking]
    over_thresholds: Curve
    over_referral: Curve
    densities: Curve
    scatter: Curve


def analyse(scored: Scored, root: Path) -> ClassificationResults:
    """Files are named from `root`. Figures made from probabilities skip non-finite answers."""
    assessment, every_truth = scored.decisions.assessment, scored.observed["truth"]
    assert assessment.samples is not None
    finite = np.flatnonzero(np.isfinite(assessment.samples).all(axis=(1, 2, 3)))
    if not len(finite):
        raise no_valid_score()

    classes, certificate = scored.manifest.classes, scored.manifest.certificate
    name, groups, predicted = certificate.target.measure, scored.groups, assessment.labels[:, 0]
    accepted, right = scored.accepted, ~scored.wrong
    accuracy = share(right, groups)
    per_class = {label: _of_class(scored, index) for index, label in enumerate(classes)}

    samples, truth, wrong = assessment.samples[finite], every_truth[finite], ~right[finite]
    measures = measure(samples)
    p, scale = measures.probabilities, curves.ceiling(name, len(classes))
    uncertainty = measures[name] / scale
    served = p[np.arange(len(p)), predicted[finite]]
    rankings = {each: _ranking(measures[each], p, truth, wrong) for each in curves.MEASURES}
    nlpd, truths = metrics.nlpd(p, truth), _true_labels(scored)
    surest = np.argsort(uncertainty, kind="stable")
    shown = np.sort(np.random.default_rng(certificate.seed).permutation(len(p))[:SCATTER_POINTS])

    return ClassificationResults(
        **overview(scored, root, (example.label for example in scored.examples)),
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
        per_class=per_class,
        confusion_matrix=[[cell.count for cell in row.predicted_as] for row in per_class.values()],
        unknown_predicted_as=_of_class(scored, -1).predicted_as,
        reliability=reliability(p, truth, groups[finite]),
        confident_errors=[
            Mistake(
                file=case_name(scored.examples[finite[index]], root),
                truth=truths[finite[index]],
                predicted=classes[predicted[finite[index]]],
                probability=float(served[index]),
                uncertainty=float(uncertainty[index]),
                accepted=bool(accepted[finite[index]]),
            )
            for index in surest[wrong[surest]][:MISTAKES]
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


def columns(scored: Scored) -> Columns:
    """Each image's truth and answer."""
    decisions, probabilities = scored.decisions, scored.outcomes[0].probabilities
    answers = list(task_of(scored.manifest).describe(decisions.assessment, decisions.by_question))
    return {
        "truth": _true_labels(scored),
        "label": [answer["label"] for answer in answers],
        "prediction_set": ["|".join(answer["prediction_set"] or ()) for answer in answers],
        **{f"probability_{name}": p.tolist() for name, p in probabilities.items()},
    }


def _true_labels(scored: Scored) -> list[str]:
    """As the model spells them, if it knows them."""
    pairs = zip(scored.observed["truth"], scored.examples, strict=True)
    return [scored.manifest.classes[i] if i >= 0 else encodable(it.label) for i, it in pairs]


def _of_class(scored: Scored, index: int) -> ClassResult:
    classes, rows = scored.manifest.classes, scored.observed["truth"] == index
    predicted, accepted = scored.decisions.assessment.labels[rows, 0], scored.accepted[rows]
    right = predicted == index
    slipped, given = accepted & ~right, predicted[:, None] == np.arange(len(classes))
    hits = np.column_stack([right, ~accepted, slipped, given])
    recall, referred, missed, *predicted_as = shares(hits, scored.groups[rows])
    missed_as = dict(Counter(classes[other] for other in predicted[slipped]).most_common())
    return ClassResult(recall, referred, missed, missed_as, predicted_as)


def _ranking(uncertainty: Floats, p: Floats, truth: Indices, wrong: Flags) -> Ranking:
    return Ranking(
        auroc=metrics.auroc(uncertainty, wrong),
        aurc=metrics.aurc(uncertainty, wrong),
        spearman=metrics.rank_correlation(uncertainty, p, truth),
        spearman_shuffled=metrics.shuffled_correlation(uncertainty, p, truth, seed=0),
    )
