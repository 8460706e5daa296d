"""The object-level metric of the 2018 Data Science Bowl."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from dropweights.datasets.label_maps import Mask
from dropweights.uncertainty.measures import Floats

_TWENTIETHS = np.arange(10, 20)
IOU_THRESHOLDS = _TWENTIETHS / 20


def connected_parts(mask: Mask) -> NDArray[np.int32]:
    """A number for each set of pixels of one class that are joined by their sides, else 0."""
    parts, total = np.zeros(mask.shape, np.int32), 0
    for index, box in enumerate(ndimage.find_objects(mask), start=1):
        if box:
            inside = mask[box] == index
            numbers, count = ndimage.label(inside)
            parts[box][inside] = numbers[inside] + total
            total += count
    return parts


def object_precision(found: Mask, truth: Mask, instances: NDArray[Any] | None = None) -> Floats:
    """Matches over matches, false objects and missed objects, at each of `IOU_THRESHOLDS`.

    Objects of one class match if their IoU is above the threshold. They are connected parts,
    unless `instances` labels the true ones. Two empty masks score 1.
    """
    ours, theirs = (
        connected_parts(found),
        connected_parts(truth) if instances is None else instances,
    )
    our_areas = np.bincount(ours[found > 0])[1:]
    names, their_areas = np.unique(theirs[truth > 0], return_counts=True)
    objects = len(our_areas) + len(their_areas)
    if not objects:
        return np.ones(len(IOU_THRESHOLDS))

    shared = (found == truth) & (truth > 0)
    codes = np.searchsorted(names, theirs[shared]) * len(our_areas) + (ours[shared] - 1)
    pairs, overlaps = np.unique(codes, return_counts=True)
    their_index, our_index = np.divmod(pairs, max(len(our_areas), 1))
    unions = our_areas[our_index] + their_areas[their_index] - overlaps
    # Above an IoU of a half, no object can match twice.
    matches = (20 * overlaps > _TWENTIETHS[:, None] * unions).sum(axis=1)
    return np.asarray(matches / (objects - matches))
