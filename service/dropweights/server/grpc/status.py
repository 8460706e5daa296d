"""From any exception to what a caller may see of it."""

import logging
import traceback
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from grpc_status import rpc_status

from dropweights.errors import DropweightsError, InputError
from dropweights.v1 import wire

Context = Any
Parsed = TypeVar("Parsed", bound=Message)

_log = logging.getLogger(__name__)


def for_caller(error: Exception) -> DropweightsError:
    """A fresh error, without a traceback that would keep the image alive."""
    if isinstance(error, DropweightsError):
        return type(error)(str(error))
    # A library's message may quote the file, so only the kind and the place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    _log.error("unexpected %s", type(error).__name__, extra={"place": place})
    return DropweightsError("the server failed unexpectedly; its log says where")


def code(error: DropweightsError) -> int:
    return int(grpc.StatusCode[error.status].value[0])


async def abort(context: Context, error: DropweightsError) -> NoReturn:
    """gRPC keeps the traceback in a cycle, so call it from a frame that holds no image."""
    await context.abort(*_status(code(error), error.reason, str(error)))
    raise AssertionError("aborting raises")


@lru_cache(maxsize=16)  # An overloaded server says the same thing most of the time.
def _status(number: int, reason: str, message: str) -> tuple[object, ...]:
    status = Status(code=number, message=message)
    status.details.add().Pack(ErrorInfo(reason=reason, domain=wire.ERROR_DOMAIN))
    found = rpc_status.to_status(status)
    return found.code, found.details, found.trailing_metadata


def parse(kind: type[Parsed], content: bytes) -> Parsed:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise InputError(f"the message is not a {kind.__name__}; see the proto file") from None
