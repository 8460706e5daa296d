"""Labelled images, from a CSV manifest or from a folder per class."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dropweights.datasets.findings import Findings, read_findings
from dropweights.datasets.names import (
    SPLITS,
    fold,
    listed,
    mistyped_split,
    one_spelling,
    resembled,
    split_name,
)
from dropweights.datasets.table import read_table
from dropweights.errors import InputError
from dropweights.imaging.files import find_images, patient_id
from dropweights.prediction import TaskKind

OnSkip = Callable[[Path, str], None]

_GROUP_COLUMNS = ("group", "patient", "patient_id", "patient id", "patientid")
_TRUTH_COLUMNS = {"classification": ("label",), "segmentation": ("mask",), "multi-label": ()}


@dataclass(frozen=True)
class Example:
    """`group` may be a patient id: never show it. `split` is in lower case.

    An example for segmentation has a `mask` and an empty label. A multi-label one has `findings`,
    and its label is the rarest of them, by which the data is split evenly. `columns` holds every
    cell of a manifest's row, by the column's name in lower case.
    """

    path: Path
    label: str
    group: str | None
    split: str | None
    mask: Path | None = None
    findings: Findings | None = None
    columns: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)


def read_examples(
    data: Path, on_skip: OnSkip = lambda path, why: None, task: TaskKind = "classification"
) -> list[Example]:
    """Every example of a manifest, of a folder that holds `manifest.csv`, or of class folders.

    `on_skip` is told of each file that is left out, and why.
    """
    if not data.exists():
        raise InputError(f"{data} does not exist; give a CSV manifest or a folder per class")
    if data.is_dir():
        data = _locate(data, "manifest.csv", _entries) or data
    if data.is_dir() and task != "classification":
        truth = "mask" if task == "segmentation" else "label"
        raise InputError(f"{data} has no manifest.csv; write one with the columns path and {truth}")
    placed = _from_folders(data, on_skip) if data.is_dir() else _from_manifest(data, task)
    if not placed:
        raise InputError(f"{data} has no labelled images; list some, or put them in class folders")

    _check_splits(data, placed)
    places = list(placed)
    labels = one_spelling(example.label for example in placed.values())
    groups = one_spelling(_groups(list(placed.values())))
    files: dict[str, tuple[str, Example]] = {}
    members: dict[str, tuple[str, Example]] = {}
    for place, label, group in zip(places, labels, groups, strict=True):
        example = replace(placed[place], label=label, group=group or None)
        first, earlier = files.setdefault(os.path.realpath(example.path), (place, example))
        if first != place:
            if replace(example, path=earlier.path) != earlier:
                raise InputError(
                    f"{data}: {first} and {place} are one file with different labels, groups or "
                    "splits; keep the right one"
                )
            if not example.findings:  # Otherwise each of an image's findings may have a row.
                on_skip(example.path, f"{place} repeats {first}")
        first, member = members.setdefault(group, (place, example))
        if group and member.split != example.split:
            raise InputError(
                f"{data}: {first} ({member.split}) and {place} ({example.split}) have the same "
                "group or DICOM patient id; keep each patient's images in one split"
            )
    return [example for _, example in files.values()]


def select_split(examples: Sequence[Example], split: str | None, default: str) -> list[Example]:
    """The named split. With no name: everything if it is not divided, else `default`."""
    splits = sorted({example.split for example in examples if example.split})
    if split is None and len(splits) <= 1:
        return list(examples)
    wanted = split_name(default if split is None else split)
    if not splits:
        raise InputError(f"the data has no splits, so none is {wanted!r}; leave out --split")
    if wanted not in splits:
        raise InputError(
            f"the data has no split {wanted!r}; pass --split with one of {listed(splits)}"
        )
    return [example for example in examples if example.split == wanted]


def class_indices(
    examples: Sequence[Example], classes: Sequence[str], strict: bool = True
) -> NDArray[np.int64]:
    """The position in `classes` of each example's label, ignoring letter case.

    Any other label is refused if `strict`, and is otherwise −1.
    """
    index = {fold(name): position for position, name in enumerate(classes)}
    found = {label: index.get(fold(label), -1) for label in {example.label for example in examples}}
    if strict and (unknown := sorted(label for label, position in found.items() if position < 0)):
        joined = any("|" in label for label in unknown)
        raise InputError(
            f"the model has no class {listed(unknown)}; "
            f"label each image as one of {listed(classes, len(classes))}"
            + (", or use the task multi-label for findings that are joined by |" if joined else "")
        )
    return np.array([found[example.label] for example in examples], dtype=np.int64)


def finding_matrix(
    examples: Sequence[Example], classes: Sequence[str], strict: bool = False
) -> NDArray[np.int64]:
    """[examples, classes]: 1 where a finding is present, 0 where absent, and −1 where not known.

    Findings that are not among `classes` are ignored. If `strict`, one that is rare and resembles
    a class is refused, since a typo would turn a present finding into an absent one.
    """
    findings, names = [it.findings or Findings() for it in examples], list(map(fold, classes))
    counts = Counter(name for it in findings for name in it.present) if strict else {}
    for name, count in counts.items():
        if count < 3 and fold(name) not in names and (meant := resembled(name, classes)):
            raise InputError(f"the finding {name!r} may be a typo of {meant!r}; correct it")
    return np.array([it.row(names) for it in findings], np.int64).reshape(-1, len(names))


def _from_manifest(file: Path, task: TaskKind) -> dict[str, Example]:
    """Examples by their line."""
    required = ("path", *_TRUTH_COLUMNS[task])
    table = read_table(file, required, optional=(*_GROUP_COLUMNS, "split", "label"))
    rows = table.rows
    needed = [*required] + ["split"] * any(row["split"] for row in rows.values())
    entries = cache(_entries)
    placed = {}
    for line, row in rows.items():
        if empty := [column for column in needed if not row[column]]:
            raise InputError(f"{file} line {line} has no {empty[0]}; fill it in or remove the row")
        files = {}
        for column in (name for name in required if name != "label"):
            if (found := _locate(file.parent, row[column], entries)) is None:
                raise InputError(
                    f"{file} line {line}: there is no file {row[column]!r}; "
                    "give paths from the manifest's own folder"
                )
            files[column] = found
        label = row["label"] if "label" in required else ""
        group = next(filter(None, map(row.get, _GROUP_COLUMNS)), "")
        split = split_name(row["split"]) or None
        placed[line] = Example(files["path"], label, group, split, files.get("mask"), columns=row)
    if task == "multi-label":
        paths = {line: os.path.realpath(example.path) for line, example in placed.items()}
        for line, (label, findings) in read_findings(file, table, paths, _GROUP_COLUMNS).items():
            placed[line] = replace(placed[line], label=label, findings=findings)
    return {f"line {line}": example for line, example in placed.items()}


def _from_folders(root: Path, on_skip: OnSkip) -> dict[str, Example]:
    """Examples by their relative path: CLASS/..., SPLIT/CLASS/... or CLASS/SPLIT/..."""
    found = find_images([root])
    for path, why in found.skipped:
        on_skip(path, why)
    folders = {path: path.relative_to(root).parts[:-1] for path in found.files}
    if not any(folders.values()):
        return {}
    split_levels = (
        level
        for level in (0, 1)
        for parts in folders.values()
        if level < len(parts) and split_name(parts[level]) in SPLITS
    )
    level = next(split_levels, None)
    placed = {}
    for path, parts in folders.items():
        place = path.relative_to(root).as_posix()
        if not parts:
            on_skip(path, "not in a class folder")
        elif level is None:
            placed[place] = Example(path, parts[0], None, None)
        elif len(parts) < 2:
            raise InputError(
                f"{root} has split folders, but {place} is not in both a split and a class "
                "folder; move it, or write a manifest"
            )
        else:
            placed[place] = Example(path, parts[1 - level], None, split_name(parts[level]))
    return placed


def _check_splits(data: Path, placed: dict[str, Example]) -> None:
    """Any name makes a split, so a typo would keep its images out of the one that was meant."""
    firsts = {example.split: place for place, example in reversed(placed.items()) if example.split}
    for split, place in firsts.items():
        if meant := mistyped_split(split, firsts):
            raise InputError(
                f"{data}: {place} has the split {split!r}, which may be a typo of {meant!r}; "
                f"correct it or, if it is a split of its own, call it {meant + '-2'!r}"
            )


def _groups(examples: Sequence[Example]) -> list[str]:
    """Each example's given group, else the one given to its patient, else the patient's id."""
    if all(example.group for example in examples):
        return [example.group or "" for example in examples]
    patients = [(example, patient_id(example.path) or "") for example in examples]
    given = {patient: example.group for example, patient in patients if patient and example.group}
    return [example.group or given.get(patient, patient) for example, patient in patients]


def _locate(
    folder: Path, written: str, entries: Callable[[Path], dict[str, list[Path]]]
) -> Path | None:
    """The one file that `written` would name on Windows or macOS, if there is one."""
    given = Path(written.replace("\\", "/"))
    # Path's own tests raise on a name that is too long; those of os.path answer no.
    if os.path.isfile(path := folder / given):  # noqa: PTH113
        return path
    path = folder
    for part in given.parts:
        alike = [path / part] if os.path.exists(path / part) else entries(path).get(fold(part), [])  # noqa: PTH110
        if len(alike) != 1:
            return None
        path = alike[0]
    return path if path.is_file() else None


def _entries(folder: Path) -> dict[str, list[Path]]:
    entries = defaultdict(list)
    for entry in folder.glob("*"):
        entries[fold(entry.name)].append(entry)
    return entries
