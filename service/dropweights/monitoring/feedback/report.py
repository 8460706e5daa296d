"""A monitoring report for a terminal, as JSON, and as one page."""

from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console

from dropweights.errors import printable
from dropweights.evaluation.report import page, terminal
from dropweights.evaluation.report.formatting import UNDEFINED, counted, number, percent
from dropweights.evaluation.report.shared_tables import STATUSES
from dropweights.evaluation.report.table import Cell, Table
from dropweights.monitoring.feedback.results import Check, Findings, Part, VersionReport
from dropweights.monitoring.feedback.verdict import (
    Names,
    judge,
    limit_name,
    month_title,
    scanner_title,
    title,
)

_GRAVITY = ("broken", "above", "untested", "within", "confirmed")
_DETAILS = ("months_and_scanners", "each_limit")
"""Tables that the page folds away, and a terminal leaves out."""


def as_json(found: Findings, names: Names) -> bytes:
    return msgspec.json.encode(
        {"broken": found.broken, "verdict": judge(found, names), **vars(found)}
    )


def show(found: Findings, names: Names) -> None:
    console, verdict = Console(markup=False, emoji=False, highlight=False), judge(found, names)
    terminal.print_verdict(console, verdict)
    for version in found.versions:
        console.print(f"\n{printable(title(version))}", style="bold underline")
        for name, table in tables(version, names).items():
            if name not in _DETAILS:
                terminal.print_table(console, table)


def render(found: Findings, names: Names) -> str:
    versions = [(title(it), it, _tiles(it), tables(it, names)) for it in found.versions]
    return page.fill(
        "monitor.html.jinja",
        found=found,
        verdict=judge(found, names),
        versions=versions,
        details=_DETAILS,
    )


def tables(it: VersionReport, names: Names) -> dict[str, Table]:
    limits, parts = (
        map(_limit, it.total.checks),
        (*it.months, *it.scanners, *it.months_and_scanners),
    )
    in_parts = (
        (_place(part, names), *_limit(each)) for part in parts for each in part.checks if each.cases
    )
    shifts: Iterable[list[Cell | str]] = (
        [
            scanner_title(each.scanner, names),
            counted(each.cases, "patient" if each.of_patients else "unnamed image"),
            Cell(
                f"Shifted on {each.alarm}", "" if each.decisive else "It only alerts.", "status bad"
            )
            if each.alarm
            else Cell("No shift found"),
        ]
        for each in it.shifts
    )
    headers = ["Limit", "Patients", "Errors", "Rate", "Result"]
    return {
        "limits": Table(headers, limits, [4], "Certified limits, over the whole period"),
        "months": _parts("By month", it.months, names),
        "scanners": _parts("By scanner", it.scanners, names),
        "shifts": Table(["Scanner", "Cases", "Result"], shifts, [2], "The test for shift"),
        "months_and_scanners": _parts("By month and scanner", it.months_and_scanners, names),
        "each_limit": Table(
            ["Part", *headers], in_parts, [1, 5], "Each limit by month and scanner"
        ),
    }


def _tiles(it: VersionReport) -> dict[str, Cell]:
    total = it.total
    return {
        "Answers": Cell(f"{total.answers:,}", f"for {counted(total.patients, 'patient')}"),
        "Accepted": Cell(percent(total.coverage), f"{total.suspended:,} referred for a shift"),
        "Labelled, of accepted": Cell(percent(total.labelled_accepted)),
        "Labelled, of referred": Cell(percent(total.labelled_referred)),
    }


def _parts(name: str, parts: Sequence[Part], names: Names) -> Table:
    def row(part: Part) -> list[Cell | str | int]:
        tested = [it for it in part.checks if it.cases]
        worst = min(tested, key=lambda it: _GRAVITY.index(it.status), default=None)
        errors = [it for it in tested if it.kind == "selective"]
        return [
            _place(part, names),
            part.answers,
            Cell(percent(part.coverage), f"{part.suspended:,} suspended" * bool(part.suspended)),
            Cell(percent(part.labelled_accepted), f"{percent(part.labelled_referred)} of referred"),
            Cell(number(part.novelty_rank), f"score {number(part.score_rank)}"),
            _rate(max(errors, key=lambda it: it.rate)) if errors else UNDEFINED,
            _status(worst, worst.status != "confirmed") if worst else "No labels",
        ]

    headers = [name.removeprefix("By ").capitalize(), "Answers", "Accepted"]
    headers += ["Labelled, of accepted", "Novelty rank", "Error rate", "Limits"]
    return Table(headers, map(row, parts), [6], name)


def _place(part: Part, names: Names) -> Cell:
    scanner = scanner_title(part.scanner, names) if part.scanner else ""
    return Cell(month_title(part.month), scanner) if part.month else Cell(scanner)


def _limit(check: Check) -> list[Cell | str | int]:
    return [limit_name(check), check.cases, check.errors, _rate(check), _status(check)]


def _rate(check: Check) -> Cell:
    bounds = f"{percent(check.low)} to {percent(check.high)}"
    return Cell(percent(check.rate), bounds if check.cases else "")


def _status(check: Check, named: bool = False) -> Cell:
    return Cell(STATUSES[check.status], limit_name(check) * named, f"status {check.status}")
