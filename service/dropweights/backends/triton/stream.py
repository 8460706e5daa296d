"""One inference stream to Triton.

Separate calls to one address can reach different processes: Triton may restart, or stand behind
a load balancer. A stream stays with one process, so a canary on it vouches for what follows.
"""

import math
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import grpc
from tritonclient.grpc import InferResult, service_pb2
from tritonclient.utils import np_to_triton_dtype

from dropweights.backends.protocol import INPUT_NAME, OUTPUT_NAMES, Outputs
from dropweights.errors import (
    DeadlineError,
    DropweightsError,
    OverloadedError,
    ReleaseError,
    UnavailableError,
)
from dropweights.imaging.preprocessing import Pixels


class Stream:
    """For one thread at a time. `checked` is when it last passed the canary, on `monotonic`."""

    def __init__(self, stub: Any, name: str, version: str) -> None:
        self.open, self.checked = True, -math.inf
        self._name, self._version = name, version
        self._outbox: SimpleQueue[Any] = SimpleQueue()
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        try:
            self._call = stub.ModelStreamInfer(iter(self._outbox.get, None))
        except ValueError:  # Another thread has closed the channel.
            raise unreachable() from None
        Thread(target=self._read, daemon=True).start()

    def run(self, pixels: Pixels, timeout: float | None = None) -> Outputs:
        if timeout is not None and timeout <= 0:
            raise _late()
        request = service_pb2.ModelInferRequest(model_name=self._name, model_version=self._version)
        datatype = np_to_triton_dtype(pixels.dtype)
        request.inputs.add(name=INPUT_NAME, datatype=datatype, shape=pixels.shape)
        request.raw_input_contents.append(pixels.tobytes())
        self._outbox.put(request)
        try:
            reply = self._inbox.get(timeout=timeout)
        except Empty:
            self.close()  # Or the next request would be given this one's answer.
            raise _late() from None
        if reply is None:
            raise unreachable()
        if reply.error_message:
            raise refusal(reply.error_message, self._name, self._version)
        outputs = list(map(InferResult(reply.infer_response).as_numpy, OUTPUT_NAMES))
        if any(output is None for output in outputs):
            raise _other_model(self._name, "an output is missing")
        return Outputs(*outputs)

    def close(self) -> None:
        self.open = False
        self._call.cancel()

    def _read(self) -> None:
        with suppress(grpc.RpcError):
            for reply in self._call:
                self._inbox.put(reply)
        self.open = False
        self._outbox.put(None)
        self._inbox.put(None)


def unreachable() -> UnavailableError:
    return UnavailableError("it does not answer; try again")


def refusal(message: str, name: str, version: str) -> DropweightsError:
    """A stream's errors have no status code, so only Triton's words tell them apart."""
    said = " ".join(message.split())[:200]
    if "Exceeds maximum queue size" in said or "Request timeout expired" in said:
        return OverloadedError("its queue is full; try again")
    if "unknown model" in said:
        return UnavailableError(
            f"it is not serving {name} version {version}; "
            "give it the same repository, or wait for it to load"
        )
    if any(words in said for words in ("unexpected shape", "data-type", "inference input")):
        return _other_model(name, said)
    return UnavailableError(f"it failed ({said}); see its log, and try again")


def _other_model(name: str, detail: str) -> ReleaseError:
    return ReleaseError(
        f"it holds another kind of model as {name} ({detail}); give it the same release"
    )


def _late() -> DeadlineError:
    return DeadlineError("it gave no answer in time; try again")
