"""Telling masks from images, and pairing them by name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from dropweights.datasets.names import fold, word

_MASK_WORDS = "masks?|seg|segs|segmentations?|labels?|annotations?|gt|groundtruths?"
_MASK_FOLDER = re.compile(rf"(?:{_MASK_WORDS})(?:tr|ts)?")
_IMAGE_FOLDER = re.compile(r"(?:images?|imgs?|scans?|originals?)(?:tr|ts)?")
_MASK_ENDING = re.compile(rf"[ _.-](?:{_MASK_WORDS})(?:[ _-]?[0-9])?$")
_EXTENSION = re.compile(r"\.(?:[a-z][a-z0-9]{1,4})(?:\.gz)?$")

_FLAT = 0.93
"""A mask has at least this share of pixels that equal their neighbour. A scan has noise."""
_SAMPLED = 5


@dataclass
class Twins:
    """The files that are named for one image."""

    images: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)


def stem(name: str) -> str:
    """Folded, and without its extension. The last number of a UID is none."""
    return _EXTENSION.sub("", fold(name))


def is_plain_folder(name: str) -> bool:
    """Whether a folder's name only says that it holds images or masks."""
    return bool(_MASK_FOLDER.fullmatch(word(name)) or _IMAGE_FOLDER.fullmatch(word(name)))


def masks_beside_images(folders: Collection[Path]) -> Path | None:
    """The first of `folders` that is named for masks, and lies beside one named for images."""
    parents = {it.parent for it in folders if _IMAGE_FOLDER.fullmatch(word(it.name))}
    named = (it for it in sorted(folders) if _MASK_FOLDER.fullmatch(word(it.name)))
    return next((it for it in named if it.parent in parents), None)


def pair(files: Iterable[Path], root: Path) -> dict[tuple[str, ...], Twins]:
    """By folder and stem, leaving out the words for image and mask.

    A mask says so in its name or folder, or differs from its image only in its extension and is
    flat. A file without a twin is an image, whatever its name.
    """
    alike, named = defaultdict[tuple[str, ...], list[Path]](list), set[Path]()
    for path in files:
        *folders, name = path.relative_to(root).parts
        bare = _MASK_ENDING.sub("", stem(name))
        if bare != stem(name) or any(_MASK_FOLDER.fullmatch(word(it)) for it in folders):
            named.add(path)
        alike[(*(fold(it) for it in folders if not is_plain_folder(it)), bare)].append(path)

    # Files of one folder and extension are of one kind, so a few of them speak for the rest.
    kinds = defaultdict[tuple[Path, str], list[Path]](list)
    for paths in alike.values():
        if len(paths) > 1 and named.isdisjoint(paths):
            for path in paths:
                kinds[path.parent, path.suffix.lower()].append(path)
    named.update(path for paths in kinds.values() if _mostly_flat(paths) for path in paths)

    twins = {}
    for key, paths in alike.items():
        images = [path for path in paths if path not in named] or paths
        twins[key] = Twins(images, [path for path in paths if path not in images])
    return twins


def _mostly_flat(paths: Sequence[Path]) -> bool:
    sample = paths[:: 1 + len(paths) // _SAMPLED]
    return 2 * sum(map(_is_flat, sample)) > len(sample)


def _is_flat(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG", "TIFF", "BMP", "GIF"]) as image:
            values = np.atleast_3d(np.asarray(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    same = (values[:, 1:] == values[:, :-1]).all(axis=-1)
    # Small masks have much outline for their area, but still very few values.
    return bool(same.size and (same.mean() >= _FLAT or len(np.unique(values)) <= 4))
