"""From an image's passes, tile by tile, to its mask, maps and referral score."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from dropweights.backends.protocol import Outputs
from dropweights.errors import ImageTooLargeError, InputError
from dropweights.imaging.preprocessing import Pixels
from dropweights.limits import Limits
from dropweights.prediction import MapName, Segmentation
from dropweights.release.manifest import Manifest
from dropweights.tasks.tiling import Planes, blend
from dropweights.uncertainty.measures import PER_CLASS, Measures, measure, softmax

_VALUES_AT_ONCE = 2**17
"""Of a tile's logits: few enough for the measures' temporaries to stay in a core's cache."""


@dataclass(frozen=True)
class Segmented:
    """`means` are over the pixels and `features` over the tiles, each as a batch of one."""

    segmentation: Segmentation
    areas: NDArray[np.int64]
    means: Measures
    features: NDArray[np.float32]


def check_maps(manifest: Manifest, maps: Collection[str], samples: bool) -> None:
    """Refuse what a model of this task cannot return."""
    if manifest.segmenting and samples:
        raise InputError(f"{manifest.name} segments, so it has maps instead of samples")
    if maps and not manifest.segmenting:
        raise InputError(
            f"{manifest.name} classifies, so it has no maps; leave out maps or --output"
        )
    if maps and not set(maps) <= set(get_args(MapName)):
        raise InputError(f"maps must be a list from: {', '.join(get_args(MapName))}")


def check_answer_size(
    manifest: Manifest, pixels: Pixels, maps: Collection[str], limits: Limits
) -> None:
    """Counts a byte per pixel of the mask, and two per value of a map, as they travel."""
    planes = sum(len(manifest.classes) if name == "probability" else 1 for name in set(maps))
    size = pixels[0].size * (1 + 2 * planes)
    if size > limits.max_answer_bytes:
        raise ImageTooLargeError(
            f"the answer would take {size:,} bytes, above the limit of "
            f"{limits.max_answer_bytes:,}; ask for fewer maps or raise the limit"
        )


def segment(
    run: Callable[[Pixels], Outputs],
    manifest: Manifest,
    pixels: Pixels,
    maps: Collection[MapName],
    watch: Callable[[slice, NDArray[np.uint8], Measures], None] | None = None,
) -> Segmented:
    """The passes of one tile are reduced before the next is run.

    `watch` is shown each band of finished rows: their mask and measures, flattened to pixels.
    """
    assert manifest.segmenting
    classes, shape = len(manifest.classes), pixels.shape[1:]
    where = _plane_layout(classes)
    places = {name: where["probabilities" if name == "probability" else name] for name in maps}
    features = []

    def compute(tile: Pixels) -> Planes:
        outputs = run(tile[None])
        features.append(outputs.features[0])
        return _measure_tile(outputs.logits[0], where, manifest.temperature)

    mask = np.empty(shape, np.uint8)
    kept = {
        name: np.empty((classes, *shape) if name == "probability" else shape, np.float32)
        for name in maps
    }
    totals, areas, agreed = [], np.zeros(classes, np.int64), 0.0
    size, overlap = manifest.preprocessing.size, manifest.segmenting.overlap
    for rows, planes in blend(pixels, size, overlap, compute):
        probabilities = planes[where["probabilities"]]
        np.minimum(probabilities, 1, out=probabilities)  # Blending can round them past it.
        mask[rows] = labels = probabilities.argmax(axis=0)
        for name, values in kept.items():
            values[..., rows, :] = planes[places[name]]
        if watch:
            flat = planes.reshape(len(planes), -1)
            watch(rows, mask[rows].ravel(), Measures(**{k: flat[at].T for k, at in where.items()}))
        totals.append(planes.sum(axis=(1, 2), dtype=np.float64))
        areas += np.bincount(labels.ravel(), minlength=classes)
        agreed += probabilities.max(axis=0)[labels > 0].sum(dtype=np.float64)

    total = np.sum(totals, axis=0)
    foreground = total[where["probabilities"]][1:].sum() + areas[1:].sum()
    # The Dice that the mask would have against a truth drawn from the probabilities.
    score = 1 - float((2 * agreed + 1) / (foreground + 1))
    means = Measures(**{name: total[place][None] / mask.size for name, place in where.items()})
    return Segmented(Segmentation(mask, kept, score), areas, means, np.mean(features, axis=0)[None])


def _plane_layout(classes: int) -> dict[str, slice | int]:
    """Where each field of `Measures` lies in a stack of planes."""
    where: dict[str, slice | int] = {
        name: slice(index * classes, (index + 1) * classes) for index, name in enumerate(PER_CLASS)
    }
    others = [field.name for field in fields(Measures) if field.name not in PER_CLASS]
    return where | {name: len(PER_CLASS) * classes + index for index, name in enumerate(others)}


def _measure_tile(
    logits: NDArray[np.float32], where: dict[str, slice | int], temperature: float
) -> Planes:
    """[members, passes, classes, height, width] to the planes of `where`."""
    members, passes, classes, height, width = logits.shape
    # A view: pixels stay contiguous in memory, so NumPy's inner loops run along them.
    by_pixel = np.moveaxis(logits.reshape(members, passes, classes, -1), -1, 0)
    count = len(where) + len(PER_CLASS) * (classes - 1)
    planes = np.empty((count, height * width), np.float32)
    step = max(256, _VALUES_AT_ONCE // (members * passes * classes))
    for start in range(0, len(by_pixel), step):
        found = measure(softmax(by_pixel[start : start + step], temperature, np.float32))
        for name, place in where.items():
            planes[place, start : start + step] = getattr(found, name).T
    return planes.reshape(count, height, width)
