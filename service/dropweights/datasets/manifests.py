"""Examples from a CSV manifest."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from dropweights.datasets.example import Example, OnSkip
from dropweights.datasets.findings import read_findings
from dropweights.datasets.layout import Layout
from dropweights.datasets.locating import Locator
from dropweights.datasets.names import listed, split_name
from dropweights.datasets.table import Table, read_table
from dropweights.errors import ImageError, InputError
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
    needed += ["split"] * any(row["split"] for row in table.rows.values())

    placed, frames_of = {}, cache(count_frames)
    for line, row in table.rows.items():
        where = f"{file} line {line}"
        if empty := [column for column in needed if not row[str(column)]]:
            raise InputError(f"{where} has no {empty[0]}; fill it in or remove the row")
        path, mask = _one(images.images(row["path"]), where, f"file {row['path']!r}"), None
        if truth == "mask":
            cell = row["mask"] or row["path"]
            found = (
                (masks or images).images(cell) if masks or row["mask"] else images.masks_of(path)
            )
            mask = _one(found, where, f"file {cell!r}" if row["mask"] else f"mask for {cell!r}")
        label = row["label"] if truth == "label" else ""
        group = next(filter(None, map(row.get, table.found["group"])), "")
        split = split_name(row["split"]) or None
        frame = _frame(row["frame"], path, where, frames_of) if row["frame"] else None
        placed[line] = Example(path, label, group, split, mask, columns=row, frame=frame)

    if task == "multi-label" or (task == "classification" and not table.found["label"]):
        paths = {line: f"{os.path.realpath(it.path)}\0{it.frame}" for line, it in placed.items()}
        named = layout.columns.label or ()
        for line, (label, findings) in read_findings(file, table, paths, named).items():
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
    if task != "segmentation" and len(labels) > 1 and "label" not in labels:
        raise InputError(
            f"{file} has the columns {listed(labels)}, and any could be the label; "
            f"rename the right one to 'label', or {_DESCRIBE}"
        )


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
