"""From an image's passes, tile by tile, to its mask, maps and referral score."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from dropweights.backends.protocol import Outputs
from dropweights.imaging.preprocessing import Pixels
from dropweights.inputs import ModelInput
from dropweights.prediction import MapName
from dropweights.release.manifest import Manifest
from dropweights.tasks.tiling import Planes, Weights, blend, resampled
from dropweights.uncertainty.measures import PER_CLASS, Floats, Measures, measure, softmax

_VALUES_AT_ONCE = 2**17
"""Of a tile's logits: few enough for the measures' temporaries to stay in a core's cache."""
_FIELDS = [field.name for field in fields(Measures)]

Watcher = Callable[[slice, NDArray[np.uint8], Measures], None]
"""Is shown each finished band of the first axis: its mask and measures, flattened to pixels."""


@dataclass(frozen=True)
class Segmented:
    """The mask and maps have the source's spacing, and the orientation of the model's input.

    `means` are over the pixels, and `features` over the tiles. The rest are by class.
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
    item: ModelInput,
    maps: Collection[MapName],
    watch: Watcher | None = None,
) -> Segmented:
    """The passes of one tile are reduced before the next is run.

    Only the measures that are wanted at each pixel are blended. Probabilities are interpolated to
    the source's spacing before the mask is drawn from them, so that its outline is smooth there.
    """
    classes, grid, shape = len(manifest.classes), item.pixels.shape[1:], item.turned_shape
    sources = {name: "probabilities" if name == "probability" else name for name in maps}
    wanted = [it for it in _FIELDS if watch or it == "probabilities" or it in sources.values()]
    where = _plane_layout(wanted, classes)
    features, totals = [], dict.fromkeys(_FIELDS, np.zeros(()))

    def compute(tile: Pixels, weights: Weights) -> Planes:
        outputs = run(tile[None])
        features.append(outputs.features[0])
        logits = outputs.logits[0][:, :, :, *(slice(side) for side in weights.shape)]
        count = sum(classes if name in PER_CLASS else 1 for name in wanted)
        planes, shares = np.empty((count, weights.size), np.float32), weights.ravel()
        for part, found in _measured(logits, manifest.temperature):
            for name, place in where.items():
                planes[place, part] = getattr(found, name).T
            for name, values in vars(found).items():
                totals[name] = totals[name] + (values.T * shares[part]).sum(-1).astype(np.float64)
        return planes.reshape(count, *weights.shape)

    mask = np.empty(shape, np.uint8)
    kept = {
        name: np.empty((classes, *shape) if name == "probability" else shape, np.float32)
        for name in maps
    }
    areas, agreed, mass, peak = np.zeros(classes, np.int64), *np.zeros((3, classes))
    bands = blend(item.pixels, manifest.preprocessing.shape, overlap, compute)
    for rows, planes in bands if shape == grid else resampled(bands, grid[0], shape):
        flat = planes.reshape(len(planes), -1)
        probabilities = flat[where["probabilities"]]
        np.minimum(probabilities, 1, out=probabilities)  # Blending can round them past it.
        labels = probabilities.argmax(axis=0)
        mask[rows] = labels.reshape(planes.shape[1:])
        for name, values in kept.items():
            band = values[:, rows] if name == "probability" else values[rows]
            band[...] = flat[where[sources[name]]].reshape(band.shape)
        if watch:
            watch(rows, mask[rows].ravel(), Measures(**{k: flat[at].T for k, at in where.items()}))
        areas += np.bincount(labels, minlength=classes)
        agreed += np.bincount(labels, probabilities.max(axis=0), classes)
        mass += probabilities.sum(axis=1, dtype=np.float64)
        peak = np.maximum(peak, probabilities.max(axis=1))

    means = {name: total / math.prod(grid) for name, total in totals.items()}
    overall = Measures(**means | {"probabilities": mass / mask.size})
    return Segmented(mask, kept, overall, np.mean(features, axis=0), areas, agreed, mass, peak)


def _plane_layout(names: list[str], classes: int) -> dict[str, slice | int]:
    """Where these fields of `Measures` lie in a stack of planes."""
    where, start = dict[str, slice | int](), 0
    for name in names:
        where[name] = slice(start, start + classes) if name in PER_CLASS else start
        start += classes if name in PER_CLASS else 1
    return where


def _measured(logits: NDArray[np.float32], temperature: float) -> Iterator[tuple[slice, Measures]]:
    """From [members, passes, classes, ...], the measures of one run of pixels after another."""
    # A view: pixels stay contiguous in memory, so NumPy's inner loops run along them.
    by_pixel = np.moveaxis(logits.reshape(*logits.shape[:3], -1), -1, 0)
    step = max(256, _VALUES_AT_ONCE // by_pixel[0].size)
    for start in range(0, len(by_pixel), step):
        part = slice(start, start + step)
        yield part, measure(softmax(by_pixel[part], temperature, np.float32))
