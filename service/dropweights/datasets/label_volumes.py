"""The true mask of a volume, which need not be stored in the same axis order as its scan."""

from itertools import product
from pathlib import Path

import numpy as np

from dropweights.errors import InputError
from dropweights.imaging.arrays import Array, identity
from dropweights.imaging.series.reading import read_volume
from dropweights.imaging.series.search import one_series
from dropweights.imaging.volume_rule import Reorientation


def read_label_volume(mask: Path, image: Path) -> Array:
    """The mask's values on the image's grid. Both must have their voxels in the same places."""
    labels, scan = read_volume(one_series(mask), shear=True), one_series(image)
    assert labels.affine is not None
    assert scan.affine is not None
    spacing = np.linalg.norm(scan.affine[:3, :3], axis=0)
    turn = Reorientation.along(labels.affine, (scan.affine[:3, :3] / spacing).T)
    values = turn.apply(labels.stored if labels.rescale is identity else labels.values())
    if values.shape != scan.shape:
        found, wanted = (" × ".join(map(str, it[::-1])) for it in (values.shape, scan.shape))
        raise InputError(
            f"the mask {mask} is {found}, but its image is {wanted}; save it on the image's grid"
        )
    corners = np.array(list(product((0, 1), repeat=3)))
    turned = turn.apply(corners.T.reshape(3, 2, 2, 2)).reshape(3, -1).T
    ours, theirs = (
        (ends * np.subtract(it.shape, 1)) @ affine[:3, :3].T + affine[:3, 3]
        for ends, it, affine in ((turned, labels, labels.affine), (corners, scan, scan.affine))
    )
    if (apart := np.linalg.norm(ours - theirs, axis=1).max()) > spacing.min() / 2:
        raise InputError(
            f"the mask {mask} lies up to {apart:.3g} mm from its image in patient space; "
            "save it with the image's origin, spacing and orientation"
        )
    return np.ascontiguousarray(values)
