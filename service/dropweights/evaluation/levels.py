"""From the cells of a manifest's column to the subgroup of each image."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from dropweights.datasets.examples import Example
from dropweights.datasets.layout import Columns
from dropweights.datasets.names import fold, listed, one_spelling, word
from dropweights.datasets.splits import group_indices
from dropweights.errors import InputError
from dropweights.imaging.sources import FrameOf

BLANK, OTHER = "(blank)", "(other)"

_FEW_LEVELS, _MOST_LEVELS, _FEWEST_GROUPS = 20, 100, 5
_AGE_EDGES = (18.0, 40.0, 60.0, 80.0)
_YEARS = {"": 1, "y": 1, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
_NUMBER = re.compile(r"([-+]?\d{1,15}(?:[.,]\d+)?) ?(|[ymwd]|years?|yrs?|months?|weeks?|days?)")
_CODE_WORDS = {"id", "code", "site", "centre", "center", "hospital", "scanner", "device", "reader"}


@dataclass(frozen=True)
class Levels:
    """The subgroups' `names` in the order to show them, and the one `of` each image's file."""

    names: list[str]
    of: dict[Path | FrameOf, str]


def read_levels(examples: Sequence[Example], column: str) -> Levels:
    """Measurements are put in bands. Among many values, the rare ones are pooled."""
    cells = one_spelling(_cells(examples, column))
    bands, band_of = _bands(cells, set(re.findall(r"[a-z]+", fold(column))))
    named = [band_of.get(cell, cell or BLANK) for cell in cells]
    sizes = Counter(name for name, _ in set(zip(named, group_indices(examples), strict=True)))
    kept = set(sizes)
    if len(kept) > _FEW_LEVELS:
        largest = sorted(kept, key=lambda name: (-sizes[name], name))[:_MOST_LEVELS]
        kept = {name for name in largest if sizes[name] >= _FEWEST_GROUPS}
        if not kept - {BLANK}:
            raise InputError(
                f"--by {column}: the column has {len(sizes):,} values, and none is shared by "
                f"{_FEWEST_GROUPS} patients; choose a column such as sex, age or site"
            )
    named = [name if name in kept else OTHER for name in named]
    rest = sorted(kept - {*bands, BLANK, OTHER}, key=lambda it: (_number(it) or 0, fold(it)))
    present = set(named)
    names = [name for name in (*bands, *rest, OTHER, BLANK) if name in present]
    return Levels(names, {it.source: name for it, name in zip(examples, named, strict=True)})


def _cells(examples: Sequence[Example], column: str) -> list[str]:
    filled = {name for example in examples for name, cell in example.columns.items() if cell}
    usable = sorted(name for name in filled if not _identifies(examples, name))
    if fold(column) in filled - set(usable):
        raise InputError(
            f"--by {column}: that column identifies patients or files, which no report shows; "
            "use --cases for a row per image"
        )
    if fold(column) not in filled:
        advice = f"choose from {listed(usable, 30)}" if usable else "add it to a CSV manifest"
        raise InputError(f"--by {column}: these images have no values in such a column; {advice}")
    return [example.columns[fold(column)] for example in examples]


def _identifies(examples: Sequence[Example], name: str) -> bool:
    """Whether a column gives the groups or files, or is named as if it did."""
    return any(
        word(name) in map(word, names)
        or all(example.columns[name] == example.columns.get(key) for example in examples)
        for key, names in Columns().names().items()
        if key in ("group", "path", "mask")
    )


def _bands(cells: Sequence[str], words: set[str]) -> tuple[list[str], dict[str, str]]:
    """The bands in order, and each numeric cell's; none unless the column is a measurement.

    `words` are those of its name. Ages get the usual bands, and anything else its quartiles.
    """
    age = bool(words & {"age", "patientage"})
    numbers = {cell: value for cell in set(cells) if (value := _number(cell, age)) is not None}
    values = np.array([numbers[cell] for cell in cells if cell in numbers])
    if 2 * len(values) <= sum(map(bool, cells)) or (words & _CODE_WORDS and not age):
        return [], {}
    edges: Sequence[float] = _AGE_EDGES
    in_years = age and not words & {"days", "weeks", "months"}
    if not in_years or np.ptp(np.digitize(values, edges)) == 0:
        if len(set(numbers.values())) <= _FEW_LEVELS:
            return [], {}
        quartiles = np.quantile(values, [0.25, 0.5, 0.75], method="higher")
        edges = sorted({float(f"{it:.6g}") for it in quartiles})
    between = (f"{low:g} to under {high:g}" for low, high in pairwise(edges))
    bands = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"]
    return bands, {cell: bands[np.digitize(value, edges)] for cell, value in numbers.items()}


def _number(cell: str, age: bool = False) -> float | None:
    """A decimal comma is read as a point. An age may have a unit, as in DICOM's `018M`."""
    match = _NUMBER.fullmatch(fold(cell))
    if not match or (match[2] and not age):
        return None
    return float(match[1].replace(",", ".")) * _YEARS[match[2][:1]]
