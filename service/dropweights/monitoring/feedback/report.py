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
from dropweights.monitoring.feedback.verdict import Names, judge, limit_name, scanner_title, title

_GRAVITY = ("broken", "above", "untested", "within", "confirmed")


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
            if name != "months_and_scanners":
                terminal.print_table(console, table)


def render(found: Findings, names: Names) -> str:
    versions = [(title(it), it, _tiles(it), tables(it, names)) for it in found.versions]
    return page.fill(
        "monitor.html.jinja", found=found, verdict=judge(found, names), versions=versions
    )


def tables(it: VersionReport, names: Names) -> dict[str, Table]:
    limits: Iterable[list[Cell | str | int]] = (
        [limit_name(each).capitalize(), each.cases, each.errors, _rate(each), _status(each)]
        for each in it.total.checks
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
        "limits": Table(headers, limits, [4], "Certified limits"),
        "months": _parts("By month", it.months, names),
        "scanners": _parts("By scanner", it.scanners, names),
        "shifts": Table(["Scanner", "Cases", "Result"], shifts, [2], "The test for shift"),
        "months_and_scanners": _parts("By month and scanner", it.months_and_scanners, names),
    }


def _tiles(it: VersionReport) -> dict[str, Cell]:
    total = it.total
    return {
        "Answers": Cell(f"{total.answers:,}", f"for {counted(total.patients, 'patient')}"),
        "Accepted": Cell(percent(total.coverage), f"{total.suspended:,} referred for a shift"),
        "Accepted answers labelled": Cell(percent(total.labelled_accepted)),
        "Referred answers labelled": Cell(percent(total.labelled_referred)),
    }


def _parts(name: str, parts: Sequence[Part], names: Names) -> Table:
    def row(part: Part) -> list[Cell | str | int]:
        scanner = scanner_title(part.scanner, names) if part.scanner else ""
        tested = [it for it in part.checks if it.cases]
        worst = min(tested, key=lambda it: _GRAVITY.index(it.status), default=None)
        errors = [it for it in tested if it.kind == "selective"]
        return [
            Cell(part.month or scanner, scanner if part.month else ""),
            part.answers,
            Cell(percent(part.coverage), f"{part.suspended:,} suspended" * bool(part.suspended)),
            Cell(percent(part.labelled_accepted), percent(part.labelled_referred)),
            Cell(number(part.novelty_rank), number(part.score_rank)),
            _rate(max(errors, key=lambda it: it.rate)) if errors else UNDEFINED,
            _status(worst, worst.status != "confirmed") if worst else "No labels",
        ]

    headers = [name.removeprefix("By ").capitalize(), "Answers", "Accepted"]
    headers += ["Labelled: accepted, referred", "Rank: novelty, score", "Error rate", "Limits"]
    return Table(headers, map(row, parts), [6], name)


def _rate(check: Check) -> Cell:
    bounds = f"{percent(check.low)} to {percent(check.high)}"
    return Cell(percent(check.rate), bounds if check.cases else "")


def _status(check: Check, named: bool = False) -> Cell:
    return Cell(STATUSES[check.status], limit_name(check) * named, f"status {check.status}")
