"""A CSV file of what turned out to be true, by whichever ids its author had."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from dropweights.datasets.findings import Findings, read_findings
from dropweights.datasets.names import fold, tidy, word
from dropweights.datasets.table import Table, read_table
from dropweights.errors import InputError
from dropweights.monitoring.identifiers import AuditKey, Kind

_IDS = {
    "answer_id": ("answer_id",),
    "image_sha256": ("image_sha256", "sha256"),
    "instance_hash": ("instance_uid", "sop_instance_uid", "sop_uid", "image_uid"),
    "request_id": ("request_id",),
    "series_hash": ("series_uid", "series_instance_uid", "series"),
    "study_hash": ("study_uid", "study_instance_uid", "study"),
    "patient_hash": ("patient_id", "patient", "mrn"),
}
"""By the audit log's field, from the narrowest to the widest: the headings that it may have."""
_OF_ONE_IMAGE = ("answer_id", "image_sha256", "instance_hash")
_HASHED: dict[str, Kind] = {
    "instance_hash": "instance",
    "series_hash": "series",
    "study_hash": "study",
    "patient_hash": "patient",
}
_ANY_ID = " or ".join(names[0] for names in _IDS.values())
_COLUMNS = {
    "any id": (_ANY_ID, *(name for names in _IDS.values() for name in names)),
    **_IDS,
    "label": ("label", "labels", "true_label", "truth", "diagnosis", "findings", "finding"),
    "model": ("model",),
    "frame": ("frame",),
}
_PENDING = ("pending", "na", "nan", "null", "tbd")
_SCIENTIFIC = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)


@dataclass(frozen=True)
class Truth:
    """`dice` is by the folded name of a class, or under "" for the mask as a whole.

    `line` is the first that says so. `conflict` is another, which names the same case differently.
    """

    findings: Findings
    dice: tuple[tuple[str, float], ...] = ()
    line: int = field(default=0, compare=False)
    conflict: int = 0


class Row(NamedTuple):
    """`ids` are a field of the audit log and its value there."""

    truth: Truth
    patient: str
    model: str
    ids: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Labels:
    file: Path
    rows: list[Row]
    pending: int

    def lookups(self, model: str) -> list[tuple[str, dict[str, int]]]:
        """For each field that is used, the narrowest first: the index of each value's row.

        Rows about one case are merged into the first of them.
        """
        found: dict[str, dict[str, int]] = {name: {} for name in _IDS}
        wanted = ("", fold(model))
        for index, row in enumerate(self.rows):
            for name, value in row.ids if row.model in wanted else ():
                if (first := found[name].setdefault(value, index)) != index:
                    earlier = self.rows[first]
                    self.rows[first] = earlier._replace(truth=_merged(earlier.truth, row.truth))
        return [(name, values) for name, values in found.items() if values]


def read_labels(file: Path, key: AuditKey | None) -> Labels:
    """A row applies to what its narrowest id names. One without a label is pending."""
    table = read_table(file, _COLUMNS)
    used, rows, pending = [name for name in _IDS if table.found[name]], [], 0
    for line, truth in _truths(file, table):
        cells = table.rows.pop(line)
        if truth is None:
            pending += 1
            continue
        ids = tuple(_ids(f"{file} line {line}", cells, [it for it in used if cells[it]], key))
        rows.append(Row(truth, cells["patient_hash"], cells["model"] and fold(cells["model"]), ids))
    return Labels(file, rows, pending)


def _ids(
    where: str, cells: dict[str, str], given: list[str], key: AuditKey | None
) -> Iterator[tuple[str, str]]:
    if not given:
        raise InputError(f"{where} has a label and no id; give its {_ANY_ID}")
    chosen = [it for it in given if it in _OF_ONE_IMAGE] or given[:1]
    if not (usable := [it for it in chosen if key or it not in _HASHED]):
        raise InputError(
            f"{where} names its case by {_IDS[chosen[0]][0]}, which the audit log holds as a hash; "
            "give the server's --audit-key"
        )
    frame = cells["frame"]
    if frame and not frame.isdecimal():
        raise InputError(f"{where}: the frame must be a whole number from 0 up, or blank")
    for name in usable:
        if _SCIENTIFIC.fullmatch(value := cells[name]):
            raise InputError(
                f"{where}: a spreadsheet has rounded the {_IDS[name][0]} as if it were a number; "
                "format that column as text, and export it again"
            )
        if key and name in _HASHED:
            value = key.hash(_HASHED[name], value)
        value = value if name == "request_id" else value.lower()
        yield name, f"{value}#{int(frame)}" if frame and name in _OF_ONE_IMAGE else value


def _truths(file: Path, table: Table) -> Iterator[tuple[int, Truth | None]]:
    dice = {it: it[4:].strip(" _-:()") for it in table.headings if re.match(r"dice(\b|_)", it)}
    if not (dice or table.found["label"]):
        for line, (_, findings) in read_findings(file, table, {}).items():
            yield line, Truth(findings, line=line) if findings.present or findings.absent else None
        return
    seen: dict[tuple[str, ...], Truth | None] = {}
    for line, cells in list(table.rows.items()):
        if (texts := (cells["label"], *(cells[it] for it in dice))) not in seen:
            scores = tuple(
                (name, _dice(f"{file} line {line}", text))
                for name, text in zip(dice.values(), texts[1:], strict=True)
                if not _is_pending(text)
            )
            names = frozenset(tidy(it) for it in texts[0].split("|") if not _is_pending(it))
            findings = Findings(names, None) if names else Findings()
            seen[texts] = Truth(findings, scores, line) if names or scores else None
        yield line, seen[texts]


def _is_pending(text: str) -> bool:
    """A sign such as + may be a class, but a lone dash or question mark is a blank."""
    return text.strip(" -–?") == "" or word(text) in _PENDING


def _dice(where: str, text: str) -> float:
    value = math.nan
    with suppress(ValueError):
        value = float(text.rstrip(" %").replace(",", ".")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 1:
        raise InputError(f"{where}: a Dice must be a number from 0 to 1, or blank while pending")
    return value


def _merged(first: Truth, second: Truth) -> Truth:
    """Several rows may each name one finding. For any other kind of label, they conflict."""
    one, other = first.findings, second.findings
    if first.dice == second.dice and set(map(fold, one.present)) == set(map(fold, other.present)):
        return first
    findings = replace(one, present=one.present | other.present)
    return Truth(findings, first.dice, first.line, second.line)
