"""The bundled models beside stalled callers, under very large files, and with a stuck audit log."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

import grpc
import numpy as np
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

from benchmarks.harness import Row, at_least, at_most
from benchmarks.inputs import jpeg
from benchmarks.load import PREDICT
from benchmarks.processes import family, peak_megabytes
from dropweights import Client, DropweightsError
from dropweights.v1 import inference_pb2 as pb
from tests.server.stalls import Stalling
from tests.serving import serving
from tests.triton.real import until

MODEL, OTHER, CALLERS, FLOOD = "brain-mri", "nuclei", 64, 1200
_OWN_CONNECTION = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def rows() -> Iterator[Row]:
    yield from beside_stalls()
    yield from large_files(streamed=False)
    yield from large_files(streamed=True)
    yield from unread_audit()


def beside_stalls() -> Iterator[Row]:
    image = jpeg()
    segmentation = {"model": OTHER, "image": image, "maps": ["probability"]}
    with (
        serving() as server,
        Client(server.address, retries=0) as client,
        Stalling(server.address) as stalling,
        grpc.insecure_channel(server.address, _OWN_CONNECTION) as flooding,
    ):

        def calls() -> tuple[float, int]:
            taken = []
            for _ in range(300):
                start = time.monotonic()
                with suppress(DropweightsError):
                    client.predict(MODEL, image)
                    taken.append(time.monotonic() - start)
            return float(np.quantile(taken, 0.99)), 300 - len(taken)

        idle, _ = calls()
        yield Row("stalls: a small call's idle p99, ms", idle * 1000)
        for _ in range(CALLERS):
            stalling.stream([segmentation] * 4)
        until(lambda: server.metric("dropweights_decisions_total", model=OTHER) >= 2 * CALLERS, 600)
        for _ in range(CALLERS):
            stalling.upload()
        start = time.monotonic()
        client.predict(MODEL, image)
        yield Row("stalls: the first call after 64 uploads stall, s", time.monotonic() - start)
        stalled, lost = calls()
        yield at_most("stalls: p99 beside 64 uploads and 64 streams, times idle", stalled / idle, 5)

        request = pb.PredictRequest(model=OTHER, image=image).SerializeToString()
        flood = [flooding.unary_unary(PREDICT).future(request) for _ in range(FLOOD)]
        until(lambda: server.metric("dropweights_uploads") <= CALLERS and flood[-1].done(), 600)
        flooded, more = calls()
        yield at_most("stalls: the same with a flood on another model", flooded / idle, 5)
        yield at_least("stalls: the flood's calls still waiting, calls", _waiting(flood), 1)
        yield at_most("stalls: small calls not answered, calls", lost + more, 0)


def _waiting(calls: list[grpc.Future]) -> int:
    return sum(not call.done() for call in calls)


def _film() -> bytes:
    """60 MB of uncompressed DICOM."""
    film, file = Dataset(), BytesIO()
    film.SOPClassUID, film.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    pixels = np.random.default_rng(0).integers(4096, size=(5000, 6000), dtype=np.uint16)
    film.set_pixel_data(pixels, "MONOCHROME2", 12)
    film.save_as(file, enforce_file_format=True)
    return file.getvalue()


def large_files(streamed: bool) -> Iterator[Row]:
    request = pb.PredictRequest(model=MODEL, image=_film())
    content = (
        pb.PredictStreamRequest(request=request) if streamed else request
    ).SerializeToString()
    statuses: Counter[str] = Counter()

    async def call(address: str) -> None:
        async with grpc.aio.insecure_channel(address, _OWN_CONNECTION) as channel:
            try:
                if streamed:
                    reply = await channel.unary_stream(f"{PREDICT}Stream")(content).read()
                    statuses[pb.PredictStreamResponse.FromString(reply).failure.reason or "OK"] += 1
                else:
                    await channel.unary_unary(PREDICT)(content, timeout=300)
                    statuses["OK"] += 1
            except grpc.aio.AioRpcError as error:
                statuses[error.code().name] += 1

    async def three_rounds(address: str) -> None:
        for _ in range(3):
            await asyncio.gather(*(call(address) for _ in range(CALLERS)))

    with serving() as server:
        asyncio.run(three_rounds(server.address))
        time.sleep(3)
        pid, name = server.process.pid, f"3 × 64 {'streams' if streamed else 'calls'} of 60 MB"
        yield at_most(f"{name}: peak memory, MB", peak_megabytes(pid), 2000)
        resident = sum(it.memory_info().rss for it in family(pid)) / 1e6
        yield at_most(f"{name}: memory afterwards, MB", resident, 600)
    yield at_least(f"{name}: answered, calls", statuses.pop("OK", 0), 3)
    lost = statuses.total() - statuses["RESOURCE_EXHAUSTED"] - statuses["OVERLOADED"]
    yield at_most(f"{name}: neither answered nor refused, calls", lost, 0)


def unread_audit() -> Iterator[Row]:
    with serving("--audit-log", "-") as server, Client(server.address, retries=0) as client:
        image, last_answer = jpeg(), time.monotonic()
        with suppress(DropweightsError):
            while client.predict(MODEL, image):
                last_answer = time.monotonic()
        until(lambda: not server.metric("dropweights_ready") and server.logged("not ready"))
        yield at_most("audit pipe unread: not ready after, s", time.monotonic() - last_answer, 10)
