"""From gRPC's messages to the engine's requests, and from its outcomes back."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import TypeVar, cast

from google.protobuf.message import DecodeError, Message
from google.protobuf.proto import parse_length_prefixed

from dropweights.engine.core import Engine
from dropweights.engine.jobs import Call, Job, Request
from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.prediction import MapName, Prediction
from dropweights.server.grpc.status import code
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire

Parsed = TypeVar("Parsed", bound=Message)

_FIRST_FIELD = b"\n"
"""The tag before each request of a batch."""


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


def series_answer(prediction: Prediction, request_id: str) -> bytes:
    response = wire.to_response(prediction, request_id)
    return pb.PredictSeriesResponse(response=response).SerializeToString()


@dataclass(frozen=True)
class Framing:
    """How a streaming call packs requests and outcomes into its messages.

    Encoded outcomes may be joined into one message, while they are within `joined_bytes`.
    """

    requests: Callable[[bytes], Iterator[pb.PredictRequest]]
    pack: Callable[[pb.PredictStreamResponse], Message]
    joined_bytes: int

    def answer(self, prediction: Prediction, request_id: str) -> bytes:
        outcome = pb.PredictStreamResponse(response=wire.to_response(prediction, request_id))
        return self.pack(outcome).SerializeToString()

    def failure(self, error: DropweightsError, request_id: str) -> bytes:
        failure = pb.Failure(
            request_id=request_id, code=code(error), reason=error.reason, message=str(error)
        )
        return self.pack(pb.PredictStreamResponse(failure=failure)).SerializeToString()


def _one_request(content: bytes) -> Iterator[pb.PredictRequest]:
    yield parse(pb.PredictStreamRequest, content).request


def _batched_requests(content: bytes) -> Iterator[pb.PredictRequest]:
    """One at a time, since millions of empty ones would take gigabytes once parsed."""
    file = BytesIO(content)
    while tag := file.read(1):
        try:
            request = parse_length_prefixed(pb.PredictRequest, file)
        except (DecodeError, ValueError, OverflowError):
            request = None
        if tag != _FIRST_FIELD or request is None:
            raise InputError("the message is not a PredictBatchRequest; see the proto file")
        yield request


FRAMINGS = {
    "PredictStream": Framing(_one_request, lambda it: it, 0),
    # Protobuf reads messages that follow one another as one, with their repeated fields joined.
    "PredictBatch": Framing(
        _batched_requests, lambda it: pb.PredictBatchResponse(outcomes=[it]), 2**20
    ),
}
ENCODERS = {
    "Predict": single_answer,
    "PredictSeries": series_answer,
    **{method: framing.answer for method, framing in FRAMINGS.items()},
}
