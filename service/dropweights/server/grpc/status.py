"""Our errors as gRPC statuses."""

from functools import lru_cache
from typing import Any, NoReturn

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from grpc_status import rpc_status

from dropweights.errors import DropweightsError
from dropweights.v1 import wire

Context = Any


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
