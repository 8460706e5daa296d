"""From gRPC's messages to the engine's requests, and from its outcomes back."""

from collections.abc import Collection
from typing import TypeVar, cast

from google.protobuf.message import DecodeError, Message

from dropweights.engine.core import Engine
from dropweights.engine.jobs import Call, Job, Request
from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.prediction import MapName, Prediction
from dropweights.server.grpc.status import code
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire

Parsed = TypeVar("Parsed", bound=Message)


def parse(kind: type[Parsed], content: object) -> Parsed:
    if not isinstance(content, bytes):
        raise InputError("the call ended without a request; send one")
    try:
        return kind.FromString(content)
    except DecodeError:
        raise InputError(f"the message is not a {kind.__name__}; see the proto file") from None


def enqueue(
    engine: Engine, message: pb.PredictRequest, call: Call, received: float
) -> Job | DropweightsError:
    """Where both the image and the model's name are wrong, it raises `UnknownModelError`."""
    try:
        return engine.enqueue(_request(message), call, received)
    except ImageError as error:
        served = engine.models.find(message.model, message.version)
        return engine.refuse(error, call, received, served.name)


def _request(message: pb.PredictRequest) -> Request:
    if not (source := message.WhichOneof("source")):
        raise ImageError("the request has no image; set its `image` or its `pixels`")
    return Request(
        message.model,
        message.image if source == "image" else wire.from_raw_pixels(message.pixels),
        message.version,
        message.frame if message.HasField("frame") else None,
        message.samples,
        cast(Collection[MapName], message.maps[:]),
        message.request_id,
        message.patient_id,
    )


def single_answer(prediction: Prediction, request_id: str) -> bytes:
    return wire.to_response(prediction, request_id).SerializeToString()


def streamed_answer(prediction: Prediction, request_id: str) -> bytes:
    response = wire.to_response(prediction, request_id)
    return pb.PredictStreamResponse(response=response).SerializeToString()


def series_answer(prediction: Prediction, request_id: str) -> bytes:
    response = wire.to_response(prediction, request_id)
    return pb.PredictSeriesResponse(response=response).SerializeToString()


ENCODERS = {
    "Predict": single_answer,
    "PredictStream": streamed_answer,
    "PredictSeries": series_answer,
}


def streamed_failure(error: DropweightsError, request_id: str) -> bytes:
    failure = pb.Failure(
        request_id=request_id, code=code(error), reason=error.reason, message=str(error)
    )
    return pb.PredictStreamResponse(failure=failure).SerializeToString()
