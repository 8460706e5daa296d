"""An evaluation for a terminal, and as JSON."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Column, Table

from dropweights.errors import printable
from dropweights.evaluation.intervals import Estimate
from dropweights.evaluation.report.verdict import (
    MASK_SCORES,
    OVERLAPS,
    REASONS,
    SCORES,
    STATUSES,
    AnyResults,
    checks,
    counted,
    interval,
    judge,
    number,
    percent,
    span,
    title,
)
from dropweights.evaluation.results import MaskResults, Results

_COLOURS = {"good": "green", "caution": "yellow", "bad": "red"}
_MISTAKES = 5

Rows = tuple[Sequence[str], Iterable[Sequence[str]]]
"""A table's headers and its rows."""


def as_json(results: AnyResults) -> bytes:
    """One line of UTF-8, with null for what is undefined."""
    return to_json({"verdict": judge(results), **vars(results)}, inf_nan_mode="null")


def show(r: AnyResults) -> None:
    """Print the verdict and the main tables. Labels and file names are never read as markup."""
    console = Console(markup=False, emoji=False, highlight=False)

    verdict = judge(r)
    size = f"{counted(r.images, 'image')} in {counted(r.groups, 'group')}"
    console.print(f"{r.model} version {r.version} on {printable(r.split or 'all')}: {size}\n")
    console.print(printable(verdict.headline), style=f"bold {_COLOURS[verdict.tone]}")
    console.print(verdict.advice, end="\n\n")
    for warning in verdict.warnings:
        console.print(f"Warning: {printable(warning)}", style="yellow")
    for finding in verdict.findings:
        console.print(f"- {printable(finding)}")

    tables = _of_masks(r) if isinstance(r, MaskResults) else _of_labels(r)
    unreadable: Rows = ("Could not be read", "Why"), ((f.file, f.error) for f in r.unreadable)
    for headers, rows in (*tables, unreadable):
        grid = Table(*(Column(header, overflow="fold") for header in headers), box=box.SIMPLE_HEAD)
        for row in rows:
            grid.add_row(*map(printable, row))
        if grid.row_count:
            console.print(grid)


def _decisions(r: AnyResults, shares: dict[str, Estimate]) -> Iterator[Rows]:
    shares = shares | {"Accepted": r.accepted}
    shares |= {
        f"Referred: {REASONS[why].lower()}": e for why, e in r.referred_by_reason.items() if e.count
    }
    yield (
        ("", "Images", "Share", "95% interval"),
        ((n, f"{e.count}/{e.total}", percent(e.value), interval(e)) for n, e in shares.items()),
    )
    yield (
        ("Bound", "Limit", "Cases", "Rate", "Per image", "Result"),
        (
            (name, percent(c.limit), f"{c.errors}/{c.cases}", *rates, STATUSES[c.status])
            for name, c in checks(r).items()
            for rates in [(percent(c.rate), percent(c.per_image.value))]
        ),
    )


def _scores(r: AnyResults, scores: dict[str, tuple[str, str]]) -> Rows:
    return (
        ("Score", "Value", "Meaning"),
        ((name, number(getattr(r, key)), meaning) for key, (name, meaning) in scores.items()),
    )


def _of_labels(r: Results) -> Iterator[Rows]:
    right = r.accepted_accuracy.count + r.referred_accuracy.count
    overall = Estimate(right, r.images, r.accuracy, *r.accuracy_interval)
    yield from _decisions(r, {"Accuracy": overall, "Accuracy when accepted": r.accepted_accuracy})
    yield (
        ("Class", "Images", "Recall", "95% interval", "Referred", "Missed"),
        (
            (
                name,
                str(c.recall.total),
                percent(c.recall.value),
                interval(c.recall),
                percent(c.referred.value),
                percent(c.missed.value),
            )
            for name, c in r.per_class.items()
        ),
    )
    # A list, since a matrix of 20 named classes fits no terminal.
    confusions = [
        (count, truth, predicted)
        for truth, row in zip(r.classes, r.confusion_matrix, strict=True)
        for predicted, count in zip(r.classes, row, strict=True)
        if count and truth != predicted
    ]
    yield (
        ("Commonest confusions", "Labelled as", "Images"),
        ((a, b, str(count)) for count, a, b in sorted(confusions, reverse=True)[:_MISTAKES]),
    )
    yield _scores(r, SCORES)
    yield (
        ("Most confident errors", "Truth", "Labelled as", "Probability"),
        (
            (m.file, m.truth, m.predicted, percent(m.probability))
            for m in r.confident_errors[:_MISTAKES]
        ),
    )


def _of_masks(r: MaskResults) -> Iterator[Rows]:
    yield (
        ("At source size", "Value", "95% interval"),
        ((n, number(getattr(r, key)), span(r.intervals[key])) for key, (n, _) in OVERLAPS.items()),
    )
    yield from _decisions(r, {f"Dice below {r.dice_floor:g}": r.poor})
    yield (
        ("Class", "Images", "IoU", "Recall", "Precision"),
        (
            (name, str(c.images), *map(number, (c.iou, c.recall, c.precision)))
            for name, c in r.per_class.items()
        ),
    )
    yield _scores(r, MASK_SCORES)
    yield (
        ("Uncertainty", "AUROC for wrong pixels"),
        ((title(name), number(v)) for name, v in r.pixel_auroc.items()),
    )
    for heading, cases in (("Worst cases", r.worst), ("Best cases", r.best)):
        yield (
            (heading, "IoU", "Dice", "Score", "Decision"),
            [
                (
                    c.file,
                    *map(number, (c.iou, c.dice, c.score)),
                    "accept" if c.accepted else "refer",
                )
                for c in cases
            ],
        )
