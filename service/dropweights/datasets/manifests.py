"""Examples from a CSV manifest."""

import os
from dataclasses import replace
from pathlib import Path

from dropweights.datasets.example import Example, OnSkip
from dropweights.datasets.findings import read_findings
from dropweights.datasets.layout import Layout
from dropweights.datasets.locating import Locator
from dropweights.datasets.names import listed, split_name
from dropweights.datasets.table import Table, read_table
from dropweights.errors import InputError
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

    placed = {}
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
        placed[line] = Example(path, label, group, split, mask, columns=row)

    if task == "multi-label" or (task == "classification" and not table.found["label"]):
        paths = {line: os.path.realpath(example.path) for line, example in placed.items()}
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
