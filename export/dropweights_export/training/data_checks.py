"""Faults in the data that are worth knowing before hours of training rather than after them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dropweights.calibration.collection import readable_batches
from dropweights.datasets.examples import Example
from dropweights.datasets.names import resembled
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Pixels
from dropweights.policy.risks import too_few
from dropweights_export.recipes.schema import Recipe
from dropweights_export.training.partition import Partition, is_held_out

FEWEST_IMAGES = 3
"""A class needs one each to train, to validate and to calibrate."""
THUMBNAIL = 32
COPY_CORRELATION = 0.999
"""The thumbnails of a resized or recompressed copy correlate at least this well."""


def check_labels(examples: Sequence[Example]) -> None:
    """Any label makes a class, so a typo would give the model a class that does not exist."""
    examples = [example for example in examples if not is_held_out(example)]
    labels = [(it, name) for it in examples for name in _labels(it)]
    sizes = Counter(name for _, name in labels)
    common = [name for name, size in sizes.items() if size >= FEWEST_IMAGES]
    for example, name in labels:
        if "|" in name:
            raise InputError(
                f"{example.path} has the label {name!r}, which joins several findings; "
                'to train a multi-label model, put task = "multi-label" in the recipe'
            )
        if name not in common and (meant := resembled(name, common)):
            raise InputError(
                f"{example.path} has the label {name!r}, which may be a typo of "
                f"{meant!r}; correct it, or give that class at least {FEWEST_IMAGES} images"
            )


def _labels(example: Example) -> list[str]:
    return sorted(example.findings.present) if example.findings else [example.label]


def data_warnings(parts: Partition, examples: Sequence[Example], recipe: Recipe) -> Iterator[str]:
    yield from _too_few_patients(parts, recipe)
    yield from _single_site_classes(parts)
    yield from _copies_across_splits(parts, examples, recipe)


def _too_few_patients(parts: Partition, recipe: Recipe) -> Iterator[str]:
    objective, rows = parts.objective, parts.rows("calibration")
    patients = defaultdict[str, set[int]](set)
    for row in rows:
        for name in objective.classes_in(parts.truths[row]):
            patients[name].add(parts.images[row].group)
    by_class = {name: len(patients[name]) for name in objective.capped_classes}
    everyone = len({parts.images[row].group for row in rows})
    if faults := list(too_few(recipe.target(objective.classes), everyone, by_class)):
        yield from faults
        yield (
            "The release will refer whatever it cannot certify. A larger split.calibration in the "
            "recipe gives calibration more of the patients."
        )


def _single_site_classes(parts: Partition) -> Iterator[str]:
    sites: dict[str, set[str]] = defaultdict(set)
    for row in parts.rows("train"):
        for name in parts.objective.classes_in(parts.truths[row]):
            sites[name].add(parts.sites[row])
    several = len(set().union(*sites.values()) - {""}) > 1
    for name in parts.objective.capped_classes:
        if not sites[name]:
            yield f"The class {name!r} has no image to train on, so the model cannot learn it."
        elif several and len(sites[name]) == 1 and (site := min(sites[name])):
            yield (
                f"The class {name!r} comes from one site only, {site!r}, so the model may learn "
                "the site instead of the class. Add images of that class from another site."
            )


def _copies_across_splits(
    parts: Partition, examples: Sequence[Example], recipe: Recipe
) -> Iterator[str]:
    """Look for copies of the training images in the other parts, and in the held-out splits."""
    used = [example for example in examples if not is_held_out(example)]
    training = parts.rows("train")
    known = _thumbnails(parts.pixels[row] for row in training)
    others = [
        (used[row], f"The {part} part", _thumbnails([parts.pixels[row]]))
        for part in ("validation", "calibration")
        for row in parts.rows(part)
    ]
    for batch in readable_batches(list(filter(is_held_out, examples)), recipe.input, []):
        others += [(e, f"The split {e.split!r}", _thumbnails([it.pixels])) for e, it in batch]

    nearest = [
        (it @ known.T).max(1) for it in torch.split(torch.cat([it for *_, it in others]), 256)
    ]
    correlations, twins = (torch.cat(it).tolist() for it in zip(*nearest, strict=True))
    copies = defaultdict(list)
    for (example, place, _), correlation, twin in zip(others, correlations, twins, strict=True):
        if correlation >= COPY_CORRELATION:
            copies[place].append(f"{example.path} and {used[training[twin]].path}")
    for place, pairs in copies.items():
        yield (
            f"{place} has copies or near copies of training images, {len(pairs):,} in all, such "
            f"as {pairs[0]}. Figures measured on it will be too good. Remove the copies, or give "
            "them the group and split of their originals."
        )


def _thumbnails(images: Iterable[Pixels]) -> Tensor:
    """[images, pixels], scaled so that the product of two rows is their correlation."""
    grey = (torch.tensor(image).float().mean(0) for image in images)
    grey = (it.flatten(0, -2)[None] for it in grey)  # A volume's slices lie one under another.
    rows = torch.stack([functional.adaptive_avg_pool2d(it, THUMBNAIL).flatten() for it in grey])
    return functional.normalize(rows - rows.mean(1, keepdim=True))
