"""A series as its headers describe it, before any pixel is read."""

from dataclasses import dataclass, replace
from functools import cached_property
from io import SEEK_END
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dropweights.errors import ImageTooLargeError
from dropweights.imaging.geometry import Geometry
from dropweights.imaging.header import Header
from dropweights.imaging.sources import opened
from dropweights.limits import Limits

Affine = NDArray[np.float64]
"""[4, 4]: from an index in the array's axis order to DICOM's patient axes (LPS), in millimetres."""

Fault = Literal[
    "missing_slices", "repeated_positions", "uneven_spacing", "no_geometry", "one_slice"
]
"""Why the slices do not form a regular grid."""

Source = Path | bytes


@dataclass(frozen=True, eq=False, repr=False)
class Slice:
    """One frame of a file. `frame` counts from 0, and is None if the file has only one."""

    source: Source
    frame: int | None
    header: Header | None
    geometry: Geometry


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """One stack of parallel slices, in spatial order.

    `name` is the Series Instance UID, with `#N` if the series was split, or else the file's path.
    It may identify the patient, so it must stay out of logs, metrics and errors.

    `shape` is that of the source's grid, and the slices follow one another along its `axis`. For
    DICOM that is [slices, rows, columns]. A NIfTI file's axes (i, j, k) become [k, j, i].
    """

    name: str
    slices: tuple[Slice, ...]
    shape: tuple[int, int, int]
    affine: Affine | None
    fault: Fault | None = None
    axis: int = 0

    @cached_property
    def header(self) -> Header | None:
        """The middle slice's header, with whatever could make any other slice ineligible."""
        headers = [it.header for it in self.slices if it.header]
        if not headers:
            return None
        return replace(
            headers[len(headers) // 2],
            image_type=tuple(dict.fromkeys(word for it in headers for word in it.image_type)),
            burned_in_text=any(it.burned_in_text for it in headers),
            for_processing=any(it.for_processing for it in headers),
        )

    @property
    def sources(self) -> list[Source]:
        """Each of its files, once."""
        return list({id(it.source): it.source for it in self.slices}.values())


def check_extent(slices: int, shape: tuple[int, ...], limits: Limits) -> None:
    """Refuse so many slices, or a grid of this shape, if it is past a limit."""
    if slices > limits.max_slices:
        raise ImageTooLargeError(
            f"the series has {slices:,} slices or files, above the limit of "
            f"{limits.max_slices:,}; send a shorter series or raise the limit"
        )
    if prod(shape) > limits.max_voxels:
        raise ImageTooLargeError(
            f"the series has {' × '.join(f'{side:,}' for side in reversed(shape))} voxels, above "
            f"the limit of {limits.max_voxels:,}; send a smaller series or raise the limit"
        )


def size_of(file: Source, limits: Limits) -> int:
    with opened(file, whole_files(limits)) as stream:
        return stream.seek(0, SEEK_END)


def whole_files(limits: Limits) -> Limits:
    """The limits under which one file may be as large as a series."""
    return replace(limits, max_bytes=limits.max_series_bytes)
