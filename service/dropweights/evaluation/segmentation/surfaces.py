"""How far a structure's outline lies from the true one, in millimetres."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from dropweights.datasets.label_maps import Mask
from dropweights.uncertainty.measures import Flags, Floats

TOLERANCES_MM = (1, 2)
_ROUNDING_MM = 1e-3  # A file's spacing of 1 mm may be stored as 1.0000001.


def surface_figures(found: Mask, truth: Mask, classes: int, affine: Floats) -> Floats:
    """[foreground classes, 1 + tolerances]: HD95, and the surface Dice at each of `TOLERANCES_MM`.

    A surface is the voxels that have a face outside their structure, as in MONAI. HD95 is the
    larger of the two directions' 95th percentiles of the distance to the other surface. Surface
    Dice is the share of both surfaces that lies within the tolerance of the other.

    HD95 is NaN where either mask lacks the class, and surface Dice where both do.
    """
    figures = np.full((classes - 1, 1 + len(TOLERANCES_MM)), np.nan)
    for index, row in enumerate(figures, start=1):
        ours, theirs = (_surface(mask == index) @ affine[:3, :3].T for mask in (found, truth))
        if len(ours) and len(theirs):
            distances = KDTree(theirs).query(ours)[0], KDTree(ours).query(theirs)[0]
            row[0] = max(np.percentile(each, 95) for each in distances)
            both = np.concatenate(distances)
            row[1:] = [(both <= tolerance + _ROUNDING_MM).mean() for tolerance in TOLERANCES_MM]
        elif len(ours) or len(theirs):
            row[1:] = 0
    return figures


def _surface(inside: Flags) -> Floats:
    """[voxels, 3]: the indices of the surface's voxels."""
    if not inside.any():
        return np.zeros((0, 3))
    (box,) = ndimage.find_objects(inside.view(np.uint8))
    edge = inside[box] & ~ndimage.binary_erosion(inside[box])
    return np.asarray(np.argwhere(edge) + [side.start for side in box], np.float64)
