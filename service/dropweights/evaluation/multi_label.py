"""From a multi-label release's answers to every figure of an evaluation.

A *cell* is one finding of one image. Cells whose truth is not known count in no figure.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dropweights.datasets.names import listed
from dropweights.errors import InputError
from dropweights.evaluation import curves, metrics
from dropweights.evaluation.intervals import Estimate, share
from dropweights.evaluation.overview import (
    MISTAKES,
    Columns,
    case_name,
    no_valid_score,
    overview,
    reliability,
)
from dropweights.evaluation.results import Evaluation, Mistake
from dropweights.evaluation.scoring import Question, Scored
from dropweights.uncertainty.measures import Floats, Indices, MeasureName

_SETTLING_CELLS = 20_000


@dataclass(frozen=True)
class FindingResult:
    """Over the images whose truth for the finding is `known`.

    `auroc` and `aurc` are of its uncertainty as a detector of its errors.
    """

    certified: bool
    known: int
    unknown: int
    accuracy: Estimate
    accepted: Estimate
    accepted_accuracy: Estimate
    nlpd: float = np.nan
    brier: float = np.nan
    ece: float = np.nan
    aurc: float = np.nan
    auroc: float = np.nan


@dataclass(frozen=True)
class MultiLabelResults(Evaluation):
    """`accepted` is of whole answers. The next two, `reliability` and `settling` pool cells."""

    accepted_cells: Estimate
    accepted_cell_accuracy: Estimate
    per_finding: dict[str, FindingResult]
    confident_errors: list[Mistake]
    measure: MeasureName


def analyse(scored: Scored, root: Path) -> MultiLabelResults:
    """Files are named from `root`. Figures made from probabilities skip non-finite answers."""
    classes, assessment = scored.manifest.classes, scored.decisions.assessment
    truth, p = scored.observed["truth"], assessment.measures.probabilities
    known, wrong = truth >= 0, assessment.labels != truth
    if not known.any():
        raise InputError(
            "the data says nothing about any of the model's findings; "
            f"give it a column for each of {listed(classes, len(classes))}"
        )
    usable = known & np.isfinite(p)
    if not usable.any():
        raise no_valid_score()

    accepted = np.column_stack([question.accepted for question in scored.questions])
    groups = np.broadcast_to(scored.groups[:, None], truth.shape)
    name = scored.manifest.certificate.target.measure
    uncertainty = assessment.scores / curves.ceiling(name, 2)
    errors = np.argwhere(usable & wrong)[np.argsort(uncertainty[usable & wrong], kind="stable")]
    random = np.random.default_rng(scored.manifest.certificate.seed)
    rows, findings = random.permutation(np.argwhere(usable))[:_SETTLING_CELLS].T
    assert assessment.samples is not None
    labels = (label for it in scored.examples if it.findings for label in it.findings.present)

    def mistake(row: int, index: int) -> Mistake:
        given, said = assessment.labels[row, index], (f"no {classes[index]}", classes[index])
        return Mistake(
            file=case_name(scored.examples[row], root),
            truth=said[1 - given],
            predicted=said[given],
            probability=float(_both(p[row, index])[given]),
            uncertainty=float(uncertainty[row, index]),
            accepted=bool(accepted[row, index]),
        )

    return MultiLabelResults(
        **overview(scored, root, labels),
        accepted_cells=share(accepted[known], groups[known]),
        accepted_cell_accuracy=share(~wrong[known & accepted], groups[known & accepted]),
        per_finding={
            finding: _of_finding(scored, question, scores)
            for finding, question, scores in zip(
                classes, scored.questions, uncertainty.T, strict=True
            )
        },
        confident_errors=[mistake(*cell) for cell in errors[:MISTAKES]],
        measure=name,
        reliability=reliability(_both(p[usable]), truth[usable], groups[usable]),
        settling=curves.settling(_both(assessment.samples[rows, :, :, findings])),
    )


def columns(scored: Scored) -> Columns:
    """For each finding, each image's truth and answer. A truth that is not known is blank."""
    found: Columns = {}
    for name, question in zip(scored.manifest.classes, scored.questions, strict=True):
        outcomes = question.outcomes
        pairs = zip(outcomes.present[name].tolist(), outcomes.known, strict=True)
        found |= {
            f"truth_{name}": [present if known else None for present, known in pairs],
            f"present_{name}": outcomes.gives[name].tolist(),
            f"probability_{name}": outcomes.probabilities[name].tolist(),
            f"decision_{name}": np.where(question.accepted, "accept", "refer").tolist(),
        }
    return found


def _of_finding(scored: Scored, question: Question, uncertainty: Floats) -> FindingResult:
    name, outcomes, groups = str(question.finding), question.outcomes, scored.groups
    known, wrong, p = outcomes.known, outcomes.wrong, outcomes.probabilities[name]
    kept, usable, scores = known & question.accepted, known & np.isfinite(p), {}
    if usable.any():
        both, truth = _both(p[usable]), outcomes.present[name][usable].astype(np.int64)
        scores = _scores(both, truth) | {
            "aurc": metrics.aurc(uncertainty[usable], wrong[usable]),
            "auroc": metrics.auroc(uncertainty[usable], wrong[usable]),
        }
    return FindingResult(
        certified=scored.manifest.certificate.findings[name].threshold is not None,
        known=int(known.sum()),
        unknown=int((~known).sum()),
        accuracy=share(~wrong[known], groups[known]),
        accepted=share(question.accepted[known], groups[known]),
        accepted_accuracy=share(~wrong[kept], groups[kept]),
        **scores,
    )


def _scores(both: Floats, truth: Indices) -> dict[str, float]:
    """The Brier score is the usual one for two classes, of the finding's probability alone."""
    return {
        "nlpd": metrics.nlpd(both, truth),
        "brier": metrics.brier(both, truth) / 2,
        "ece": metrics.ece(both, truth),
    }


def _both(present: Floats) -> Floats:
    """[...] to [..., 2]: the probabilities of absent and of present."""
    return np.stack([1 - present, present], axis=-1)
