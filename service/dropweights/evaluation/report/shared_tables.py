"""The tables that every task's report has. One that does not apply has no rows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from dropweights.evaluation.bounds import Check, Status
from dropweights.evaluation.comparison import Comparison
from dropweights.evaluation.report.formatting import (
    counted,
    limit,
    number,
    p_value,
    percent,
    points,
    span,
)
from dropweights.evaluation.report.table import Cell, Table
from dropweights.evaluation.results import Evaluation, Mistake
from dropweights.evaluation.subgroups import Subgroup
from dropweights.prediction import Reason

REASONS: dict[Reason, str] = {
    "uncertain": "Too uncertain",
    "unfamiliar_image": "Unlike the training images",
    "wrong_modality": "Wrong modality",
    "ineligible": "Not an eligible scan",
    "not_certified": "Not certified",
    "non_finite": "No valid score",
}

STATUSES: dict[Status, str] = {
    "confirmed": "Held",
    "within": "Held, but too few cases to confirm it",
    "above": "Exceeded, perhaps by chance",
    "broken": "Broken",
    "untested": "Not tested",
}

SCORES = {
    "nlpd": ("NLPD", "Surprise at the true label, in nats; lower is better"),
    "pll": ("PLL", "Predictive log-likelihood, −NLPD; higher is better"),
    "brier": ("Brier", "Squared error of the probabilities, 0 to 2; lower is better"),
    "rmse": ("RMSE", "Typical error of one class's probability; lower is better"),
    "crps": ("CRPS", "Error of each probability and its spread; lower is better"),
    "ece": ("ECE", "Gap between stated probability and accuracy; lower is better"),
    "aurc": ("AURC", "Mean error rate over all shares referred; lower is better"),
    "auroc": ("AUROC for errors", "How well uncertainty finds wrong labels; 0.5 is chance"),
}

RowName = Callable[[Check], str]


def limits(checks: Sequence[Check], name: RowName) -> Table:
    return Table(
        ("What is counted", "Limit", "Cases", "Rate", "Over all images", "p", "Result"),
        (
            (
                name(it),
                limit(it.limit),
                f"{it.errors:,} of {it.cases:,}",
                Cell(percent(it.rate), f"at most {percent(it.upper)}" if it.cases else ""),
                it.per_image,
                p_value(it.p_value if math.isnan(it.adjusted_p_value) else it.adjusted_p_value),
                _status(it),
            )
            for it in checks
        ),
        words=[6],
        title="The certified limits",
    )


def _status(check: Check) -> Cell:
    """A conformal level holds on average, so a rate is expected on either side of its limit."""
    if check.conformal and check.status in ("within", "above"):
        return Cell("As expected, within chance")
    return Cell(STATUSES[check.status], style=f"status {check.status}")


def referrals(r: Evaluation) -> Table:
    return Table(
        ("Reason for referral (an image can have several)", "Images", "Share of all images"),
        ((REASONS[why], it.count, it) for why, it in r.referred_by_reason.items() if it.count),
    )


def diagnostics(r: Evaluation) -> Table:
    return Table(
        ("Class", "Images", "Sensitivity", "Specificity", "PPV", "NPV", "ROC AUC"),
        (
            (
                name,
                Cell(f"{it.prevalence.count:,}", f"of {it.prevalence.total:,}"),
                *(it.sensitivity, it.specificity, it.ppv, it.npv),
                Cell(number(it.roc_auc), span(it.roc_auc_interval)),
            )
            for name, it in r.diagnostics.items()
        ),
        title="Diagnostic accuracy, over accepted and referred images",
    )


def stated_prevalence(r: Evaluation) -> Table:
    return Table(
        ("Class", "Prevalence here", "Stated prevalence", "PPV there", "NPV there"),
        (
            (name, *map(percent, (it.prevalence.value, *vars(it.stated).values())))
            for name, it in r.diagnostics.items()
            if it.stated
        ),
    )


def subgroups(r: Evaluation, name: RowName) -> Iterator[Table]:
    """For each column, its decisions and limits, and then its sensitivities and specificities."""
    for column, members in groupby(r.subgroups, lambda it: it.column):
        found = list(members)
        yield Table(
            (column, "Images", "Right answers", "Accepted", "Certified limits"),
            (
                (
                    it.level,
                    Cell(f"{it.images:,}", counted(it.groups, "group")),
                    *(it.right, it.accepted, _worst(it, name)),
                )
                for it in found
            ),
            words=[4],
            title=f"By {column}",
        )
        yield Table(
            ("Class", column, "Images", "Sensitivity", "Specificity"),
            (
                (label, it.level, rates.sensitivity.total, rates.sensitivity, rates.specificity)
                for label in r.diagnostics
                for it in found
                for rates in [it.diagnostics[label]]
            ),
            words=[1],
        )


def _worst(subgroup: Subgroup, name: RowName) -> Cell:
    """The result of the subgroup's worst limits, and their counts."""
    checks = [it for it in subgroup.checks if not it.conformal or it.status == "broken"]
    order: tuple[Status, ...] = ("broken", "above", "within", "confirmed", "untested")
    status = min((it.status for it in checks), key=order.index, default=order[-1])
    worst = [it for it in checks if it.status == status][: None if status in order[:2] else 1]
    counts = [f"{name(it)}: {it.errors:,} of {it.cases:,}" for it in worst if it.cases]
    if status == "confirmed" and not all(it.cases for it in checks):
        return Cell("Held, where there were cases", "; ".join(counts), "status within")
    return Cell(STATUSES[status], "; ".join(counts), f"status {status}")


def comparison(other: Comparison | None) -> Table:
    return Table(
        ("Mean over patients", "This model", "The other", "Difference, points", "p", "Result"),
        (
            (
                Cell(name, counted(it.groups, "group")),
                *map(percent, (it.ours, it.theirs)),
                Cell(points(it.difference), f"{points(it.low)} to {points(it.high)}"),
                p_value(it.adjusted_p_value),
                Cell(
                    ("Higher" if it.difference > 0 else "Lower") if it.clear else "Not clear",
                    f"higher in {it.higher:,}, lower in {it.lower:,}",
                    "status" if it.clear else "",
                ),
            )
            for name, it in (other.figures if other else {}).items()
        ),
        words=[5],
        title=f"Against {other.model} version {other.version}" if other else "",
    )


def mistakes(listed: Sequence[Mistake]) -> Table:
    accepted = Cell("Accepted", style="status bad")
    return Table(
        ("File", "Truth", "Labelled as", "Probability", "Uncertainty", "Decision"),
        (
            (
                *(Cell(it.file, style="file"), it.truth, it.predicted),
                *(percent(it.probability), number(it.uncertainty)),
                accepted if it.accepted else "Referred",
            )
            for it in listed
        ),
        words=[1, 2, 5],
        title="The most confident errors",
        brief=5,
    )


def scores(r: Evaluation, meanings: Mapping[str, tuple[str, str]]) -> Table:
    rows = ((name, number(getattr(r, key)), meaning) for key, (name, meaning) in meanings.items())
    return Table(("Score", "Value", "Meaning"), rows, words=[2], title="Scores for specialists")


def unreadable(r: Evaluation) -> Table:
    rows = ((Cell(it.file, style="file"), it.error) for it in r.unreadable)
    return Table(("File", "Why"), rows, words=[1], title="Images that could not be read")
