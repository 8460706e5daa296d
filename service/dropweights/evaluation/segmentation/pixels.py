"""Statistics of any number of pixels, in a fixed amount of memory."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from dropweights.evaluation.curves import MEASURES, Curve, ceiling
from dropweights.evaluation.segmentation.results import Joint
from dropweights.uncertainty.measures import Flags, Floats, MeasureName, Measures

PAPERS_MEASURES: tuple[MeasureName, ...] = ("aleatoric", "epistemic")

_SHIFT = 15
_LEVELS = (np.arange(2**16 - 256, dtype=np.uint32) << _SHIFT).view(np.float32)
"""Every finite float32 from 0 up that has 8 bits of mantissa: steps of at most 0.4%."""
_CELLS, _DENSITY_BINS = 40, 25
_SHARES = np.r_[0, np.geomspace(1e-3, 1, 61)]
_TILES, _PIXELS_PER_TILE = 128, 256


class Histogram:
    """Right and wrong pixels by their uncertainty, finely enough to rank them."""

    def __init__(self) -> None:
        self._counts = np.zeros((len(_LEVELS), 2), np.int64)

    def add(self, uncertainty: Floats, wrong: Flags) -> None:
        """The bits of a positive float rise with it, so its leading bits are its bin."""
        levels = np.abs(uncertainty, dtype=np.float32).view(np.int32) >> _SHIFT
        counts = np.bincount(2 * levels + wrong)
        self._counts.ravel()[: len(counts)] += counts

    def auroc(self) -> float:
        """The chance that a wrong pixel is more uncertain than a right one."""
        if not self._counts.any(axis=0).all():
            return np.nan
        level, wrong = np.nonzero(self._counts)
        return float(roc_auc_score(wrong, level, sample_weight=self._counts[level, wrong]))

    def densities(self) -> Curve:
        """Equal bins, with the pixels in each that are `right` and `wrong`."""
        top = float(_LEVELS[np.flatnonzero(self._counts.any(axis=1))[-1]])
        edges = np.linspace(0, top or 1, _DENSITY_BINS + 1)
        right, wrong = (np.histogram(_LEVELS, edges, weights=it)[0] for it in self._counts.T)
        columns = {"start": edges[:-1], "end": edges[1:], "right": right, "wrong": wrong}
        return {name: column.tolist() for name, column in columns.items()}

    def over_referral(self) -> Curve:
        """The share of the wrong pixels that is `caught` among the least sure `referred` share."""
        counts = self._counts[self._counts.any(axis=1)][::-1]
        referred, caught = np.r_[0, counts.sum(axis=1).cumsum()], np.r_[0, counts[:, 1].cumsum()]
        with np.errstate(invalid="ignore"):
            shares = np.interp(_SHARES * referred[-1], referred, caught) / caught[-1]
        return {"referred": _SHARES.tolist(), "caught": shares.tolist()}


class PixelCounts:
    """A `Histogram` of each measure, and the papers' measures against foreground probability."""

    def __init__(self, classes: int) -> None:
        self.histograms = {name: Histogram() for name in MEASURES}
        self._tops = {name: ceiling(name, classes) for name in PAPERS_MEASURES}
        self._joint = {name: np.zeros((_CELLS, _CELLS), np.int64) for name in PAPERS_MEASURES}

    def add(self, measures: Measures, wrong: Flags) -> None:
        for name, histogram in self.histograms.items():
            histogram.add(measures[name], wrong)
        foreground = 1 - measures.probabilities[:, 0]
        for name, counts in self._joint.items():
            counts += joint_counts(foreground, measures[name] / self._tops[name])

    def against_probability(self) -> dict[MeasureName, Joint]:
        return {name: Joint(1, top, self._joint[name].tolist()) for name, top in self._tops.items()}


def joint_counts(x: Floats, y: Floats) -> NDArray[np.int64]:
    """A square histogram of values from 0 to 1, several times quicker than NumPy's general one."""
    column, row = ((values * _CELLS).astype(np.int32).clip(0, _CELLS - 1) for values in (x, y))
    return np.bincount(column * _CELLS + row, minlength=_CELLS**2).reshape(_CELLS, _CELLS)


class PassSample:
    """The logits of random pixels of random tiles, with every pass kept."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._kept: list[tuple[float, NDArray[Any]]] = []

    def add(self, logits: NDArray[np.float32]) -> None:
        """`logits` is one tile's, [members, passes, classes, ...]."""
        flat = logits.reshape(*logits.shape[:3], -1)
        chosen = flat[..., self._random.integers(flat.shape[-1], size=_PIXELS_PER_TILE)]
        push = heapq.heappush if len(self._kept) < _TILES else heapq.heappushpop
        push(self._kept, (self._random.random(), np.moveaxis(chosen, -1, 0)))

    def logits(self) -> NDArray[np.float32]:
        """[pixels, members, passes, classes], without those that are not finite."""
        logits = np.concatenate([chosen for _, chosen in self._kept])
        return np.asarray(logits[np.isfinite(logits).all(axis=(1, 2, 3))])
