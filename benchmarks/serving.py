"""What the service adds to `brain-mri`, embedded and on Triton, against a bare `grpc.aio` echo."""

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from statistics import median

import nibabel
import numpy as np

from benchmarks import inputs, load
from benchmarks.harness import Row, at_least, at_most, race
from benchmarks.processes import cpu_seconds, echoing, peak_megabytes
from dropweights import Client, DropweightsError, Predictor
from dropweights.release.repository import bundled_repository
from dropweights.v1 import inference_pb2 as pb
from tests.serving import serving
from tests.triton.install import INSTALLED
from tests.triton.real import Triton, until

MODEL = "brain-mri"
_CALLERS = 32


def rows() -> Iterator[Row]:
    files = [inputs.jpeg() for _ in range(100)]
    yield from _embedded(files)
    if INSTALLED.exists():
        yield from _on_triton(files)
    else:
        print("Triton's rows need `make install-triton`.", file=sys.stderr)


def _embedded(files: Sequence[bytes]) -> Iterator[Row]:
    predictor, request = Predictor(MODEL), pb.PredictRequest(model=MODEL, image=files[0])
    with (
        serving("--http-port", 0) as server,
        echoing() as (address, _),
        Client(server.address) as client,
        Client(address) as other,
    ):
        echo, content = other.link.channel.unary_unary(load.PREDICT), request.SerializeToString()
        lone = {
            "in Python": lambda: predictor.predict(files[0]),
            "over gRPC": lambda: client.predict(MODEL, files[0]),
            "as a bare echo": lambda: echo(content),
        }
        taken = race(lone, seconds=6, rounds=20)
        for name, seconds in taken.items():
            yield Row(f"a lone call {name}, median ms", seconds * 1000)
        added = (taken["over gRPC"] - taken["in Python"]) / taken["as a bare echo"]
        yield at_most("what gRPC adds to a lone call, against the echo, ×", added, 3)

        for name, target in load.our_targets(server, MODEL).items():
            answered, seconds = load.drive(target, files, seconds=4)
            yield Row(f"{MODEL} through {name}, images/s", answered / seconds)
        cells = inputs.encoded(inputs.cells(256), "PNG")
        crop = nibabel.Nifti1Image(inputs.scene(35, 50 * 35).reshape(35, 50, 35), np.eye(4))
        loads = {MODEL: files, "nuclei": [cells], "hippocampus": [crop.to_bytes()]}
        with ThreadPoolExecutor() as pool:
            for driven in [
                pool.submit(load.drive, _marked(server.address, name), sent, 4, 8)
                for name, sent in loads.items()
            ]:
                driven.result()
        peak = peak_megabytes(server.process.pid)
        yield at_most("peak memory with every bundled model under load, MB", peak, 450)


def _on_triton(files: Sequence[bytes]) -> Iterator[Row]:
    with Triton() as triton:
        triton.start(bundled_repository())
        with serving("--triton", triton.address, "--max-batch", 1) as server:
            images, runs = triton.counts(MODEL)
            load.drive(load.grpc_target(server.address, MODEL), files, 2, _CALLERS)
            after = triton.counts(MODEL)
            mean = (after[0] - images) / (after[1] - runs)
            yield at_least(f"Triton: its mean batch with {_CALLERS} callers, images", mean, 4)

        with serving("--triton", triton.address) as server, echoing() as (address, pid):
            # They take turns, so that a slow spell of the machine falls on both.
            turns = [
                (_cpu(server.address, server.process.pid, files), _cpu(address, pid, files))
                for _ in range(7)
            ]
            ours, bare = map(median, zip(*turns, strict=True))
            yield Row("Triton: front-end CPU per request, ms", ours * 1000)
            yield Row("Triton: bare grpc.aio echo CPU per request, ms", bare * 1000)
            yield at_most("Triton: front-end CPU over the echo's, ratio", ours / bare, 5)
            with Client(server.address, retries=0) as client:
                worst = max(_recovery(triton, client, files[0]) for _ in range(3))
            yield at_most("Triton: serving again after it is back, worst of 3, s", worst, 3)


def _marked(address: str, model: str) -> load.Target:
    """Any answer names its model, as an echo does. A failed call's reply does not."""
    return replace(load.grpc_target(address, model), mark=model.encode())


def _cpu(address: str, pid: int, files: Sequence[bytes]) -> float:
    """The CPU seconds that a server and its children spend on one request."""
    start = cpu_seconds(pid)
    answered, _ = load.drive(_marked(address, MODEL), files, 1.5, _CALLERS)
    return (cpu_seconds(pid) - start) / answered


def _recovery(triton: Triton, client: Client, image: bytes) -> float:
    def answer() -> object:
        with suppress(DropweightsError):
            return client.predict(MODEL, image)

    triton.kill()
    until(lambda: not answer())
    triton.start(bundled_repository())
    start = time.perf_counter()
    until(answer)
    return time.perf_counter() - start
