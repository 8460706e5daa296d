"""From DICOM frames in any order to stacks in spatial order, each with its grid."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from dropweights.imaging.series.stack import Affine, Fault, Series, Slice

_SAME_COSINE = 1e-3
_SAME_PLACE = 0.01  # Millimetres.
_OFF_GRID = 0.1  # How far a slice may lie from its place on a regular grid, as a share of a step.


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """A slice, and what its header says of its place among the others.

    `cosines` is Image Orientation (Patient), or empty if the frame has no position of its own.
    Frames of a different `kind` never share a stack. Each of the `variants`, such as the echo
    time, may tell frames at one position apart.
    """

    slice: Slice
    shape: tuple[int, int]
    cosines: tuple[float, ...]
    thickness: float
    number: float
    kind: Hashable
    variants: tuple[Hashable, ...]
    acquisition: Hashable


Frames = list[Frame]


def stacks_of(name: str, frames: Frames) -> list[Series]:
    """The stacks of one DICOM series, in the order of their first instance."""
    frames = sorted(frames, key=_sequence)
    kinds = grouped(frames, lambda it: (it.kind, it.shape))
    stacks = [each for kind in kinds for plane in _planes(kind) for each in _variants(plane)]
    stacks.sort(key=lambda stack: _sequence(stack[0]))
    return [
        _series(f"{name}#{number}" if len(stacks) > 1 else name, stack)
        for number, stack in enumerate(stacks, 1)
    ]


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[Frames]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _sequence(frame: Frame) -> tuple[float, str, int]:
    """An order that does not depend on that of the files."""
    header = frame.slice.header
    return frame.number, (header and header.instance_uid) or "", frame.slice.frame or 0


def _planes(frames: Frames) -> list[Frames]:
    """Group by orientation and pixel spacing, which scanners round differently in each file."""
    planes: dict[tuple[float, ...], Frames] = {}
    for frame in frames:
        own = (*frame.cosines, *(frame.slice.geometry.spacing or ())) if frame.cosines else ()
        alike = (
            key
            for key in planes
            if len(key) == len(own)
            and all(abs(a - b) <= _SAME_COSINE for a, b in zip(key, own, strict=True))
        )
        planes.setdefault(next(alike, own), []).append(frame)
    return list(planes.values())


def _variants(frames: Frames, depth: int = 0) -> Iterator[Frames]:
    """Split only while positions repeat, since some of these values vary within one stack."""
    places = _places(frames) if frames[0].cosines else len(frames)
    if places == len(frames):
        yield frames
    elif depth < len(frames[0].variants):
        for part in grouped(frames, lambda it: it.variants[depth]):
            yield from _variants(part, depth + 1)
    else:  # Acquisitions may be passes over the whole range, or only slabs that overlap.
        parts = grouped(frames, lambda it: it.acquisition)
        yield from parts if all(2 * _places(it) > places for it in parts) else [frames]


def _normal(frame: Frame) -> NDArray[np.float64]:
    normal = np.cross(frame.cosines[:3], frame.cosines[3:])
    return np.asarray(normal / np.linalg.norm(normal))


def _origins(frames: Frames) -> NDArray[np.float64]:
    return np.array([it.slice.geometry.origin for it in frames])


def _places(frames: Frames) -> int:
    """How many different positions the frames have."""
    heights = np.sort(_origins(frames) @ _normal(frames[0]))
    return 1 + int((np.diff(heights) > _SAME_PLACE).sum())


def _series(name: str, frames: Frames) -> Series:
    if frames[0].cosines:
        heights = _origins(frames) @ _normal(frames[0])
        frames = [frames[index] for index in heights.argsort(kind="stable")]
    affine, fault = _grid(frames)
    shape = (len(frames), *frames[0].shape)
    return Series(name, tuple(it.slice for it in frames), shape, affine, fault)


def _grid(frames: Frames) -> tuple[Affine | None, Fault | None]:
    """Gantry tilt is no fault: the step between slices is then not normal to them."""
    first = frames[0]
    if len(frames) == 1:
        return None, "one_slice"
    if not first.cosines:
        return None, "no_geometry"
    origins = _origins(frames)
    gaps = np.diff(origins @ _normal(first))
    if _has_hole(gaps.tolist(), [it.thickness for it in frames]):
        return None, "missing_slices"
    if gaps.min() <= _SAME_PLACE:
        return None, "repeated_positions"
    regular, step = np.linspace(origins[0], origins[-1], len(frames), retstep=True)
    if np.linalg.norm(origins - regular, axis=1).max() > _OFF_GRID * gaps.mean():
        return None, "uneven_spacing"
    if not (spacing := first.slice.geometry.spacing):
        return None, "no_geometry"
    across, down = (it / np.linalg.norm(it) for it in np.reshape(first.cosines, (2, 3)))
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, down * spacing[0], across * spacing[1], origins[0]])
    return affine, None


def _has_hole(gaps: list[float], thicknesses: list[float]) -> bool:
    """Whether a gap has room for another slice. The usual gap may change with the thickness.

    It is the median. Where most slices are missing that is itself a hole, so it is capped by the
    smallest gap, or by the thickness if slabs overlap.
    """
    pairs = list(zip(thicknesses, thicknesses[1:], gaps, strict=False))
    usual: dict[float, float] = {}
    for thickness in set(thicknesses):
        own = [gap for a, b, gap in pairs if a == b == thickness and gap > _SAME_PLACE]
        stated = thickness or np.inf
        usual[thickness] = min(median_low(own), max(min(own), stated)) if own else stated
    return any(gap > 1.75 * max(usual[a], usual[b]) for a, b, gap in pairs)
