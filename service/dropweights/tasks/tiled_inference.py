"""From an image's passes, tile by tile, to its mask, maps and referral score."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from dropweights.backends.lanes import side_by_side
from dropweights.backends.protocol import Outputs
from dropweights.imaging.preprocessing import Pixels
from dropweights.inputs import ModelInput
from dropweights.prediction import MapName
from dropweights.release.manifest import Manifest
from dropweights.tasks.tiling import Planes, Weights, blend, resampled
from dropweights.uncertainty.measures import PER_CLASS, Floats, Measures, measure, softmax

_VALUES_AT_ONCE = 2**18
"""Of a tile's logits: few enough for the measures' temporaries to stay in a core's cache."""
_FIELDS = [field.name for field in fields(Measures)]

Layout = dict[str, slice]
"""Where some fields of `Measures` lie in a stack of planes."""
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
    features, totals = [], []

    def compute(tile: Pixels, weights: Weights) -> Planes:
        outputs = run(tile[None])
        features.append(outputs.features[0])
        logits = outputs.logits[0][:, :, :, *(slice(side) for side in weights.shape)]
        planes, sums = _measure_tile(logits, weights, where, manifest.temperature)
        totals.append(sums)
        return planes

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
        labels, top = _likeliest(probabilities)
        mask[rows] = labels.reshape(planes.shape[1:])
        for name, values in kept.items():
            band = values[:, rows] if name == "probability" else values[rows]
            band[...] = flat[where[sources[name]]].reshape(band.shape)
        if watch:
            watch(rows, mask[rows].ravel(), _as_measures(flat, where))
        areas += np.bincount(labels, minlength=classes)
        agreed += np.bincount(labels, top, classes)
        mass += probabilities.sum(axis=1, dtype=np.float64)
        peak = np.maximum(peak, probabilities.max(axis=1))

    means = _as_measures(np.sum(totals, axis=0) / math.prod(grid), _plane_layout(_FIELDS, classes))
    means = replace(means, probabilities=mass / mask.size)
    return Segmented(mask, kept, means, np.mean(features, axis=0), areas, agreed, mass, peak)


def _likeliest(probabilities: Planes) -> tuple[NDArray[np.uint8], Floats]:
    """Each pixel's first likeliest class and its probability. `argmax` is slow on this axis."""
    top = probabilities.max(axis=0)
    labels, later = np.zeros(top.shape, np.uint8), np.ones(top.shape, np.bool_)
    for plane in probabilities[:-1]:
        later &= plane < top
        labels += later
    return labels, top


def _plane_layout(names: Iterable[str], classes: int) -> Layout:
    where, start = Layout(), 0
    for name in names:
        where[name] = slice(start, start := start + (classes if name in PER_CLASS else 1))
    return where


def _measure_tile(
    logits: NDArray[np.float32], weights: Weights, where: Layout, temperature: float
) -> tuple[Planes, Floats]:
    """From [members, passes, classes, ...]: the planes of `where`, and the measures' weighted sums.

    The sums are of all the measures, in order. The work is shared among the cores.
    """
    # A view: pixels stay contiguous in memory, so NumPy's inner loops run along them.
    by_pixel, shares = np.moveaxis(logits.reshape(*logits.shape[:3], -1), -1, 0), weights.ravel()
    planes = np.empty((max(it.stop for it in where.values()), len(shares)), np.float32)
    step = max(256, _VALUES_AT_ONCE // by_pixel[0].size)

    def work(start: int) -> Floats:
        part = slice(start, start + step)
        found = vars(measure(softmax(by_pixel[part], temperature, np.float32)))
        for name, place in where.items():
            planes[place, part] = found[name].T
        return np.asarray((np.vstack([it.T for it in found.values()]) * shares[part]).sum(axis=1))

    sums = np.sum(list(side_by_side(work, range(0, len(shares), step))), axis=0, dtype=np.float64)
    return planes.reshape(-1, *weights.shape), np.asarray(sums)


def _as_measures(planes: Floats, where: Layout) -> Measures:
    """From [planes] or [planes, pixels]."""
    return Measures(
        **{k: planes[at].T if k in PER_CLASS else planes[at.start] for k, at in where.items()}
    )
