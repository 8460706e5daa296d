"""A client's channel, and calls that outlast a full or restarting server.

Repeating is safe: a request changes nothing but the audit log, and gets the same answer again.
"""

import random
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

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

_PASSING = (UnavailableError, OverloadedError)
_TRANSPORT_ERRORS: dict[str, type[DropweightsError]] = {
    **{kind.status: kind for kind in (*_PASSING, DeadlineError, CredentialsError)},
    "CANCELLED": UnavailableError,  # What a stopping server says to calls that it has not begun.
}
# By gRPC's own words for a connection that failed, which name C++ files and no remedy.
_ADVICE = {
    "WRONG_VERSION_NUMBER": "it does not use TLS; give no CA or certificate",
    "Hostname Verification|Peer name": "call it by a name that its certificate holds",
    "CERTIFICATE_VERIFY_FAILED": "its certificate is expired or not signed by the CA given",
    "all addresses|all backends failing": (
        "check that the server runs there, and give its CA and your certificate if it needs them"
    ),
}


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
        retries: int,
    ) -> None:
        self.address, self.timeout, self.retries = address, timeout, retries
        if re.match(r"(?i)(https?|grpcs?)://|:?[0-9]*$", address):
            raise InputError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:50051")
        secure = ca or cert or key
        if token is not None and not TOKEN.fullmatch(token := token.strip()):
            raise InputError("the token is empty, or is not ASCII without spaces")
        if token and not secure and not is_loopback(address.rpartition(":")[0]):
            raise InputError(f"a token needs TLS to travel to {address}; give the server's CA too")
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

    def call(self, method: Callable[..., Reply], request: object, spent: int = 0) -> Reply:
        """A unary call, of whose retries `spent` are already used."""
        deadline, pauses = time.monotonic() + self.timeout, self.pauses(spent)
        while True:
            try:
                return method(request, timeout=deadline - time.monotonic(), metadata=self.metadata)
            except grpc.RpcError as error:
                failure = self.translate(error)
            pause = next(pauses, None) if isinstance(failure, _PASSING) else None
            if pause is None or time.monotonic() + pause >= deadline:
                raise failure
            time.sleep(pause)

    def pauses(self, spent: int = 0) -> Iterator[float]:
        """Seconds before each retry: doubling, and spread so that callers do not return as one."""
        for attempt in range(spent, self.retries):
            yield 0.1 * 2 ** min(attempt, 5) * random.uniform(0.5, 1.5)

    def translate(self, call: Any) -> DropweightsError:
        status, info = rpc_status.from_call(call), ErrorInfo()
        if status and any(detail.Unpack(info) for detail in status.details):
            return wire.error_for(info.reason, status.message)
        kind = _TRANSPORT_ERRORS.get(call.code().name, DropweightsError)
        said = call.details() or ""
        advice = next((it for words, it in _ADVICE.items() if re.search(words, said)), said)
        return kind(f"no answer from {self.address}: {advice}")


class Stream:
    """One outcome per message, in order. If the call breaks, a new one takes the unanswered."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._unanswered: deque[pb.PredictStreamRequest] = deque()
        self._hopeful = True
        self._open()

    def send(self, message: pb.PredictStreamRequest) -> None:
        self._unanswered.append(message)
        self._outbox.put(message)

    def receive(self) -> pb.PredictResponse | DropweightsError:
        item, request = self._next(), self._unanswered.popleft().request
        if item.HasField("response"):
            self._hopeful = True
            return item.response
        failure, link = wire.error_for(item.failure.reason, item.failure.message), self._link
        if isinstance(failure, _PASSING) and self._hopeful and link.retries:
            time.sleep(next(link.pauses()))
            try:
                return link.call(link.stub.Predict, request, spent=1)
            except DropweightsError as error:
                # In a lasting outage, the images that follow do not each wait out the retries.
                self._hopeful, failure = not isinstance(error, UnavailableError), error
        return failure

    def close(self) -> None:
        self._outbox.put(None)
        self._call.cancel()

    def _open(self) -> None:
        self._outbox: SimpleQueue[pb.PredictStreamRequest | None] = SimpleQueue()
        for message in self._unanswered:
            self._outbox.put(message)
        requests = iter(self._outbox.get, None)
        self._call = self._link.stub.PredictStream(requests, metadata=self._link.metadata)

    def _next(self) -> pb.PredictStreamResponse:
        pauses = self._link.pauses()
        while True:
            try:
                return next(self._call)
            except grpc.RpcError as error:
                failure = self._link.translate(error)
            except StopIteration:
                failure = UnavailableError(f"{self._link.address} ended the stream early")
            pause = next(pauses, None) if isinstance(failure, _PASSING) else None
            if pause is None:
                raise failure
            self.close()
            time.sleep(pause)
            self._open()
