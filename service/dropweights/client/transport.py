"""A client's channel, and calls that outlast a full or restarting server.

Repeating is safe: a request changes nothing but the audit log, and gets the same answer again.
gRPC's own retry policy stops at five attempts and cannot resume a stream, so it is not used.
"""

import logging
import random
import re
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar, cast

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from dropweights.credentials import TOKEN, File, is_loopback, read_tls
from dropweights.errors import (
    CredentialsError,
    DeadlineError,
    DropweightsError,
    InputError,
    OverloadedError,
    UnavailableError,
)
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire
from dropweights.v1.inference_pb2_grpc import InferenceServiceStub

Reply = TypeVar("Reply")

_PREDICT_BATCH = "/dropweights.v1.InferenceService/PredictBatch"
_BATCH_IMAGES, _BATCH_BYTES = 16, 2**20
_FEW_RETRIES = 4
_QUIET_RETRIES = 4
"""After these, the caller is told why it is still waiting."""
_TRANSPORT_ERRORS: dict[str, type[DropweightsError]] = {
    **{
        it.status: it for it in (UnavailableError, OverloadedError, DeadlineError, CredentialsError)
    },
    "CANCELLED": UnavailableError,  # What a stopping server says to calls that it has not begun.
}
# By gRPC's own words for a connection that failed, which name C++ files and no remedy.
_TLS_ADVICE = {
    "WRONG_VERSION_NUMBER": "it does not use TLS; give no CA or certificate",
    "Hostname Verification|Peer name": "call it by a name that its certificate holds",
    "CERTIFICATE_VERIFY_FAILED": "its certificate is expired or not signed by the CA given",
}
_ADVICE = _TLS_ADVICE | {
    "all addresses|all backends failing": (
        "check that the server runs there, and give its CA and your certificate if it needs them"
    ),
}

_log = logging.getLogger(__name__)


class _Retries:
    """The pauses of one call: doubling, and spread so that callers do not return as one."""

    def __init__(self, link: "Link") -> None:
        self._link, self._deadline = link, time.monotonic() + link.timeout
        self._made = self._refusals = 0

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def wait(self, failure: DropweightsError) -> None:
        """Pause before the next attempt, or raise the failure if there is to be none."""
        # An outage ends by itself. Insisting would add to an overload, or hide a lasting fault.
        lasting = str(failure).endswith(tuple(_TLS_ADVICE.values()))
        self._refusals += lasting or type(failure) is not UnavailableError
        limit = self._link.retries
        spent = self._refusals > _FEW_RETRIES if limit is None else self._made >= limit
        pause = 0.1 * 2 ** min(self._made, 4) * random.uniform(0.5, 1.5)
        passing = isinstance(failure, UnavailableError | OverloadedError)
        if spent or not passing or 2 * pause >= self.seconds_left:
            raise failure
        if self._made == _QUIET_RETRIES:
            _log.warning("trying again for up to %.0f s: %s", self.seconds_left, failure)
        self._made += 1
        time.sleep(pause)


class Link:
    """The arguments are those of `Client`. Every call through `stub` must pass `metadata`."""

    def __init__(
        self,
        address: str,
        *,
        ca: File | None,
        cert: File | None,
        key: File | None,
        token: str | None,
        timeout: float,
        retries: int | None,
    ) -> None:
        self.address, self.timeout, self.retries = address, timeout, retries
        if re.match(r"(?i)(https?|grpcs?)://|:?[0-9]*$", address):
            raise InputError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:50051")
        secure = ca or cert or key
        if token is not None and not TOKEN.fullmatch(token := token.strip()):
            raise InputError("a token must be one or more ASCII characters, without spaces")
        if token and not secure and not is_loopback(address.rpartition(":")[0]):
            raise InputError(f"a token needs TLS to travel to {address}; give its CA certificate")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.dns_min_time_between_resolutions_ms", 1000),
            # A name with several addresses, such as a headless Service, shares its calls out.
            ("grpc.lb_policy_name", "round_robin"),
            ("grpc.keepalive_time_ms", max(1000, int(timeout * 500))),
            ("grpc.keepalive_timeout_ms", int(timeout * 500)),
            ("grpc.http2.ping_timeout_ms", int(timeout * 500)),
            ("grpc.http2.max_pings_without_data", 0),
            # Images go to the address given, never through a web proxy from the environment.
            ("grpc.enable_http_proxy", 0),
        ]
        self.channel = (
            grpc.secure_channel(address, read_tls(ca, cert, key).for_channel(), options)
            if secure
            else grpc.insecure_channel(address, options)
        )
        self.stub = InferenceServiceStub(self.channel)

    def call(
        self, method: Callable[..., Reply], request: object, failed: DropweightsError | None = None
    ) -> Reply:
        """A unary call. `failed` is the error of a first attempt that was made in a stream."""
        retries = _Retries(self)
        while True:
            if failed:
                retries.wait(failed)
            try:
                return method(request, timeout=retries.seconds_left, metadata=self.metadata)
            except grpc.RpcError as error:
                failed = self.translate(error)

    def translate(self, call: Any) -> DropweightsError:
        status, info = rpc_status.from_call(call), ErrorInfo()
        if status and any(detail.Unpack(info) for detail in status.details):
            return wire.error_for(info.reason, status.message)
        kind = _TRANSPORT_ERRORS.get(call.code().name, DropweightsError)
        said = call.details() or ""
        advice = next((it for words, it in _ADVICE.items() if re.search(words, said)), said)
        return kind(f"no answer from {self.address}: {advice}")


class Stream:
    """One outcome per request, in order. If the call breaks, a new one takes the unanswered.

    Small requests travel together, in messages of at most `limit` bytes.
    """

    def __init__(self, link: Link, limit: int) -> None:
        self._link, self._limit = link, min(limit, _BATCH_BYTES)
        # Each is an encoded batch of one. Protobuf reads several in a row as one batch.
        self._unanswered: deque[bytes] = deque()
        self._unsent: list[bytes] = []
        self._outcomes: deque[pb.PredictStreamResponse] = deque()
        self._hopeful = True
        self._open()

    def send(self, one: pb.PredictBatchRequest) -> None:
        content = one.SerializeToString()
        if len(content) + sum(map(len, self._unsent)) > self._limit:
            self.flush()
        self._unsent.append(content)
        if len(self._unsent) == _BATCH_IMAGES or len(content) >= self._limit:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._outbox.put(b"".join(self._unsent))
            self._unanswered += self._unsent
            self._unsent.clear()

    def receive(self) -> pb.PredictResponse | DropweightsError:
        if not self._unanswered:
            self.flush()
        while not self._outcomes:
            self._outcomes += self._next().outcomes
        item, content = self._outcomes.popleft(), self._unanswered.popleft()
        if item.HasField("response"):
            self._hopeful = True
            return item.response
        failure, link = wire.error_for(item.failure.reason, item.failure.message), self._link
        if not self._hopeful:
            return failure
        (request,) = pb.PredictBatchRequest.FromString(content).requests
        try:
            return link.call(link.stub.Predict, request, failure)
        except DropweightsError as error:
            # In a lasting outage, the images that follow do not each wait out the retries.
            self._hopeful = not isinstance(error, UnavailableError)
            return error.with_traceback(None)

    def close(self) -> None:
        self._outbox.put(None)
        self._call.cancel()

    def _open(self) -> None:
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        for content in self._unanswered:
            self._outbox.put(content)
        method: Any = self._link.channel.stream_stream(
            _PREDICT_BATCH, response_deserializer=pb.PredictBatchResponse.FromString
        )
        self._call = method(iter(self._outbox.get, None), metadata=self._link.metadata)

    def _next(self) -> pb.PredictBatchResponse:
        retries = None
        while True:
            try:
                return cast(pb.PredictBatchResponse, next(self._call))
            except grpc.RpcError as error:
                failure = self._link.translate(error)
            except StopIteration:
                failure = UnavailableError(f"{self._link.address} ended the stream early")
            self.close()
            retries = retries or _Retries(self._link)
            retries.wait(failure)
            self._open()
