"""Between our types and the messages of `dropweights.v1`, for the server and the client alike."""

import math
from collections.abc import Collection, Iterable
from dataclasses import fields
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropweights import errors
from dropweights.certificate import CertificateSummary
from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.prediction import (
    MEASURES,
    Decision,
    Finding,
    MapName,
    Prediction,
    Uncertainty,
    Volume,
)
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import mask_encoding

ERROR_DOMAIN = "dropweights"

_CERTIFICATE = [field.name for field in fields(CertificateSummary)]
_DECISIONS = {"accept": pb.DECISION_ACCEPT, "refer": pb.DECISION_REFER}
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
        answer_id=prediction.answer_id,
        task=prediction.task,
        release=prediction.release,
        score=prediction.score,
        failed_rule=prediction.failed_rule or "",
        label=prediction.label,
        uncertainty=pb.Uncertainty(**_values(prediction.uncertainty, MEASURES)),
        decision=_DECISIONS[prediction.decision],
        reasons=prediction.reasons,
        novelty=prediction.novelty,
        certificate=to_certificate(prediction.certificate),
        series=prediction.series,
    )
    if prediction.slices:
        response.slices.extend(to_response(each, "") for each in prediction.slices)
    for name, volume in (prediction.volumes_ml or {}).items():
        response.volumes_ml.add(name=name, value=volume.value, low=volume.low, high=volume.high)
    for name, probability in prediction.probabilities.items():
        response.classes.add(
            name=name,
            probability=probability,
            standard_deviation=prediction.standard_deviation[name],
            standard_error=prediction.standard_error[name],
        )
    if prediction.prediction_set is not None:
        response.prediction_set.SetInParent()
        response.prediction_set.classes.extend(prediction.prediction_set)
    for name, finding in (prediction.findings or {}).items():
        response.findings.add(
            name=name,
            probability=finding.probability,
            present=finding.present,
            uncertainty=pb.Uncertainty(**_values(finding.uncertainty, MEASURES)),
            decision=_DECISIONS[finding.decision],
            reasons=finding.reasons,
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
    has_set = response.HasField("prediction_set")
    findings = {
        it.name: Finding(it.probability, it.present, _uncertainty(it), _decision(it), _reasons(it))
        for it in response.findings
    }
    return Prediction(
        model=response.model,
        version=response.version,
        label=response.label,
        probabilities={item.name: item.probability for item in classes},
        uncertainty=_uncertainty(response),
        decision=_decision(response),
        reasons=_reasons(response),
        novelty=response.novelty,
        standard_deviation={item.name: item.standard_deviation for item in classes},
        standard_error={item.name: item.standard_error for item in classes},
        certificate=_from_certificate(response.certificate.SerializeToString(deterministic=True)),
        task=response.task,
        release=response.release,
        score=response.score,
        failed_rule=response.failed_rule or None,
        prediction_set=list(response.prediction_set.classes) if has_set else None,
        findings=findings or None,
        request_id=response.request_id,
        answer_id=response.answer_id,
        samples=samples,
        segmentation=mask_encoding.from_message(response.segmentation) if segmented else None,
        series=response.series if response.HasField("series") else None,
        slices=list(map(from_response, response.slices)) or None,
        volumes_ml={it.name: _volume(it) for it in response.volumes_ml} or None,
    )


@lru_cache(maxsize=64)  # Every answer of a release has the same one.
def to_certificate(summary: CertificateSummary) -> pb.Certificate:
    return pb.Certificate(**_values(summary, _CERTIFICATE))


@lru_cache(maxsize=64)
def _from_certificate(content: bytes) -> CertificateSummary:
    values = _values(pb.Certificate.FromString(content), _CERTIFICATE)
    values |= {
        key: dict(sorted(values[key].items())) for key in ("miss_caps", "sensitivity", "prevalence")
    }
    values |= {key: list(values[key]) for key in ("waived", "uncertified_findings")}
    return CertificateSummary(**values)


def _uncertainty(message: pb.PredictResponse | pb.Finding) -> Uncertainty:
    return Uncertainty(**_values(message.uncertainty, MEASURES))


def _volume(message: pb.Volume) -> Volume:
    low = message.low if message.HasField("low") else None
    return Volume(message.value, low, message.high if message.HasField("high") else None)


def _decision(message: pb.PredictResponse | pb.Finding) -> Decision:
    return "accept" if message.decision == pb.DECISION_ACCEPT else "refer"


def _reasons(message: pb.PredictResponse | pb.Finding) -> list[Any]:
    return list(message.reasons)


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
