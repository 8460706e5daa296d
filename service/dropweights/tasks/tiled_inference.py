"""From an image's passes, tile by tile, to its mask, maps and referral score."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from dropweights.backends.protocol import Outputs
from dropweights.imaging.preprocessing import Pixels
from dropweights.prediction import MapName
from dropweights.release.manifest import Manifest
from dropweights.tasks.tiling import Planes, blend
from dropweights.uncertainty.measures import PER_CLASS, Floats, Measures, measure, softmax

_VALUES_AT_ONCE = 2**17
"""Of a tile's logits: few enough for the measures' temporaries to stay in a core's cache."""


Watcher = Callable[[slice, NDArray[np.uint8], Measures], None]
"""Is shown each band of finished rows: their mask and measures, flattened to pixels."""


@dataclass(frozen=True)
class Segmented:
    """`means` are over the pixels, and `features` over the tiles. The rest are by class.

    `areas` counts the mask's pixels. `agreed` sums the class's probability over those pixels,
    `mass` sums it over the whole image, and `peak` is its largest value.
    """

    mask: NDArray[np.uint8]
    maps: dict[MapName, NDArray[np.float32]]
    means: Measures
    features: NDArray[np.float32]
    areas: NDArray[np.int64]
    agreed: Floats
    mass: Floats
    peak: Floats

    def expected_dice(self, pooled: bool) -> float:
        """Against a truth drawn from the probabilities: of all foreground, or of its worst class.

        A class that the mask lacks scores 1 if it is truly absent and 0 otherwise. Its likeliest
        pixel stands for the chance that it is there, since neighbouring pixels are not independent.
        """
        agreed, total = self.agreed[1:], (self.mass + self.areas)[1:]
        if pooled:
            return float((2 * agreed.sum() + 1) / (total.sum() + 1))
        drawn = (2 * agreed + 1) / (total + 1)
        return float(np.where(self.areas[1:] > 0, drawn, 1 - self.peak[1:]).min())


def segment(
    run: Callable[[Pixels], Outputs],
    manifest: Manifest,
    overlap: int,
    pixels: Pixels,
    maps: Collection[MapName],
    watch: Watcher | None = None,
) -> Segmented:
    """The passes of one tile are reduced before the next is run."""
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
    totals, areas, agreed, peak = [], np.zeros(classes, np.int64), *np.zeros((2, classes))
    for rows, planes in blend(pixels, manifest.preprocessing.shape, overlap, compute):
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
        agreed += np.bincount(labels.ravel(), probabilities.max(axis=0).ravel(), classes)
        peak = np.maximum(peak, probabilities.max(axis=(1, 2)))

    total = np.sum(totals, axis=0)
    means = Measures(**{name: total[place] / mask.size for name, place in where.items()})
    mass = total[where["probabilities"]]
    return Segmented(mask, kept, means, np.mean(features, axis=0), areas, agreed, mass, peak)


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
