"""Examples from folders alone: a folder per class, or images and masks that are named alike."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from dropweights.datasets.example import Example, OnSkip
from dropweights.datasets.layout import Layout, label_tables
from dropweights.datasets.locating import Locator
from dropweights.datasets.names import SPLITS, listed, split_name
from dropweights.datasets.pairing import Twins, masks_beside_images, pair, stem
from dropweights.errors import InputError
from dropweights.imaging.files import find_images
from dropweights.prediction import TaskKind

_AGREEING = 0.98
"""A table that repeats the class folders may still be out of date for a few images."""


def from_folders(layout: Layout, task: TaskKind, on_skip: OnSkip) -> dict[str, Example]:
    """Examples by their relative path."""
    root = layout.root / layout.images
    if task == "multi-label" or not root.is_dir():
        raise InputError(f"{root} has no manifest.csv; write one with the columns path and label")
    found = find_images([root])
    for path, why in found.skipped:
        on_skip(path, why)
    twins = list(pair(found.files, root).values())
    if task == "segmentation":
        masks = Locator(layout.root, layout.masks) if layout.masks else None
        return _with_masks(root, twins, masks, on_skip)
    _refuse_other_layouts(root, twins)
    masks_beside = {mask for it in twins for mask in it.masks}
    for mask in sorted(masks_beside):
        on_skip(mask, "a mask, not an image")
    placed = _in_class_folders(root, [it for it in found.files if it not in masks_beside], on_skip)
    _refuse_other_labels(root, placed.values())
    return placed


def _with_masks(
    root: Path, twins: list[Twins], elsewhere: Locator | None, on_skip: OnSkip
) -> dict[str, Example]:
    placed = {}
    for image, masks in ((image, it.masks) for it in twins for image in it.images):
        place = image.relative_to(root)
        name = Path(image.name.removesuffix(".gz")).stem
        masks = elsewhere.masks(name) if elsewhere else masks
        if len(masks) > 1:
            raise InputError(
                f"{image} has several masks, {listed([it.name for it in masks])}; merge them, "
                "or write a manifest with the columns path and mask"
            )
        if not masks:
            on_skip(image, "no mask is named for it")
        elif masks != [image]:
            split = next((it for it in map(split_name, place.parts[:-1]) if it in SPLITS), None)
            placed[place.as_posix()] = Example(image, "", None, split, masks[0])
    if not placed:
        raise InputError(
            f"{root} has no manifest.csv, and no masks that are named for its images; "
            "write a manifest with the columns path and mask"
        )
    if len({bool(example.split) for example in placed.values()}) > 1:
        raise InputError(f"only some images of {root} are in split folders; write a manifest")
    return placed


def _refuse_other_layouts(root: Path, twins: list[Twins]) -> None:
    """Whole data sets side by side look like class folders, and a model could tell them apart."""
    seen = []
    if tables := [it for folder in sorted(root.glob("[!.]*/")) for it in label_tables(folder)]:
        seen.append(f"tables of labels ({listed([str(it.relative_to(root)) for it in tables], 3)})")
    # Only NAME_mask beside NAME is usual inside a class folder.
    apart = [
        (it.images[0], mask)
        for it in twins
        for mask in it.masks
        if mask.parent != it.images[0].parent or mask.stem == it.images[0].stem
    ]
    if apart:
        image, mask = (path.relative_to(root) for path in apart[0])
        seen.append(f"{len(apart):,} masks (such as {mask}, for {image})")
    folders = {up for it in twins for path in it.images for up in path.relative_to(root).parents}
    if not apart and (folder := masks_beside_images(folders)):
        seen.append(f"a folder of masks ({folder})")
    if seen:
        raise InputError(
            f"{root} holds {' and '.join(seen)}, so its folders look like data sets or parts of "
            "one, and not like classes; give one set's table or folder, or write a manifest"
        )


def _refuse_other_labels(root: Path, examples: Collection[Example]) -> None:
    """Large sets come in folders such as `part_1` and `part_2`, with their labels in a table."""
    names = Counter(stem(it.path.name) for it in examples)
    folder_of = {stem(it.path.name): it.label for it in examples if names[stem(it.path.name)] == 1}
    for table, labels in label_tables(root).items():
        rows = ((stem(cell.replace("\\", "/").split("/")[-1]), it) for cell, it in labels.items())
        pairs = Counter((folder_of[name], it) for name, it in rows if name in folder_of)
        commonest = dict(reversed([pair for pair, _ in pairs.most_common()]))
        agreeing = sum(pairs[pair] for pair in commonest.items())
        # A rare label can hide within the tolerance, but then no folder stands for it.
        one_label = len(set(commonest.values())) == 1 and agreeing < pairs.total()
        if one_label or agreeing < _AGREEING * pairs.total():
            raise InputError(
                f"{table} gives the images of one folder different labels, so the folders do not "
                "look like classes; give that table as the data, or move it if they are"
            )


def _in_class_folders(root: Path, files: list[Path], on_skip: OnSkip) -> dict[str, Example]:
    """CLASS/..., SPLIT/CLASS/... or CLASS/SPLIT/..."""
    folders = {path: path.relative_to(root).parts[:-1] for path in files}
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
