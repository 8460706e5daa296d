"""Deciding which images train, which validate and which calibrate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from dropweights.calibration.collection import content_hashes, every_input
from dropweights.datasets.examples import Example, class_indices
from dropweights.datasets.label_maps import Mask, read_mask
from dropweights.datasets.names import listed, resembled
from dropweights.datasets.splits import group_indices, merge_copies, split_groups
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Pixels
from dropweights_export.recipes.schema import Recipe
from dropweights_export.training.run import Part, RunImage

_PARTS: dict[str | None, Part] = {
    None: "train",
    "train": "train",
    "validation": "validation",
    "calibration": "calibration",
}


@dataclass(frozen=True)
class Partition:
    """The images that a run uses, with their `pixels` and, for segmentation, their `masks`."""

    classes: tuple[str, ...]
    grouped: bool
    images: tuple[RunImage, ...]
    pixels: list[Pixels]
    masks: list[Mask]


def is_held_out(example: Example) -> bool:
    """Whether an image's split, such as `test`, is kept for reporting."""
    return example.split not in _PARTS


def check_labels(examples: Sequence[Example]) -> None:
    """Any label makes a class, so a slip would give the model a class that does not exist."""
    examples = [example for example in examples if not is_held_out(example)]
    sizes = Counter(example.label for example in examples)
    common = [label for label, size in sizes.items() if size >= len(get_args(Part))]
    for example in examples:
        if example.label not in common and (meant := resembled(example.label, common)):
            raise InputError(
                f"{example.path} has the label {example.label!r}, which looks like a slip for "
                f"{meant!r}; correct it, or give that class at least 3 images"
            )


def partition(examples: Sequence[Example], recipe: Recipe) -> Partition:
    """Keep the data's own validation and calibration splits; carve any it lacks from `train`."""
    used = [example for example in examples if not is_held_out(example)]
    classes = tuple(sorted({example.label for example in used}))
    if recipe.segmentation and used:
        classes = recipe.segmentation.classes
    if len(classes) < 2:
        splits = sorted({str(example.split) for example in examples})
        raise InputError(
            f"the images to train on have the one class {classes[0]!r}; give at least 2"
            if classes
            else f"the data has no split 'train', only {listed(splits)}; name one so"
        )
    pairs = list(every_input(used, recipe.input))
    pixels, hashes = [item.pixels for _, item in pairs], [content_hashes(*pair) for pair in pairs]
    merged = merge_copies(used, np.array(hashes, np.uint64)[:, 1])
    groups, masks = group_indices(merged), []
    if recipe.segmentation:
        labels = np.zeros(len(used), np.int64)
        masks = [read_mask(e, it.shape, len(classes)) for e, it in zip(used, pixels, strict=True)]
    else:
        labels = class_indices(used, classes)

    parts = [_PARTS[example.split] for example in used]
    carved: tuple[Part, ...] = ("calibration", "validation", "train")
    shares = [0 if part in parts else getattr(recipe.split, part) for part in carved[:2]]
    rows = [row for row, part in enumerate(parts) if part == "train"]
    drawn = split_groups([merged[row] for row in rows], shares, recipe.split.seed)
    for row, index in zip(rows, drawn, strict=True):
        parts[row] = carved[index]

    part_of: dict[int, Part] = {}
    for example, group, part in zip(used, groups, parts, strict=True):
        if part_of.setdefault(group, part) != part:
            raise InputError(f"{example.path} has a copy in another split; remove one of them")
    if len(set(parts)) < len(carved):
        raise InputError(
            "there are too few groups to keep training, validation and calibration apart; "
            "each class needs at least 3 patients"
        )
    images = tuple(
        RunImage(file=file, label=label, group=group, part=part)
        for (file, _), label, group, part in zip(hashes, labels, groups, parts, strict=True)
    )
    return Partition(classes, all(example.group for example in used), images, pixels, masks)
