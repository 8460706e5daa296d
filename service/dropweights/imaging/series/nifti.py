"""NIfTI-1 and NIfTI-2 files. nibabel reads the header; no more is inflated than that describes."""

# mypy: allow-untyped-calls

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, BinaryIO, cast

import numpy as np
from nibabel.nifti1 import Nifti1Header, Nifti1Image
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from dropweights.errors import ImageError
from dropweights.imaging.arrays import Array, Curve, identity, line
from dropweights.imaging.checks import check_bytes, check_size, damaged, unsupported
from dropweights.imaging.faults import interpreting
from dropweights.imaging.formats import GZIP
from dropweights.imaging.geometry import Geometry
from dropweights.imaging.series.stack import (
    Affine,
    Series,
    Slice,
    Source,
    check_extent,
    whole_files,
)
from dropweights.imaging.sources import opened
from dropweights.limits import Limits

_RAS = np.diag([-1.0, -1, 1, 1])  # Between DICOM's patient axes and NIfTI's, in either direction.
_REVERSED = [2, 1, 0, 3]
_MILLIMETRES = {1: 1000, 3: 0.001}  # By the code of the spatial unit: metres and micrometres.
_TAIL = 2**20
_WHOLE = (slice(None),) * 3


def nifti_series(name: str, source: Source, limits: Limits) -> Series:
    """The series that the header describes."""
    with _content(source, limits) as stream:
        header, shape = _read_header(stream, limits)
        with np.errstate(all="ignore"):
            affine = _affine(header)
    axis = shape.index(1) if 1 in shape else _slice_axis(affine, header.get_dim_info()[2])
    width, height = (side for other, side in enumerate(shape) if other != axis)
    check_size(width, height, limits)
    check_extent(shape[axis], shape, limits)
    slices = tuple(
        Slice(source, index, None, _plane(affine, axis, index)) for index in range(shape[axis])
    )
    if len(slices) == 1:
        return Series(name, slices, shape, None, "one_slice", axis)
    return Series(name, slices, shape, affine, "no_geometry" if affine is None else None, axis)


def read_nifti(
    source: Source, limits: Limits, part: tuple[slice, ...] = _WHOLE
) -> tuple[Array, Curve]:
    """The stored values as [k, j, i], and the curve that scales them. Only `part` is held."""
    with _content(source, limits) as stream:
        header, shape = _read_header(stream, limits)
        kept = [range(side)[it] for side, it in zip(shape, part, strict=True)]
        dtype = header.get_data_dtype()
        stored = np.empty(tuple(map(len, kept)), dtype.newbyteorder("="))
        size = shape[1] * shape[2] * dtype.itemsize
        stream.seek(header.get_data_offset() + kept[0].start * size)
        for plane in stored:
            plane[:] = np.frombuffer(stream.read(size), dtype).reshape(shape[1:])[part[1:]]
        stream.seek(header.get_data_offset() + shape[0] * size)
        stream.read(_TAIL)  # gzip verifies its checksum on reaching the end.
        slope, intercept = header.get_slope_inter()
    unscaled = slope is None or (slope, intercept) == (1, 0)
    return stored, identity if unscaled else line(slope, intercept)


def nifti_bytes(array: Array, affine: Affine) -> bytes:
    """A .nii.gz of [k, j, i], or of [classes, k, j, i] with the classes as its fourth axis."""
    placed = (_RAS @ affine)[:, _REVERSED]
    image = Nifti1Image(array.T, placed, dtype=array.dtype)
    image.set_sform(placed, "scanner")
    if not is_tilted(affine, array.shape[-3:]):  # The other form of the affine holds no shear.
        image.set_qform(placed, "scanner")
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), 1, mtime=0)


def is_tilted(affine: Affine, shape: tuple[int, ...]) -> bool:
    """Whether taking the axes as perpendicular would move any voxel by half of the finest step."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    axes = affine[:3, :3] / spacing
    drift = np.abs(axes.T @ axes - np.eye(3)) * spacing * shape
    return bool(drift.max() > spacing.min() / 2)


@contextmanager
def _content(source: Source, limits: Limits) -> Iterator[BinaryIO]:
    with opened(source, whole_files(limits)) as file, interpreting("NIfTI file"):
        compressed = file.read(2) == GZIP
        file.seek(0)
        try:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if compressed else file
        except (gzip.BadGzipFile, EOFError, zlib.error, HeaderDataError):
            raise damaged("NIfTI file") from None


def _read_header(stream: BinaryIO, limits: Limits) -> tuple[Any, tuple[int, int, int]]:
    block = stream.read(4)
    kind = Nifti1Header if block.strip(b"\0") in (b"\x5c\x01", b"\x01\x5c") else Nifti2Header
    block += stream.read(kind.sizeof_hdr - 4)
    if len(block) < kind.sizeof_hdr:
        raise damaged("NIfTI file")
    header = kind(block, check=False)
    header["vox_offset"] = header["vox_offset"] or kind.single_vox_offset
    i, j, k, *more = (*map(int, header.get_data_shape()), 1, 1)
    if min(i, j, k, *more) < 1 or header.get_data_offset() < kind.sizeof_hdr:
        raise damaged("NIfTI file")
    if prod(more) > 1:
        raise ImageError(
            f"the NIfTI file holds {prod(more):,} volumes, as time points or channels; "
            "save the one to be read in a file of its own"
        )
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise unsupported("NIfTI with colour or complex voxels", "save it as real numbers")
    check_extent(0, (k, j, i), limits)
    check_size(i, j, limits)
    size = int(header.get_data_offset()) + i * j * k * dtype.itemsize
    check_bytes(size, whole_files(limits), "the volume, once inflated,")
    return header, (k, j, i)


def _affine(header: Any) -> Affine | None:
    """None where the file does not say which way the patient lies."""
    if not (header["sform_code"] or header["qform_code"]):
        return None
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # Older writers leave it 0.
    affine: Affine = _RAS @ header.get_best_affine()[:, _REVERSED]
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    usable = (np.abs(affine) < 1e9).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3
    return affine if usable else None


def _slice_axis(affine: Affine | None, stated: int | None) -> int:
    """The same planes in the patient, whichever order the file gives its axes.

    They are the thickest ones. Among equals, they are those that the header names, or else axial.
    """
    if affine is None:
        return 0
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    thickest = np.flatnonzero(spacing > 0.99 * spacing.max()).tolist()
    if stated is not None and 2 - stated in thickest:
        return 2 - stated
    leaning = (np.abs(affine[2::-1, :3]) / spacing).round(3).T.tolist()
    return int(max(thickest, key=leaning.__getitem__))


def _plane(affine: Affine | None, axis: int, index: int) -> Geometry:
    if affine is None:
        return Geometry()
    steps = np.delete(affine[:3, :3], axis, axis=1).T
    height, width = np.linalg.norm(steps, axis=1).tolist()
    directions = tuple(map(tuple, (steps / [[height], [width]]).tolist()))
    origin = tuple((affine[:3, 3] + index * affine[:3, axis]).tolist())
    aspect = height / width if max(height, width) <= 20 * min(height, width) else 1
    return Geometry((height, width), directions, origin, aspect)
