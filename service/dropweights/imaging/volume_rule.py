"""The input rule for volumes: the network's orientation and spacing, in 32-bit floats."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.imaging.arrays import Array
from dropweights.imaging.geometry import Regridding, resample
from dropweights.imaging.intensity import Floats
from dropweights.imaging.preprocessing import PATIENT_AXES, Preprocessing
from dropweights.imaging.scan import Scan
from dropweights.limits import Limits

_LAST = (-3, -2, -1)


@dataclass(frozen=True)
class Reorientation:
    """One of the 48 orientations of the last three axes: a new `order`, then a step of ±1 each."""

    order: tuple[int, ...]
    steps: tuple[int, ...]

    @classmethod
    def towards(cls, affine: Array, orientation: str) -> "Reorientation":
        """The one whose axes come closest to pointing as `orientation` says, such as RAS."""
        return cls.along(affine, np.array([PATIENT_AXES[letter] for letter in orientation]))

    @classmethod
    def along(cls, affine: Array, wanted: Array) -> "Reorientation":
        """The one whose axes come closest to the unit vectors in the rows of `wanted`."""
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        agreement = (wanted @ directions).round(4)  # [wanted axis, stored axis]

        def fit(order: tuple[int, ...]) -> tuple[float, ...]:
            """All but the first figure settle a tilt of exactly 45°, whatever the stored order."""
            turned = agreement[:, order] * np.where(agreement[range(3), order] < 0, -1, 1)
            return round(turned.trace(), 4), *turned.ravel()

        order = max(permutations(range(3)), key=fit)
        return cls(order, tuple(-1 if it < 0 else 1 for it in agreement[range(3), order]))

    def apply(self, array: Array) -> Array:
        return np.flip(np.moveaxis(array, [it - 3 for it in self.order], _LAST), self._flipped)

    def undo(self, array: Array) -> Array:
        return np.moveaxis(np.flip(array, self._flipped), _LAST, [it - 3 for it in self.order])

    @property
    def _flipped(self) -> tuple[int, ...]:
        return tuple(axis for axis, step in zip(_LAST, self.steps, strict=True) if step < 0)


def volume_regridding(scan: Scan, rule: Preprocessing, limits: Limits) -> Regridding:
    """The model's grid covers the same space as the scan's, in a whole number of voxels."""
    assert scan.affine is not None
    assert rule.orientation
    turn = Reorientation.towards(scan.affine, rule.orientation)
    extent = (np.linalg.norm(scan.affine[:3, :3], axis=0) * scan.shape)[list(turn.order)]
    # The margin keeps a half from rounding up for one format's decimals and down for another's.
    shape = np.floor(extent / rule.spacing + 0.51).clip(1)
    if shape.prod() > limits.max_voxels:
        raise ImageTooLargeError(
            f"the volume measures {' × '.join(f'{it:,.0f}' for it in extent)} mm, which is "
            f"{shape.prod():,.0f} voxels at the model's spacing, above the limit of "
            f"{limits.max_voxels:,}; check its spacing, crop it or raise the limit"
        )
    return Regridding(scan.shape, tuple(map(int, shape)), turn)


def volume_input(scan: Scan, regridding: Regridding, rule: Preprocessing) -> Floats:
    """[1, depth, height, width]: turned, scaled, resampled and standardised, in that order."""
    assert rule.intensity
    if scan.stored.min() == scan.stored.max():
        raise ImageError("the volume is constant: every voxel has the same value")
    # Turned first, so that not even the rounding of a mean depends on the file's axis order.
    voxels = replace(scan, stored=regridding.turned(scan.stored)).values()[None]
    with np.errstate(all="ignore"):
        voxels = rule.intensity.scaled(voxels)
        voxels = resample(voxels, regridding.shape)
        voxels = rule.intensity.standardised(voxels)
    if not np.isfinite(voxels).all():
        raise ImageError("the volume holds values too large for 32-bit floats; rescale it")
    return voxels


def voxel_ml(affine: Array) -> float:
    """The volume of one voxel in millilitres, also where the grid is sheared."""
    return float(abs(np.linalg.det(affine[:3, :3]))) / 1000
