"""Between our types and the messages of `dropweights.v1`, for the server and the client alike."""

import math
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropweights import errors
from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.prediction import MEASURES, Guarantee, MapName, Prediction, Uncertainty
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import mask_encoding

ERROR_DOMAIN = "dropweights"
MAX_REQUEST_ID = 256

_GUARANTEE = [field.name for field in fields(Guarantee)]
_DTYPES = {np.dtype(code).name: np.dtype(code).newbyteorder("<") for code in "?BHIQbhiqefd"}
_ERRORS = {
    kind.reason: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, DropweightsError)
}


def to_request(
    model: str,
    version: int | None,
    frame: int | None,
    samples: bool = False,
    maps: Collection[MapName] = (),
) -> pb.PredictRequest:
    """All but the image."""
    try:
        return pb.PredictRequest(
            model=model, version=version or 0, frame=frame, samples=samples, maps=maps
        )
    except ValueError:
        raise InputError("a version or frame must be a whole number from 0 up") from None


def to_response(prediction: Prediction, request_id: str) -> pb.PredictResponse:
    response = pb.PredictResponse(
        model=prediction.model,
        version=prediction.version,
        request_id=request_id,
        task=prediction.task,
        label=prediction.label,
        uncertainty=pb.Uncertainty(**_values(prediction.uncertainty, MEASURES)),
        decision=pb.DECISION_ACCEPT if prediction.decision == "accept" else pb.DECISION_REFER,
        reasons=prediction.reasons,
        novelty=prediction.novelty,
        certificate=to_certificate(prediction.certificate),
    )
    for name, probability in prediction.probabilities.items():
        response.classes.add(
            name=name,
            probability=probability,
            standard_deviation=prediction.standard_deviation[name],
            standard_error=prediction.standard_error[name],
        )
    if prediction.samples:
        samples = np.array(prediction.samples)
        response.samples.members, response.samples.passes = samples.shape[:2]
        response.samples.probabilities.extend(samples.ravel().tolist())
    if prediction.segmentation:
        classes = len(prediction.probabilities)
        response.segmentation.CopyFrom(mask_encoding.to_message(prediction.segmentation, classes))
    return response


def from_response(response: pb.PredictResponse) -> Prediction:
    classes, samples = list(response.classes), None
    if response.HasField("samples"):
        shape = (response.samples.members, response.samples.passes, len(classes))
        samples = np.reshape(response.samples.probabilities, shape).tolist()
    segmented = response.HasField("segmentation")
    reasons: list[Any] = list(response.reasons)
    return Prediction(
        model=response.model,
        version=response.version,
        label=response.label,
        probabilities={item.name: item.probability for item in classes},
        uncertainty=Uncertainty(**_values(response.uncertainty, MEASURES)),
        decision="accept" if response.decision == pb.DECISION_ACCEPT else "refer",
        reasons=reasons,
        novelty=response.novelty,
        standard_deviation={item.name: item.standard_deviation for item in classes},
        standard_error={item.name: item.standard_error for item in classes},
        certificate=Guarantee(**_values(response.certificate, _GUARANTEE)),
        task=response.task,
        request_id=response.request_id,
        samples=samples,
        segmentation=mask_encoding.from_message(response.segmentation) if segmented else None,
    )


def to_certificate(guarantee: Guarantee) -> pb.Certificate:
    return pb.Certificate(**_values(guarantee, _GUARANTEE))


def to_raw_pixels(array: NDArray[Any]) -> pb.RawPixels:
    if array.ndim not in (2, 3) or array.dtype.name not in _DTYPES or not array.size:
        raise ImageError(
            f"the array is {array.dtype.name} with shape {array.shape}; "
            "give numbers as [height, width] or [height, width, channels]"
        )
    height, width, channels = np.atleast_3d(array).shape
    data = array.astype(_DTYPES[array.dtype.name], copy=False).tobytes()
    return pb.RawPixels(
        data=data, height=height, width=width, channels=channels, dtype=array.dtype.name
    )


def from_raw_pixels(pixels: pb.RawPixels) -> NDArray[Any]:
    if pixels.dtype not in _DTYPES:
        raise ImageError(f"the pixels' dtype must be one of {', '.join(_DTYPES)}")
    dtype, data = _DTYPES[pixels.dtype], pixels.data
    shape = (pixels.height, pixels.width, pixels.channels or 1)
    expected = math.prod(shape) * dtype.itemsize
    if len(data) != expected or not expected:
        raise ImageError(
            f"the pixels hold {len(data)} bytes, but {shape} of {dtype.name} takes {expected}"
        )
    return np.frombuffer(data, dtype).reshape(shape if shape[2] > 1 else shape[:2])


def error_for(reason: str, message: str) -> DropweightsError:
    """The exception that a server's `reason` stands for."""
    return _ERRORS.get(reason, DropweightsError)(message)


def _values(source: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
