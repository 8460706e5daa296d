"""An evaluation for a terminal, and as JSON."""

import re
from typing import Any

import rich.table
from pydantic_core import to_json
from rich import box
from rich.console import Console

from dropweights.errors import printable
from dropweights.evaluation.report import shared_tables
from dropweights.evaluation.report.formatting import counted
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.report.table import Cell, Table
from dropweights.evaluation.report.verdict import Verdict, judge
from dropweights.evaluation.results import Evaluation

_ROOMY_COLUMNS = 6
_COLOURS = {"good": "green", "caution": "yellow", "bad": "red"}


def as_json(view: Presentation[Any]) -> bytes:
    """One line of UTF-8, with null for what is undefined."""
    return to_json({"verdict": judge(view), **vars(view.results)}, inf_nan_mode="null")


def show(view: Presentation[Any]) -> None:
    """Print the verdict and the tables. Labels and file names are never read as markup."""
    console = Console(markup=False, emoji=False, highlight=False)
    r: Evaluation = view.results
    verdict = judge(view)
    size = f"{counted(r.images, 'image')} in {counted(r.groups, 'group')}"
    console.print(f"{r.model} version {r.version} on {printable(r.split or 'all')}: {size}\n")
    print_verdict(console, verdict)
    console.print("\nThe range under a figure is its 95% interval.")

    tiles = view.tiles()
    for table in (
        Table(list(tiles), [tiles.values()], words=range(len(tiles))),
        shared_tables.referrals(r),
        shared_tables.limits(r.checks if r.certificate.certified else [], view.row_name),
        shared_tables.diagnostics(r),
        shared_tables.stated_prevalence(r),
        *view.tables().values(),
        *shared_tables.subgroups(r, view.row_name),
        shared_tables.comparison(r.comparison),
        shared_tables.unreadable(r),
    ):
        print_table(console, table)


def print_verdict(console: Console, verdict: Verdict) -> None:
    console.print(printable(verdict.headline), style=f"bold {_COLOURS[verdict.tone]}")
    console.print(printable(verdict.advice), end="\n\n")
    for warning in verdict.warnings:
        console.print(f"Warning: {printable(warning)}", style="yellow")
    for term in verdict.terms:
        console.print(f"Certificate: {printable(term)}")
    for finding in verdict.findings:
        console.print(f"- {printable(finding)}")


def print_table(console: Console, table: Table) -> None:
    """Nothing is printed for a table without rows."""
    if not table.rows:
        return
    gap = 0 if len(table.headers) > _ROOMY_COLUMNS else 1
    grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, gap, 0, 0))
    for index, header in enumerate(table.headers):
        side: Any = "left" if index in table.words else "right"
        grid.add_column(printable(header), overflow="fold", justify=side)
    for row in table.rows[: table.brief]:
        grid.add_row(*map(_lines, row))
    console.print()
    if table.title:
        console.print(printable(table.title), style="bold")
    console.print(grid)


def _lines(cell: Cell) -> str:
    """A short interval keeps a table of four of them within 80 columns."""
    detail = re.sub(r"(?<=\d)%? to (?=[\d>])", "–", cell.detail)
    return "\n".join(map(printable, filter(None, (cell.text, detail))))
