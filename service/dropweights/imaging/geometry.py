"""Where a scan's pixels lie in the patient, and the way to an upright grid and back."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np

from dropweights.imaging.arrays import Array

Vector = tuple[float, float, float]
"""In DICOM's patient axes: towards the left, the back and the head."""

# The directions down and across an upright image, by the axis that is normal to its plane.
_UPRIGHT = np.array(
    [
        [(0, 0, -1), (0, 1, 0)],  # Sagittal: the face looks to the left of the picture.
        [(0, 0, -1), (1, 0, 0)],  # Coronal: the patient faces the viewer.
        [(0, 1, 0), (1, 0, 0)],  # Axial: seen from the feet.
    ]
)


class Turning(Protocol):
    """A change of the order and direction of an array's last axes, which copies nothing."""

    def apply(self, array: Array) -> Array: ...

    def undo(self, array: Array) -> Array: ...


class Turn(NamedTuple):
    """One of the eight orientations of the last two axes: a transposition, then flips."""

    transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    def apply(self, array: Array) -> Array:
        array = array.swapaxes(-2, -1) if self.transposed else array
        return array[..., :: self.row_step, :: self.column_step]

    def undo(self, array: Array) -> Array:
        array = array[..., :: self.row_step, :: self.column_step]
        return array.swapaxes(-2, -1) if self.transposed else array


TURNS = tuple(Turn(*each) for each in product((False, True), (1, -1), (1, -1)))


@dataclass(frozen=True)
class Geometry:
    """What the file says of each spatial axis, in the order of the array's axes. None is unknown.

    `spacing` is in millimetres, and `origin` is the centre of the first pixel. `aspect` is a
    pixel's height over its width, which some files give without a spacing.
    """

    spacing: tuple[float, ...] | None = None
    directions: tuple[Vector, ...] | None = None
    origin: Vector | None = None
    aspect: float = 1.0

    def upright_turn(self) -> Turn:
        """The turn that comes closest to the way in which radiologists view this plane."""
        if self.directions is None:
            return Turn()
        axes = np.array(self.directions[-2:])
        wanted = _UPRIGHT[np.abs(np.cross(*axes)).round(4).argmax()]
        agreement = (axes @ wanted.T).round(4).tolist()  # [stored axis][wanted axis]

        def fit(turn: Turn) -> tuple[float, float]:
            down = turn.row_step * agreement[turn.transposed][0]
            across = turn.column_step * agreement[not turn.transposed][1]
            return down + across, turn.column_step * agreement[not turn.transposed][0]

        return max(TURNS, key=fit)  # The second figure settles a tilt of exactly 45°.


@dataclass(frozen=True)
class Regridding:
    """From the source's grid to a model's, which has `shape` once it is turned, and back."""

    source_shape: tuple[int, ...]
    shape: tuple[int, ...]
    turn: Turning

    @classmethod
    def upright(cls, shape: tuple[int, ...], geometry: Geometry, square: bool) -> "Regridding":
        """With `square`, the coarser axis is interpolated to the spacing of the finer one."""
        height, width = shape
        if square and abs(geometry.aspect - 1) > 0.01:
            height = max(height, round(height * geometry.aspect))
            width = max(width, round(width / geometry.aspect))
        turn = geometry.upright_turn()
        return cls(shape, (width, height) if turn.transposed else (height, width), turn)

    @property
    def turned_shape(self) -> tuple[int, ...]:
        """The source's shape, with its axes in the model's order."""
        if self.turn == Turn():
            return self.source_shape
        return self.turn.apply(np.broadcast_to(0, self.source_shape)).shape

    def turned(self, array: Array) -> Array:
        return array if self.turn == Turn() else np.ascontiguousarray(self.turn.apply(array))

    def from_source(self, array: Array) -> Array:
        return resample(self.turned(array), self.shape)

    def to_source(self, array: Array) -> Array:
        if self.turn == Turn():
            return resample(array, self.source_shape)
        return np.ascontiguousarray(self.turn.undo(resample(array, self.turned_shape)))

    def picture(self, levels: Array) -> Array:
        """Like `from_source`, but always smooth, and for [height, width] or [height, width, 3]."""
        if self.turn == Turn() and self.shape == self.source_shape:
            return levels
        planes = self.turn.apply(levels.transpose(2, 0, 1) if levels.ndim == 3 else levels)
        if planes.shape[-2:] != self.shape:
            smooth = resample(planes.astype(np.float32), self.shape)
            planes = smooth if levels.dtype.kind == "f" else smooth.round().astype(levels.dtype)
        return np.ascontiguousarray(planes.transpose(1, 2, 0) if levels.ndim == 3 else planes)


def centres(count: int, length: int) -> Array:
    """Where each of `length` new pixels lies among `count` old ones that cover the same span."""
    return ((np.arange(length) + 0.5) * count / length - 0.5).clip(0, count - 1)


def resample(array: Array, shape: tuple[int, ...]) -> Array:
    """Resize the last axes without antialiasing: floats linearly, others to the nearest pixel."""
    for axis, length in enumerate(shape, -len(shape)):
        if (count := array.shape[axis]) == length:
            continue
        places = centres(count, length)
        if array.dtype.kind != "f":
            array = array.take((places + 0.5).astype(int), axis)
            continue
        before = places.astype(int)
        share = (places - before).astype(array.dtype).reshape(-1, *[1] * (-1 - axis))
        first = array.take(before, axis)
        array = first + (array.take(before + 1, axis, mode="clip") - first) * share
    return array
