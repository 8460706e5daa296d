"""CSV tables as people and spreadsheets save them."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dropweights.datasets.names import fold, tidy
from dropweights.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Table:
    """`rows` is by line number and then by folded column name, which `headings` spells as typed."""

    headings: dict[str, str]
    rows: dict[int, dict[str, str]]


def read_table(file: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """The header is the first line that holds the `required` names, and it sets the separator.

    Every row has a cell for each heading and each `optional` name. A required or optional name
    may head only one column, and any other that is repeated is left out.
    """
    try:
        lines = io.StringIO(file.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    start, separator, typed = _find_header(file, lines, required)
    header = [fold(cell) for cell in typed]
    counts = Counter(header)
    headings = {k: tidy(it) for k, it in zip(header, typed, strict=True) if k and counts[k] == 1}
    names = [*required, *optional]
    for name in names:
        if counts[name] > 1:
            raise InputError(f"{file} has more than one {name!r} column; keep one")

    # Strict, because an unclosed quote would otherwise swallow every later row.
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows: dict[int, dict[str, str]] = {}
    line = start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{file} line {line} has more cells than the header; "
                    f"put quotes around any value that holds {separator!r}"
                )
            if any(cells) and [fold(cell) for cell in cells] != header:
                named = dict(zip(header, cells, strict=False))
                rows[line] = {name: named.get(name, "") for name in (*names, *headings)}
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file} line {line} is not CSV ({error}); check its quotes") from None
    return Table(headings, rows)


def _find_header(
    file: Path, lines: Sequence[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header's line number, separator and cells."""
    for number, line in enumerate(lines[:_HEADER_WITHIN], start=1):
        for separator in _SEPARATORS:
            clipped = [line[: csv.field_size_limit()]]
            cells = next(csv.reader(clipped, delimiter=separator, skipinitialspace=True), [])
            if set(required) <= set(map(fold, cells)):
                return number, separator, cells
    raise InputError(
        f"{file} has no header with the columns {' and '.join(required)} in its first "
        f"{_HEADER_WITHIN} lines; give the columns those names, and save it as 'CSV UTF-8'"
    )
