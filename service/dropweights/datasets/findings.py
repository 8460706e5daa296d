"""Multi-label truth: findings joined by `|`, a row per finding, or a column per finding."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dropweights.datasets.names import fold, one_spelling, word
from dropweights.datasets.table import Table
from dropweights.errors import InputError
from dropweights.prediction import NO_FINDING

_CELLS = {
    **dict.fromkeys(("1", "1.0", "1,0", "yes", "y", "true"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "no", "n", "false"), False),
    **dict.fromkeys(("", "-1", "-1.0", "-1,0", "u", "uncertain", "?", "na", "n/a", "nan"), None),
}
_NONE = ("no finding", "no findings", "no_finding")
_NOT_FINDINGS = ("site", "sex", "gender", "age", "fold", "view", "frame")
_ANSWER_COLUMNS = ("present", "presence", "positive", "value", "label", "target")


@dataclass(frozen=True)
class Findings:
    """What is known of one image. If `absent` is None, so is every finding that is not present."""

    present: frozenset[str] = frozenset()
    absent: frozenset[str] | None = frozenset()

    def row(self, folded_names: Sequence[str]) -> list[int]:
        """1 for present, 0 for absent and −1 for not known."""
        present = set(map(fold, self.present))
        absent = folded_names if self.absent is None else set(map(fold, self.absent))
        return [1 if name in present else 0 if name in absent else -1 for name in folded_names]


def read_findings(
    file: Path,
    table: Table,
    images: Mapping[int, str],
    named: Collection[str] = (),
    renamed: Callable[[str], str] = str,
) -> dict[int, tuple[str, Findings]]:
    """For each line, its image's rarest finding and all of its findings.

    `images` tells which lines are of one image. `named` limits the columns that can be findings.
    """
    if not table.found["label"]:
        by_line = _from_columns(file, table, named, renamed)
    elif columns := answer_columns(table):
        by_line = _from_answers(file, table, images, *columns, renamed)
    else:
        by_line = _from_labels(file, table, images, renamed)
    counts = Counter(name for findings in by_line.values() for name in findings.present)
    return {
        line: (min(it.present, key=lambda name: (counts[name], name), default=NO_FINDING), it)
        for line, it in by_line.items()
    }


def refuse_joined(names: Collection[str], known: Collection[str]) -> None:
    """`Effusion, Mass` would count as one unknown finding, and so both of those as absent."""
    folded = set(map(fold, known))
    for name in sorted(names):
        if len(parts := re.split("[;,]", name)) > 1 and not folded.isdisjoint(map(fold, parts)):
            raise InputError(f"the label {name!r} looks like several findings; join them with |")


def answer_columns(table: Table) -> tuple[str, str] | None:
    """The column that names a row's finding and the one that says if it is present, if both exist.

    Only a usual heading counts, since a table of boxes has other flags, such as `occluded`.
    """

    def answers(name: str) -> set[bool | str | None]:
        return {_CELLS.get(fold(row[name]), "text") for row in table.rows.values()}

    naming = [name for name in table.found["label"] if "text" in answers(name)]
    stating = [name for name in table.headings if word(name) in _ANSWER_COLUMNS]
    stating = [name for name in stating if answers(name) - {None} == {True, False}]
    return (naming[0], stating[0]) if len(naming) == len(stating) == 1 else None


def _from_answers(
    file: Path,
    table: Table,
    images: Mapping[int, str],
    naming: str,
    stating: str,
    renamed: Callable[[str], str],
) -> dict[int, Findings]:
    """Each row answers for one finding. A finding that has no row is not known."""
    given = defaultdict[str, dict[str, bool | None]](dict)
    names = one_spelling(row[naming] for row in table.rows.values())
    for (line, row), name in zip(table.rows.items(), names, strict=True):
        answer = _CELLS[fold(row[stating])]
        if not name or "|" in name or fold(name) in _NONE:
            raise InputError(
                f"{file} line {line}: {table.headings[stating]!r} says whether a finding is "
                f"present, so {table.headings[naming]!r} must name exactly one; correct the row, "
                "or remove that column"
            )
        if given[images[line]].setdefault(name, answer) != answer:
            raise InputError(
                f"{file} line {line}: an earlier row gives this image another answer for "
                f"{name!r}; keep the right one"
            )
    return {line: _merged(given[image].items(), renamed) for line, image in images.items()}


def _merged(answers: Iterable[tuple[str, bool | None]], renamed: Callable[[str], str]) -> Findings:
    """Findings that get one name are present if any is, and absent only if all are."""
    names = defaultdict[bool | None, set[str]](set)
    for name, answer in answers:
        names[answer].add(renamed(name))
    return Findings(frozenset(names[True]), frozenset(names[False] - names[True] - names[None]))


def _from_labels(
    file: Path, table: Table, images: Mapping[int, str], renamed: Callable[[str], str]
) -> dict[int, Findings]:
    pairs = []
    for line, row in table.rows.items():
        if not (names := [renamed(name) for name in row["label"].split("|") if name.strip()]):
            raise InputError(
                f"{file} line {line} has no label; write {NO_FINDING!r} if the image has none, "
                "or remove the row"
            )
        pairs += [(line, NO_FINDING if fold(name) in _NONE else name) for name in names]
    named = defaultdict[str, set[str]](set)
    for (line, _), name in zip(pairs, one_spelling(name for _, name in pairs), strict=True):
        (found := named[images[line]]).add(name)
        if NO_FINDING in found and len(found) > 1:
            raise InputError(
                f"{file} line {line}: the image has both {NO_FINDING!r} and a finding; "
                "keep the right one"
            )
    every = set[str]().union(*named.values())
    refuse_joined(every, every)
    melted = len(table.rows) > len(named) > 1 and len(every) > 1
    if melted and all(found == every for found in named.values()):
        raise InputError(
            f"{file} lists every finding for every image; name the column that says whether it "
            "is there 'present', or keep only the rows of findings that are"
        )
    return {
        line: Findings(frozenset(named[image] - {NO_FINDING}), None)
        for line, image in images.items()
    }


def _from_columns(
    file: Path, table: Table, named: Collection[str], renamed: Callable[[str], str]
) -> dict[int, Findings]:
    """A column is a finding if its cells are answers. `No Finding` rules out the blank ones."""
    columns: dict[str, list[bool | None]] = {}
    others = {*_NOT_FINDINGS, *(name for names in table.found.values() for name in names)}
    if absent_columns := [name for name in named if fold(name) not in table.headings]:
        raise InputError(f"{file} has no column {absent_columns[0]!r}; correct columns.label")
    for name in sorted(set(map(fold, named)) or table.headings.keys() - others):
        cells = {line: fold(row[name]) for line, row in table.rows.items()}
        odd = [line for line, cell in cells.items() if cell not in _CELLS]
        if not odd:
            columns[name] = [_CELLS[cell] for cell in cells.values()]
        elif named or _mostly_answers(cells.values(), len(odd)):
            raise InputError(
                f"{file} line {odd[0]}: {table.headings[name]!r} looks like a column of labels, "
                "but this cell is not 1, 0, -1 or blank; correct it, or remove the column"
            )
    clear = [columns.pop(name) for name in _NONE if name in columns]
    if not any(True in cells for cells in columns.values()):
        raise InputError(
            f"{file} has no labels; give it a column 'label', or a column of 1 and 0 for each "
            "class or finding"
        )
    by_line = {}
    for index, (line, row) in enumerate(table.rows.items()):
        answers = {name: cells[index] for name, cells in columns.items()}
        if any(cells[index] for cells in clear):
            answers = {name: it if row[name] else False for name, it in answers.items()}
        by_line[line] = _merged(((table.headings[k], it) for k, it in answers.items()), renamed)
    return by_line


def _mostly_answers(cells: Collection[str], odd: int) -> bool:
    return odd <= max(1, len(cells) // 20) and {True, False} <= set(map(_CELLS.get, cells))
