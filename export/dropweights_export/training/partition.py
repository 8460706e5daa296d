"""Deciding which images train, which validate and which calibrate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from dropweights.calibration.collection import content_hashes, every_input
from dropweights.datasets.examples import Example
from dropweights.datasets.names import fold, listed, one_spelling
from dropweights.datasets.splits import group_indices, merge_copies, split_groups
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Pixels
from dropweights_export.recipes.schema import Recipe, Split
from dropweights_export.training.objectives import Objective, Truth, objective_of
from dropweights_export.training.run import Part, RunImage

_PARTS: dict[str | None, Part] = {
    None: "train",
    "train": "train",
    "validation": "validation",
    "calibration": "calibration",
}
_CARVED: tuple[Part, ...] = ("calibration", "validation", "train")


@dataclass(frozen=True)
class Partition:
    """The images that a run uses. `sites` has an empty name where the data gives none."""

    objective: Objective
    grouped: bool
    images: tuple[RunImage, ...]
    pixels: list[Pixels]
    truths: list[Truth]
    sites: list[str]

    def rows(self, part: Part) -> list[int]:
        return [row for row, image in enumerate(self.images) if image.part == part]


def is_held_out(example: Example) -> bool:
    """Whether an image's split, such as `test`, is kept for reporting."""
    return example.split not in _PARTS


def objective_for(examples: Sequence[Example], recipe: Recipe) -> Objective:
    """The objective, with the classes of the examples that are not held out."""
    used = [example for example in examples if not is_held_out(example)]
    if not used:
        splits = sorted({str(example.split) for example in examples})
        raise InputError(
            f"the data has no split 'train', only {listed(splits)}; "
            "give the images to train on the split 'train'"
        )
    objective = objective_of(recipe, used)
    if len(objective.classes) < objective.fewest_classes:
        found = f"the one class {listed(objective.classes)}" if objective.classes else "no finding"
        raise InputError(
            f"the images to train on have {found}; give at least {objective.fewest_classes}"
        )
    return objective


def partition(
    examples: Sequence[Example], recipe: Recipe, inherited: Collection[int] = ()
) -> Partition:
    """Keep the data's own validation and calibration splits; carve any it lacks from `train`.

    A group with an image among the `inherited` hashes, which a parent run has seen, only trains.
    """
    objective = objective_for(examples, recipe)
    used = [example for example in examples if not is_held_out(example)]
    pairs = list(every_input(used, recipe.input))
    pixels, hashes = [item.pixels for _, item in pairs], [content_hashes(*pair) for pair in pairs]
    merged = merge_copies(used, np.array(hashes, np.uint64)[:, 1])
    groups, known = group_indices(merged), set(inherited)
    sites = one_spelling(example.columns.get("site", "") for example in used)
    seen = np.isin(groups, groups[[not known.isdisjoint(pair) for pair in hashes]])
    left_out = np.isin(groups, groups[_at_site(sites, recipe.split.validation_site)])
    parts = _assign(merged, seen.tolist(), left_out.tolist(), recipe.split)

    part_of: dict[int, Part] = {}
    for example, group, part in zip(used, groups, parts, strict=True):
        if part_of.setdefault(group, part) != part:
            raise InputError(f"{example.path} has a copy in another split; remove one of them")
    if len(set(parts)) < len(_CARVED):
        raise InputError(
            "there are too few groups to keep training, validation and calibration apart; each "
            f"class needs at least 3 patients{' that the parent run has not seen' * bool(known)}"
        )
    rows = zip(hashes, objective.strata(used), groups, parts, strict=True)
    images = tuple(
        RunImage(file=file, pixels=content, label=label, group=group, part=part)
        for (file, content), label, group, part in rows
    )
    grouped = all(example.group for example in used)
    truths = objective.truths(used, [item for _, item in pairs])
    return Partition(objective, grouped, images, pixels, truths, sites)


def _at_site(sites: Sequence[str], wanted: str | None) -> list[bool]:
    found = [wanted is not None and fold(site) == fold(wanted) for site in sites]
    if wanted is not None and not any(found):
        names = listed(sorted(set(sites) - {""}))
        advice = f"the sites are {names}" if names else "give the manifest a column `site`"
        raise InputError(f"no image to train on is from the validation site {wanted!r}; {advice}")
    return found


def _assign(
    examples: Sequence[Example], seen: Sequence[bool], left_out: Sequence[bool], split: Split
) -> list[Part]:
    """Each image's part. Those of a `left_out` site are the whole validation part."""
    parts = [_PARTS[example.split] for example in examples]
    if any(left_out):
        parts = [
            "validation" if out else "train" if part == "validation" else part
            for part, out in zip(parts, left_out, strict=True)
        ]
    for example, part, known in zip(examples, parts, seen, strict=True):
        if known and part != "train":
            raise InputError(
                f"the parent run has already seen {example.path} or another image of its group, "
                f"so it cannot be used for {part}; move that group to the training data"
            )
    shares = [0 if part in parts else getattr(split, part) for part in _CARVED[:2]]
    rows = [row for row, part in enumerate(parts) if part == "train" and not seen[row]]
    drawn = split_groups([examples[row] for row in rows], shares, split.seed)
    for row, index in zip(rows, drawn, strict=True):
        parts[row] = _CARVED[index]
    return parts
