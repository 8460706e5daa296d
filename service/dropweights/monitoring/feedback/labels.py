"""A CSV file of what turned out to be true, by whichever ids its author had."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from dropweights.datasets.findings import Findings, read_findings
from dropweights.datasets.names import fold, tidy, word
from dropweights.datasets.table import Table, stream_table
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
_PRESENCE = ("present", "presence", "positive")
_SCIENTIFIC = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)


@dataclass(frozen=True)
class Truth:
    """`dice` is by the folded name of a class, or under "" for the mask as a whole.

    `line` is the first that says so. `conflict` is one that labels the same case differently.
    """

    findings: Findings
    dice: tuple[tuple[str, float], ...] = ()
    line: int = field(default=0, compare=False)
    conflict: int = 0


@dataclass
class Labels:
    """`truths` and `patients` have an entry for each case, into which its rows are merged.

    `cases` is by a folded model name, or "", and a field of the audit log, and then by its value.
    """

    file: Path
    truths: list[Truth] = field(default_factory=list)
    patients: list[str] = field(default_factory=list)
    cases: dict[tuple[str, str], dict[str, int]] = field(default_factory=dict)
    pending: int = 0

    def lookups(self, model: str) -> list[tuple[str, dict[str, int]]]:
        """The fields that name this model's cases, the narrowest first, each with its cases."""
        wanted = ((it, name) for name in _IDS for it in (fold(model), ""))
        return [(it[1], self.cases[it]) for it in wanted if it in self.cases]

    def add(
        self, model: str, ids: list[tuple[str, str]], truth: Truth, patient: str, line: int
    ) -> None:
        case = len(self.truths)
        for name, value in ids:
            case = min(case, self.cases.setdefault((model, name), {}).setdefault(value, case))
        if case < len(self.truths):
            self.truths[case] = _merged(self.truths[case], truth, line)
            for name, value in ids:
                self.cases[model, name][value] = case
        else:
            self.truths.append(truth)
            self.patients.append(patient)


def read_labels(file: Path, key: AuditKey | None) -> Labels:
    """A row applies to what its narrowest id names. One without a label is pending."""
    table, rows = stream_table(file, _COLUMNS)
    used, labels = [name for name in _IDS if table.found[name]], Labels(file)
    for line, cells, truth in _truths(file, table, rows):
        if truth is None:
            labels.pending += 1
            continue
        try:
            ids = list(_ids(cells, [it for it in used if cells[it]], key))
        except InputError as error:
            raise InputError(f"{file} line {line} {error}") from None
        labels.add(cells["model"] and fold(cells["model"]), ids, truth, cells["patient_hash"], line)
    return labels


def _ids(
    cells: dict[str, str], given: list[str], key: AuditKey | None
) -> Iterator[tuple[str, str]]:
    if not given:
        raise InputError(f"has a label and no id; give its {_ANY_ID}")
    chosen = [it for it in given if it in _OF_ONE_IMAGE] or given[:1]
    if not (usable := [it for it in chosen if key or it not in _HASHED]):
        raise InputError(
            f"names its case by {_IDS[chosen[0]][0]}, which the audit log holds as a hash; "
            "give the server's --audit-key"
        )
    frame = _whole(cells["frame"])
    if frame and not frame.isdecimal():
        raise InputError("has a frame that is no whole number from 0 up; correct it")
    for name in usable:
        if _SCIENTIFIC.fullmatch(value := cells[name]):
            raise InputError(
                f"has a {_IDS[name][0]} that a spreadsheet has rounded, as if it were a number; "
                "format that column as text, and export it again"
            )
        value = _whole(value) if name == "patient_hash" else value
        if key and name in _HASHED:
            value = key.hash(_HASHED[name], value)
        value = value if name == "request_id" else value.lower()
        yield name, f"{value}#{int(frame)}" if frame and name in _OF_ONE_IMAGE else value


def _whole(text: str) -> str:
    """A data frame writes 12 as 12.0 if its column has a blank."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def _truths(
    file: Path, table: Table, rows: Iterator[tuple[int, dict[str, str]]]
) -> Iterator[tuple[int, dict[str, str], Truth | None]]:
    dice = {it: it[4:].strip(" _-:()") for it in table.headings if re.match(r"dice(\b|_)", it)}
    if not (dice or table.found["label"]):
        table.rows.update(rows)
        for line, (_, findings) in read_findings(file, table, {}).items():
            known = findings.present or findings.absent
            yield line, table.rows[line], Truth(findings, line=line) if known else None
        return
    if stating := [it for it in table.headings.values() if word(it) in _PRESENCE]:
        raise InputError(
            f"{file} has a column {stating[0]!r}, but each label is read as present; "
            "list only what is present, or give a column of 1 and 0 for each finding"
        )
    seen: dict[tuple[str, ...], Truth | None] = {}
    for line, cells in rows:
        if (texts := (cells["label"], *(cells[it] for it in dice))) not in seen:
            scores = tuple(
                (name, _dice(f"{file} line {line}", text))
                for name, text in zip(dice.values(), texts[1:], strict=True)
                if not _is_pending(text)
            )
            names = frozenset(tidy(it) for it in texts[0].split("|") if not _is_pending(it))
            findings = Findings(names, None) if names else Findings()
            seen[texts] = Truth(findings, scores, line) if names or scores else None
        yield line, cells, seen[texts]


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


def _merged(first: Truth, second: Truth, line: int) -> Truth:
    """Several rows may each tell of one finding. For any other kind of label, they conflict."""
    one, other = first.findings, second.findings
    absent = None if one.absent is None or other.absent is None else one.absent | other.absent
    if first.dice == second.dice and set(map(fold, one.present)) == set(map(fold, other.present)):
        return replace(first, findings=Findings(one.present, absent))
    return replace(first, findings=Findings(one.present | other.present, absent), conflict=line)
