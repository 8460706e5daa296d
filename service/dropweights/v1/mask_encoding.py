"""Masks and maps as PNG files, which is how they travel."""

import math
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from dropweights.imaging.arrays import by_rows
from dropweights.prediction import Segmentation
from dropweights.v1 import inference_pb2 as pb

_NOT_A_NUMBER = 2**16 - 1
"""The top level, so that a reader who overlooks it sees the greatest doubt rather than none."""
_LEVELS = _NOT_A_NUMBER - 1


def to_message(segmentation: Segmentation, classes: int) -> pb.Segmentation:
    """A map's values are rounded to 16 bits of their possible range."""
    mask, affine = segmentation.mask, segmentation.affine
    picture = mask.reshape(-1, mask.shape[-1])
    message = pb.Segmentation(
        mask=to_png(picture),
        score=segmentation.score,
        depth=len(mask) if mask.ndim == 3 else 0,
        affine=() if affine is None else affine.ravel().tolist(),
    )
    for name, values in segmentation.maps.items():
        limit = math.log(classes) if name == "mutual_information_jackknife" else 1
        levels = partial(_levels, limit=limit)
        planes = (by_rows(levels, it) for it in values.reshape(-1, *picture.shape))
        message.maps.add(name=name, scale=limit / _LEVELS, planes=map(to_png, planes))
    return message


def from_message(message: pb.Segmentation) -> Segmentation:
    maps: dict[Any, NDArray[np.float32]] = {}
    for item in message.maps:
        levels = np.array([_from_png(plane, message.depth) for plane in item.planes])
        values = levels * np.float32(item.scale)
        values[levels == _NOT_A_NUMBER] = np.nan
        maps[item.name] = values if item.name == "probability" else values[0]
    affine = np.reshape(message.affine, (4, 4)) if message.affine else None
    return Segmentation(_from_png(message.mask, message.depth), maps, message.score, affine)


def to_png(values: NDArray[Any]) -> bytes:
    buffer = BytesIO()
    Image.fromarray(values).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _levels(plane: NDArray[np.float32], limit: float) -> NDArray[np.uint16]:
    levels = (plane * (_LEVELS / limit)).clip(0, _LEVELS).round()
    return np.where(np.isfinite(plane), levels, _NOT_A_NUMBER).astype(np.uint16)


def _from_png(content: bytes, depth: int) -> NDArray[Any]:
    values = np.array(PngImageFile(BytesIO(content)))  # `Image.open` would refuse a long series.
    return values.reshape(depth, -1, values.shape[1]) if depth else values
