"""From an HTTP request's parameters to the engine's request, and from its outcome to JSON."""

from collections.abc import Iterable
from typing import Annotated, Any

from aiohttp import web
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from dropweights.errors import DropweightsError, ImageTooLargeError, InputError
from dropweights.limits import MAX_REQUEST_ID
from dropweights.prediction import MapName, Prediction
from dropweights.v1 import mask_encoding
from dropweights.validation import validating

JSON = "application/json"

STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "FAILED_PRECONDITION": 503,
    "DEADLINE_EXCEEDED": 504,
}
TOO_LARGE = 413
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

_Count = Annotated[int, Field(ge=0, lt=2**32)]


class Query(BaseModel):
    """The parameters in the URL. None may identify a patient, since proxies log URLs."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    version: _Count = Field(0, description="The model's version. 0 is the one that is live.")
    frame: _Count | None = Field(None, description="The frame of a multi-frame file, from 0.")
    series: bool = Field(False, description="Answer once for a whole multi-frame or NIfTI file.")
    samples: bool = Field(False, description="Also return the probabilities of every pass.")
    maps: list[MapName] = Field([], description="The maps that a segmentation should return.")
    request_id: str = Field(
        "", max_length=MAX_REQUEST_ID, description="Any text. The answer and the audit log have it."
    )


class Failure(BaseModel):
    """Why there is no answer."""

    status: str = Field(description="The name of the canonical gRPC status.")
    reason: str = Field(description="A stable word for programs, such as BAD_IMAGE.")
    error: str = Field(description="One line for people.")


def read_query(pairs: Iterable[tuple[str, str]]) -> Query:
    given: dict[str, Any] = {}
    for name, value in pairs:
        if name == "maps":
            given[name] = [*given.get(name, ()), *value.split(",")]
        elif given.setdefault(name[:64], value) != value:
            raise InputError(f"the parameter {name[:64]!r} is given twice; give it once")
    with validating("the URL"):
        return Query.model_validate(given)


def encode(prediction: Prediction, request_id: str) -> bytes:
    """The one JSON form, and a segmentation's mask and maps as gRPC has them."""
    form = prediction.json_form()
    if request_id:
        form["request_id"] = request_id
    if found := prediction.segmentation:
        message = mask_encoding.to_message(found, len(prediction.probabilities))
        form["segmentation"] = as_json(message)
    return to_json(form, inf_nan_mode="null")


def as_json(message: Message) -> dict[str, Any]:
    return MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def failure(error: DropweightsError, status: int | None = None) -> web.Response:
    status = status or (
        TOO_LARGE if isinstance(error, ImageTooLargeError) else STATUSES[error.status]
    )
    text = str(error).encode(errors="backslashreplace").decode()
    body = Failure(status=error.status, reason=error.reason, error=text).model_dump_json()
    return web.Response(body=body, status=status, content_type=JSON, headers=_HEADERS.get(status))
