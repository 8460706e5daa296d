"""Reading labelled images, however they are laid out, and checking that they can be trusted."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dropweights.datasets.example import Example, OnSkip
from dropweights.datasets.findings import Findings, refuse_joined
from dropweights.datasets.folders import from_folders
from dropweights.datasets.layout import read_layout
from dropweights.datasets.manifests import from_manifest
from dropweights.datasets.names import (
    fold,
    listed,
    mistyped_split,
    one_spelling,
    resembled,
    split_name,
    word,
)
from dropweights.errors import InputError
from dropweights.imaging.files import patient_id
from dropweights.prediction import TaskKind

__all__ = ["Example", "class_indices", "finding_matrix", "read_examples", "select_split"]


def read_examples(
    data: Path, on_skip: OnSkip = lambda path, why: None, task: TaskKind = "classification"
) -> list[Example]:
    """Every example of a CSV manifest, a folder, or a TOML file that describes either."""
    layout = read_layout(data, task)
    data = layout.manifest or layout.root
    placed = (from_manifest if layout.manifest else from_folders)(layout, task, on_skip)
    if not placed:
        raise InputError(f"{data} has no labelled images; list some, or put them in class folders")

    _check_splits(data, placed)
    places = list(placed)
    labels = one_spelling(layout.renamed(example.label) for example in placed.values())
    groups = one_spelling(_groups(list(placed.values())))
    files: dict[tuple[str, int | None], tuple[str, Example]] = {}
    members: dict[str, tuple[str, Example]] = {}
    films: dict[str, tuple[str, Example]] = {}
    for place, label, group in zip(places, labels, groups, strict=True):
        example = replace(
            placed[place], label=label, group=group or None, mask_values=layout.mask_values
        )
        file = os.path.realpath(example.path)
        first, earlier = files.setdefault((file, example.frame), (place, example))
        if first != place:
            if replace(example, path=earlier.path) != earlier:
                raise InputError(
                    f"{data}: {first} and {place} are one file with different labels, groups or "
                    "splits; keep the right one"
                )
            if not example.findings:  # Otherwise each of an image's findings may have a row.
                on_skip(example.path, f"{place} repeats {first}")
        first, other = films.setdefault(file, (place, example))
        if (other.group, other.split) != (example.group, example.split):
            raise InputError(
                f"{data}: {first} and {place} are frames of one file, with different groups or "
                "splits; keep each patient's images in one group and split"
            )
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
    a class, or differs from it only in punctuation, is refused, since a typo would turn a present
    finding into an absent one.
    """
    findings, names = [it.findings or Findings() for it in examples], list(map(fold, classes))
    counts = Counter(name for it in findings for name in it.present if fold(name) not in names)
    refuse_joined(counts, classes)
    for name, count in counts.items():
        alike = classes if count < 3 else [it for it in classes if word(it) == word(name)]
        if strict and (meant := resembled(name, alike)):
            raise InputError(
                f"the finding {name!r} may be a typo of {meant!r}; correct it, or rename it under "
                "`labels` in a TOML description of the data"
            )
    return np.array([it.row(names) for it in findings], np.int64).reshape(-1, len(names))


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
