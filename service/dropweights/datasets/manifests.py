"""Examples from a CSV manifest."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from dropweights.datasets.example import Example, OnSkip
from dropweights.datasets.findings import answer_columns, read_findings
from dropweights.datasets.layout import PARTS_OF_A_PATIENT, Layout
from dropweights.datasets.locating import Locator
from dropweights.datasets.names import SPLITS, listed, split_name, word
from dropweights.datasets.table import Table, read_table
from dropweights.errors import ImageError, InputError
from dropweights.imaging.files import patient_id
from dropweights.imaging.series.frames import count_frames
from dropweights.prediction import TaskKind

_DESCRIBE = "describe the data in a TOML file (see docs/data.md)"


def from_manifest(layout: Layout, task: TaskKind, on_skip: OnSkip) -> dict[str, Example]:
    """Examples by their line."""
    file = layout.manifest
    assert file
    table = read_table(file, layout.columns.names())
    _check_columns(file, table, layout, task)
    images = Locator(layout.root if layout.images else file.parent, layout.images)
    masks = Locator(layout.root, layout.masks) if layout.masks else None
    truth = {"classification": "label", "segmentation": "mask"}.get(task)
    needed = ["path"] + [truth] * bool(truth and table.found[truth])
    splits = "split" if table.found["split"] else _column_of_splits(table)
    needed += [splits] * any(row[splits] for row in table.rows.values())

    placed, frames_of = {}, cache(count_frames)
    for line, row in table.rows.items():
        where = f"{file} line {line}"
        if empty := [column for column in needed if not row[str(column)]]:
            raise InputError(f"{where} has no {empty[0]}; fill it in or remove the row")
        path, mask = _one(images.images(row["path"]), where, f"file {row['path']!r}"), None
        if truth == "mask":
            cell = row["mask"] or row["path"]
            found = (masks or images).masks(cell) if masks or row["mask"] else images.masks_of(path)
            found = [it for it in found if it != path]
            mask = _one(found, where, f"file {cell!r}" if row["mask"] else f"mask for {cell!r}")
        label = row["label"] if truth == "label" else ""
        group = _group(row, table.found["group"], None if layout.columns.group else path)
        split = split_name(row[splits]) or None
        frame = _frame(row["frame"], path, where, frames_of) if row["frame"] else None
        placed[line] = Example(path, label, group, split, mask, columns=row, frame=frame)

    if task == "multi-label" or (task == "classification" and not table.found["label"]):
        paths = {line: f"{os.path.realpath(it.path)}\0{it.frame}" for line, it in placed.items()}
        named, renamed = layout.columns.label or (), layout.renamed if truth is None else str
        for line, (label, findings) in read_findings(file, table, paths, named, renamed).items():
            if task == "classification" and len(findings.present) != 1:
                raise InputError(
                    f"{file} line {line} has a 1 in {len(findings.present)} columns, and a "
                    f"classifier needs it in one; use the task multi-label, or {_DESCRIBE} that "
                    "names the classes' columns"
                )
            kept = findings if task == "multi-label" else None
            placed[line] = replace(placed[line], label=label, findings=kept)
    return {f"line {line}": example for line, example in placed.items()}


def _check_columns(file: Path, table: Table, layout: Layout, task: TaskKind) -> None:
    for key, name in layout.columns:
        if isinstance(name, str) and not table.found[key]:
            raise InputError(f"{file} has no column {name!r}; correct columns.{key}")
    labels = table.found["label"]
    if task == "segmentation" or (task == "multi-label" and answer_columns(table)):
        return
    if len(labels) > 1 and "label" not in labels:
        raise InputError(
            f"{file} has the columns {listed(labels)}, and any could be the label; "
            f"rename the right one to 'label', or {_DESCRIBE}"
        )


def _column_of_splits(table: Table) -> str:
    """Publishers call it `set`, `subset`, `partition` and much else, but its cells give it away."""
    for name in table.headings:
        cells = {split_name(row[name]) for row in table.rows.values()} - {""}
        if "train" in cells and len(cells & SPLITS.keys()) > 1:
            return name
    return "split"


def _group(row: Mapping[str, str], headings: Sequence[str], image: Path | None) -> str:
    """One patient can have several cases or lesions, so the `image`'s own patient outranks them."""
    heading = next(filter(row.get, headings), "group")
    partial = word(heading) in map(word, PARTS_OF_A_PATIENT)
    return (patient_id(image) if image and partial else None) or row[heading]


def _frame(cell: str, path: Path, where: str, frames_of: Callable[[Path], int]) -> int | None:
    """For a file with one frame, the cell can only say where that frame was taken from."""
    if path.is_dir():
        raise InputError(f"{where} has a frame and a folder; name the slice's own file instead")
    try:
        count = frames_of(path)
    except ImageError:  # Decoding says what is wrong.
        return None
    number = cell.removesuffix(".0")
    if count > 1 and not (number.isdecimal() and len(number) < 10 and int(number) < count):
        raise InputError(f"{where} has the frame {cell!r}; its file has the frames 0..{count - 1}")
    return int(number) if count > 1 else None


def _one(found: list[Path], where: str, wanted: str) -> Path:
    if not found:
        raise InputError(
            f"{where}: there is no {wanted} in the manifest's folder or below it; "
            f"correct the row, or {_DESCRIBE} that says where the files are"
        )
    if len(found) > 1:
        raise InputError(
            f"{where}: the {wanted} could be {found[0]} or {found[1]}; "
            f"give its whole path, or {_DESCRIBE} that says where the files are"
        )
    return found[0]
