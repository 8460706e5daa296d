"""Masks and maps as PNG files, which is how they travel."""

import math
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dropweights.prediction import Segmentation
from dropweights.v1 import inference_pb2 as pb

_NOT_A_NUMBER = 2**16 - 1
"""The top level, so that a reader who overlooks it sees the greatest doubt rather than none."""
_LEVELS = _NOT_A_NUMBER - 1


def to_message(segmentation: Segmentation, classes: int) -> pb.Segmentation:
    """A map's values are rounded to 16 bits of their possible range."""
    message = pb.Segmentation(mask=to_png(segmentation.mask), score=segmentation.score)
    for name, values in segmentation.maps.items():
        limit = math.log(classes) if name == "mutual_information_jackknife" else 1
        planes = (_levels(it, limit) for it in values.reshape(-1, *segmentation.mask.shape))
        message.maps.add(name=name, scale=limit / _LEVELS, planes=map(to_png, planes))
    return message


def from_message(message: pb.Segmentation) -> Segmentation:
    maps: dict[Any, NDArray[np.float32]] = {}
    for item in message.maps:
        levels = np.array([_from_png(plane) for plane in item.planes])
        values = levels * np.float32(item.scale)
        values[levels == _NOT_A_NUMBER] = np.nan
        maps[item.name] = values if item.name == "probability" else values[0]
    return Segmentation(_from_png(message.mask), maps, message.score)


def to_png(values: NDArray[Any]) -> bytes:
    buffer = BytesIO()
    Image.fromarray(values).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _levels(plane: NDArray[np.float32], limit: float) -> NDArray[np.uint16]:
    levels = (plane * (_LEVELS / limit)).clip(0, _LEVELS).round()
    return np.where(np.isfinite(plane), levels, _NOT_A_NUMBER).astype(np.uint16)


def _from_png(content: bytes) -> NDArray[Any]:
    return np.array(Image.open(BytesIO(content), formats=["PNG"]))
