"""CSV tables as people and spreadsheets save them."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dropweights.datasets.names import fold, tidy, word
from dropweights.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Table:
    """`rows` is by line number and then by folded column name, which `headings` spells as typed.

    `found` gives the headings that could be each wanted column, best first.
    """

    headings: dict[str, str]
    found: dict[str, list[str]]
    rows: dict[int, dict[str, str]]


def read_table(file: Path, columns: Mapping[str, Sequence[str]]) -> Table:
    """`columns` gives each wanted column's names, best first. The first column must be there.

    The header is the first line that names the most of them, and it sets the separator. Every row
    has a cell for each heading, and one under each key of `columns`. Headings that are repeated
    are left out.
    """
    table, rows = stream_table(file, columns)
    table.rows.update(rows)
    return table


def stream_table(
    file: Path, columns: Mapping[str, Sequence[str]]
) -> tuple[Table, Iterator[tuple[int, dict[str, str]]]]:
    """As `read_table`, but the table has no rows: they come one by one, with their line numbers."""
    try:
        lines = io.StringIO(file.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    start, separator, typed = _find_header(file, lines, columns)
    header, found = [fold(cell) for cell in typed], _matches(typed, columns)
    counts = Counter(header)
    headings = {k: tidy(it) for k, it in zip(header, typed, strict=True) if k and counts[k] == 1}
    for name in (it for names in found.values() for it in names if counts[it] > 1):
        raise InputError(f"{file} has more than one {name!r} column; keep one")
    sources = {name: name for name in headings} | {
        k: next(iter(it), None) for k, it in found.items()
    }
    return Table(headings, found, {}), _rows(file, lines, start, separator, header, sources)


def _rows(
    file: Path,
    lines: Sequence[str],
    start: int,
    separator: str,
    header: Sequence[str],
    sources: Mapping[str, str | None],
) -> Iterator[tuple[int, dict[str, str]]]:
    # Strict, because an unclosed quote would otherwise swallow every later row.
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(
                    f"{file} line {line} has more cells than the header; "
                    f"put quotes around any value that holds {separator!r}"
                )
            repeats_header = len(cells) == len(header) and all(map(_spells, cells, header))
            if any(cells) and not repeats_header:
                named = dict[str | None, str](zip(header, cells, strict=False))
                yield line, {key: named.get(name, "") for key, name in sources.items()}
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file} line {line} is not CSV ({error}); check its quotes") from None


def _spells(cell: str, heading: str) -> bool:
    # Folding is slow, and most cells are ids that it would only put in lower case.
    return (cell.lower() if cell.isascii() and cell.isalnum() else fold(cell)) == heading


def _matches(cells: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    words = defaultdict(list)
    for cell in cells:
        words[word(cell)].append(fold(cell))
    return {k: [it for name in names for it in words[word(name)]] for k, names in columns.items()}


def _find_header(
    file: Path, lines: Sequence[str], columns: Mapping[str, Sequence[str]]
) -> tuple[int, str, list[str]]:
    """The header's line number, separator and cells."""
    first, best, most = next(iter(columns)), None, (0, 0)
    for number, line in enumerate(lines[:_HEADER_WITHIN], start=1):
        for separator in _SEPARATORS:
            clipped = [line[: csv.field_size_limit()]]
            cells = next(csv.reader(clipped, delimiter=separator, skipinitialspace=True), [])
            found = _matches(cells, columns)
            rank = sum(map(bool, found.values())), sum(map(bool, cells))
            if found[first] and rank > most:
                best, most = (number, separator, cells), rank
    if not best:
        raise InputError(
            f"{file} has no header with the column {columns[first][0]!r} in its first "
            f"{_HEADER_WITHIN} lines; give that column this name, and save it as 'CSV UTF-8'"
        )
    return best
