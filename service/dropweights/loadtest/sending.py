"""Calls to `Predict` in a closed or an open loop. None is ever repeated."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Semaphore
from typing import Any, NamedTuple

from dropweights.client.transport import Link
from dropweights.v1 import inference_pb2 as pb

OK = "OK"
MAX_IN_FLIGHT = 4096
MAX_BYTES_IN_FLIGHT = 2**30


class Call(NamedTuple):
    """In seconds: when it was due, from the start, and how long after that it left and ended."""

    due: float
    lag: float
    latency: float
    status: str
    referred: bool


@dataclass(frozen=True)
class Run:
    """`unsent` calls fell due in an open loop while this program had no room or time for them."""

    calls: list[Call]
    seconds: float
    unsent: int = 0


def closed_loop(
    link: Link,
    requests: Sequence[pb.PredictRequest],
    concurrency: int,
    duration: float,
    limit: int | None = None,
) -> Run:
    """Keep `concurrency` calls in flight, for `duration` seconds or `limit` calls."""
    sender = _Sender(link, requests, concurrency)
    with suppress(KeyboardInterrupt):
        while sender.sent != limit and (left := duration - sender.clock()) > 0:
            if sender.room.acquire(timeout=left):
                sender.send(sender.clock())
    return Run(sender.finish(), sender.clock())


def open_loop(
    link: Link,
    requests: Sequence[pb.PredictRequest],
    rate: float,
    duration: float,
    limit: int | None = None,
) -> Run:
    """Send `rate` calls a second at even steps, whether or not earlier ones are answered.

    Latency counts from when a call was due, so a stall here or in the server cannot hide.
    """
    largest = max(request.ByteSize() for request in requests)
    sender = _Sender(link, requests, max(1, min(MAX_IN_FLIGHT, MAX_BYTES_IN_FLIGHT // largest)))
    planned = max(1, math.ceil(round(rate * duration, 6)))
    planned = min(planned, limit or planned)
    end, index = min(duration, planned / rate), 0
    try:
        for index in range(planned):
            time.sleep(max(0, index / rate - sender.clock()))
            if sender.clock() > end + 1:  # The rate is beyond this machine.
                break
            if sender.room.acquire(blocking=False):
                sender.send(index / rate)
        # The last call's step belongs to the run, or the throughput would exceed the rate.
        time.sleep(max(0, end - sender.clock()))
    except KeyboardInterrupt:
        planned = max(index, sender.sent)
    return Run(sender.finish(), sender.clock(), planned - sender.sent)


class _Sender:
    """Acquire `room` before each `send`; the call's end gives it back."""

    def __init__(self, link: Link, requests: Sequence[pb.PredictRequest], room: int) -> None:
        self.room, self.sent = Semaphore(room), 0
        self._link, self._requests = link, requests
        self._start_call: Callable[..., Any] = link.stub.Predict.future
        self._calls: list[Call] = []
        self._start = time.monotonic()

    def clock(self) -> float:
        return time.monotonic() - self._start

    def send(self, due: float) -> None:
        request, link = self._requests[self.sent % len(self._requests)], self._link
        lag = self.clock() - due
        call = self._start_call(request, timeout=link.timeout, metadata=link.metadata)
        call.add_done_callback(partial(self._record, due, lag))
        self.sent += 1

    def finish(self) -> list[Call]:
        """Wait for the calls in flight, each of which ends by its deadline."""
        while len(self._calls) < self.sent:
            time.sleep(0.001)
        return sorted(self._calls)

    def _record(self, due: float, lag: float, call: Any) -> None:
        latency, status = self.clock() - due, call.code().name
        referred = status == OK and call.result().decision != pb.DECISION_ACCEPT
        self._calls.append(Call(due, lag, latency, status, referred))
        self.room.release()
