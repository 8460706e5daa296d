"""One address of Triton, which is used only while it reproduces the release."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Lock, Thread, get_ident
from time import monotonic
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc

from dropweights.backends.protocol import Check, Outputs
from dropweights.backends.triton.stream import Stream, refusal, unreachable
from dropweights.errors import (
    DeadlineError,
    DropweightsError,
    OverloadedError,
    ReleaseError,
    UnavailableError,
)
from dropweights.imaging.preprocessing import Pixels

POLL_SECONDS = 0.25
PROBE_SECONDS = 3.0
"""A Triton that says nothing about its own state for this long counts as gone."""
CANARY_SECONDS = 60.0
"""A stream repeats the canary after this long, in case its GPU has begun to miscompute."""
_WRONG_POLL_SECONDS = 1.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """What a replica must serve. `timeout` is the most seconds that any run waits."""

    name: str
    version: int
    check: Check
    timeout: float


class _Connection:
    """A channel and its idle streams. Closing it ends every run that waits on it."""

    def __init__(self, channel: grpc.Channel, model: Model) -> None:
        self.channel, self._model = channel, model
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        self._idle: deque[Stream] = deque()
        self._config: Any = None
        self._configured = -math.inf

    def probe(self) -> None:
        """Raise unless Triton serves the version. A new configuration calls for new canaries."""
        name, version = self._model.name, str(self._model.version)
        request = service_pb2.ModelConfigRequest(name=name, version=version)
        try:
            config = self._stub.ModelConfig(request, timeout=PROBE_SECONDS).config
        except grpc.RpcError as error:
            said = error.details() or ""
            absent = "unknown model" in said
            raise refusal(said, name, version) if absent else unreachable() from None
        except ValueError:  # A failed run has closed the channel.
            raise unreachable() from None
        if config != self._config:
            self._config, self._configured = config, monotonic()

    def run(self, pixels: Pixels, deadline: float) -> Outputs:
        """A batch above Triton's `max_batch_size` goes in parts, which share the deadline."""
        size, check = self._config.max_batch_size or len(pixels), self._model.check
        with self.checked_stream(deadline) as stream:
            parts = [
                check.weights(stream.run(pixels[start : start + size], deadline - monotonic()))
                for start in range(0, len(pixels), size)
            ]
        return Outputs(
            np.concatenate([part.logits for part in parts]),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.fingerprint for part in parts]),
        )

    @contextmanager
    def checked_stream(self, deadline: float) -> Iterator[Stream]:
        stream, now = self._take(), monotonic()
        try:
            if stream.checked < max(self._configured, now - CANARY_SECONDS):
                self._model.check.canary(stream, deadline - now)
                stream.checked = now
            yield stream
        except BaseException as error:
            if not isinstance(error, OverloadedError | DeadlineError):
                stream.close()
            raise
        finally:
            self._idle.append(stream)

    def _take(self) -> Stream:
        with suppress(IndexError):
            while True:
                if (stream := self._idle.pop()).open:
                    return stream
        return Stream(self._stub, self._model.name, str(self._model.version))


class Replica:
    """A thread of its own watches it, so that a silent replica holds up no other.

    `probed` is false until that thread has a first verdict.
    """

    def __init__(self, address: str, connect: Callable[[], grpc.Channel], model: Model) -> None:
        self.probed = False
        self._address, self._connect, self._model = address, connect, model
        self._state: _Connection | DropweightsError = self._named(unreachable())
        self._lock, self._closed = Lock(), Event()
        self._waiting: set[int] = set()
        Thread(target=self._watch, daemon=True).start()

    @property
    def problem(self) -> DropweightsError | None:
        """Why it is out of use, if it is."""
        state = self._state
        return state if isinstance(state, DropweightsError) else None

    @property
    def load(self) -> int:
        """The number of runs that wait on it."""
        return len(self._waiting)

    def run(self, pixels: Pixels, deadline: float) -> Outputs:
        state = self._state
        if isinstance(state, DropweightsError):
            raise type(state)(str(state))
        self._waiting.add(get_ident())
        try:
            return state.run(pixels, deadline)
        except DropweightsError as error:
            if not isinstance(error, OverloadedError | DeadlineError):
                self._change(state, self._named(error))
            raise self._named(error) from None
        finally:
            self._waiting.discard(get_ident())

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            state, self._state = self._state, self._named(unreachable())
        if isinstance(state, _Connection):
            state.channel.close()

    def _watch(self) -> None:
        while not self._closed.is_set():
            state = self._state
            # After a fault the channel is new: the old one's connection may be silent for ever,
            # and behind a load balancer it would lead to the same process again.
            connection = (
                state
                if isinstance(state, _Connection)
                else _Connection(self._connect(), self._model)
            )
            try:
                connection.probe()
                if connection is not state:
                    with connection.checked_stream(monotonic() + self._model.timeout):
                        pass
                self._change(state, connection)
            except Exception as error:
                self._change(state, self._named(error))
            if self._state is not connection:
                connection.channel.close()
            self.probed = True
            wrong = isinstance(self._state, ReleaseError)
            self._closed.wait(_WRONG_POLL_SECONDS if wrong else POLL_SECONDS)

    def _change(
        self, old: _Connection | DropweightsError, new: _Connection | DropweightsError
    ) -> None:
        """Unless the state has changed since `old`, whose late failures no longer matter."""
        with self._lock:
            if old is new or self._state is not old:
                return
            self._state = new
        if isinstance(old, _Connection):
            old.channel.close()
        about = {"model": self._model.name, "version": self._model.version}
        if isinstance(new, _Connection):
            _log.info("Triton at %s has passed the canary", self._address, extra=about)
        elif str(new) != str(old) or not self.probed:
            _log.warning("%s", new, extra=about)

    def _named(self, error: Exception) -> DropweightsError:
        if not isinstance(error, DropweightsError):
            error = UnavailableError(f"its check failed with {type(error).__name__}; see its log")
        return type(error)(f"Triton at {self._address}: {error}")
