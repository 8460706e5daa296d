"""A table that both the terminal and the page can show."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from dropweights.evaluation.intervals import Estimate
from dropweights.evaluation.report.formatting import interval, percent


@dataclass(frozen=True)
class Cell:
    """`detail` goes on a line below. `style` is a class of the style sheet, such as `broken`."""

    text: str
    detail: str = ""
    style: str = ""


class Table:
    """The first column and those in `words` are text, and the others figures.

    A terminal shows only the first `brief` rows.
    """

    def __init__(
        self,
        headers: Sequence[str],
        rows: Iterable[Iterable[str | int | Estimate | Cell]],
        words: Collection[int] = (),
        title: str = "",
        brief: int | None = None,
    ) -> None:
        self.headers, self.words, self.title, self.brief = headers, {0, *words}, title, brief
        self.rows = [[as_cell(value) for value in row] for row in rows]


def as_cell(value: str | int | Estimate | Cell) -> Cell:
    match value:
        case Estimate():
            return Cell(percent(value.value), interval(value))
        case int():
            return Cell(f"{value:,}")
        case str():
            return Cell(value)
    return value
