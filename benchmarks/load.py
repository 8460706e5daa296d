"""One load generator for gRPC and HTTP servers. libcurl speaks both, and takes little of a core."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import cycle, islice

import pycurl

from dropweights.v1 import inference_pb2 as pb
from tests.serving import Server

IN_FLIGHT = 64
"""Images that await their answer."""
_BATCH_IMAGES = 16
SINGLE, BATCH, HTTP = "single gRPC calls", "the batch call", "HTTP"
_GRPC = "application/grpc"
PREDICT = "/dropweights.v1.InferenceService/Predict"


@dataclass(frozen=True)
class Target:
    """How a server takes a file, and where its answer has the class probabilities."""

    url: str
    content_type: str
    body: Callable[[bytes], bytes]
    probabilities: Callable[[bytes], list[float]]
    images_per_call: int = 1
    frame: Callable[[bytes], bytes] = bytes
    """Makes one call's message of its files' bodies."""
    mark: bytes = b"classification"
    """What each answer holds, and no failure does. A failed gRPC call has status 200 too."""


def our_targets(server: Server, model: str) -> dict[str, Target]:
    """Of a server that has an HTTP port."""
    return {
        BATCH: batch_target(server.address, model),
        SINGLE: grpc_target(server.address, model),
        HTTP: http_target(f"http://{server.http_address}/v1/models/{model}:predict"),
    }


def grpc_target(address: str, model: str) -> Target:
    def body(file: bytes) -> bytes:
        return pb.PredictRequest(model=model, image=file).SerializeToString()

    def probabilities(reply: bytes) -> list[float]:
        return [it.probability for it in pb.PredictResponse.FromString(reply[5:]).classes]

    return Target(f"http://{address}{PREDICT}", _GRPC, body, probabilities, frame=_framed)


def batch_target(address: str, model: str) -> Target:
    def body(file: bytes) -> bytes:
        batch = pb.PredictBatchRequest(requests=[{"model": model, "image": file}])
        return batch.SerializeToString()

    def probabilities(reply: bytes) -> list[float]:
        (outcome,) = pb.PredictBatchResponse.FromString(reply[5:]).outcomes
        return [it.probability for it in outcome.response.classes]

    url = f"http://{address}{PREDICT}Batch"
    return Target(url, _GRPC, body, probabilities, _BATCH_IMAGES, _framed)


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(5) + message


def http_target(url: str) -> Target:
    def probabilities(reply: bytes) -> list[float]:
        return list(json.loads(reply)["probabilities"].values())

    return Target(url, "application/octet-stream", bytes, probabilities)


def ask(target: Target, file: bytes) -> list[float]:
    caller = _caller(target)
    caller.setopt(pycurl.POSTFIELDS, target.frame(target.body(file)))
    reply = caller.perform_rb()
    _check(target, reply, 1)
    return target.probabilities(reply)


def send_all(target: Target, files: Sequence[bytes]) -> None:
    drive(target, files, math.inf, images=len(files))


def drive(
    target: Target,
    files: Sequence[bytes],
    seconds: float,
    in_flight: int = IN_FLIGHT,
    images: float = math.inf,
) -> tuple[int, float]:
    """The answers to callers who each send a file as soon as they have one, and the time taken.

    Sending stops after `seconds` or `images`, and the clock when all is answered. A failure raises.
    """
    bodies, multi = cycle([target.body(file) for file in files]), pycurl.CurlMulti()
    replies: dict[pycurl.Curl, BytesIO] = {}

    def send(caller: pycurl.Curl) -> None:
        replies[caller] = BytesIO()
        caller.setopt(pycurl.WRITEDATA, replies[caller])
        content = b"".join(islice(bodies, target.images_per_call))
        caller.setopt(pycurl.POSTFIELDS, target.frame(content))
        multi.add_handle(caller)

    answered, start = 0, time.perf_counter()
    for _ in range(in_flight // target.images_per_call):
        send(_caller(target))
    while replies:
        multi.perform()
        _, done, failed = multi.info_read()
        if failed:
            raise pycurl.error(*failed[0][1:])
        for caller in done:
            _check(target, replies.pop(caller).getvalue(), target.images_per_call)
            multi.remove_handle(caller)
            answered += target.images_per_call
            sent = answered + len(replies) * target.images_per_call
            if sent < images and time.perf_counter() - start < seconds:
                send(caller)
        if not done:
            multi.select(1 if multi.timeout() < 0 else multi.timeout() / 1000)
    return answered, time.perf_counter() - start


def _caller(target: Target) -> pycurl.Curl:
    caller = pycurl.Curl()
    caller.setopt(pycurl.URL, target.url)
    caller.setopt(pycurl.PROXY, "")
    caller.setopt(pycurl.TIMEOUT, 60)
    headers = [f"Content-Type: {target.content_type}", "Expect:"]
    if target.content_type == _GRPC:
        caller.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE)
        caller.setopt(pycurl.PIPEWAIT, True)
        headers.append("TE: trailers")
    caller.setopt(pycurl.HTTPHEADER, headers)
    return caller


def _check(target: Target, reply: bytes, images: int) -> None:
    if reply.count(target.mark) < images:
        raise pycurl.error(f"no answer from {target.url}: {reply[:200]!r}")
