"""The `brain-mri` service past its capacity, beside a bulk stream, and over a long mixed run."""

import asyncio
import os
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import count
from time import monotonic

import grpc
import numpy as np
import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from PIL import Image

from benchmarks.harness import Row, at_least, at_most
from benchmarks.inputs import jpeg
from benchmarks.load import PREDICT
from benchmarks.processes import peak_megabytes
from dropweights import Predictor
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire
from dropweights.v1.inference_pb2_grpc import InferenceServiceStub
from tests.serving import Server, serving

MODEL, CALLERS = "brain-mri", 32
BURSTS, BURST_SECONDS = 6, 10


def rows() -> Iterator[Row]:
    request = pb.PredictRequest(model=MODEL, image=jpeg())
    with _apart() as server:
        yield from asyncio.run(_bursts(server, request.SerializeToString()))
    with serving() as server:
        yield from asyncio.run(_beside_a_stream(server, request))
        yield from asyncio.run(_mixed(server, Predictor(MODEL)))


@contextmanager
def _apart() -> Iterator[Server]:
    """A server on cores of its own, or else sending three times as much would slow it down."""
    cores = sorted(os.sched_getaffinity(0))
    pin = partial(os.sched_setaffinity, 0)
    try:
        pin(cores[:1])
        with serving() as server:
            pin(cores[1:] or cores)
            yield server
    finally:
        pin(cores)


def _channel(server: Server) -> grpc.aio.Channel:
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.aio.insecure_channel(server.address, options)


async def _bursts(server: Server, request: bytes) -> list[Row]:
    statuses: Counter[str] = Counter()
    checks: list[bool] = []
    async with _channel(server) as channel, _channel(server) as probes:
        predict, seconds = channel.unary_unary(PREDICT), BURST_SECONDS

        async def call() -> None:
            try:
                await predict(request, timeout=30)
                statuses["OK"] += 1
            except grpc.aio.AioRpcError as error:
                statuses[error.code().name] += 1

        async def closed_loop(stop: float) -> None:
            while monotonic() < stop:
                await call()

        async def probe() -> None:
            while await asyncio.sleep(0.25, True):
                check = HealthStub(probes).Check(HealthCheckRequest(), timeout=1)
                up = await check.code() == grpc.StatusCode.OK
                checks.append(up and (await check).status == HealthCheckResponse.SERVING)

        peak = 0.0
        for _ in range(3):
            start = monotonic()
            await asyncio.gather(*(closed_loop(start + seconds / 4) for _ in range(CALLERS)))
            peak = max(peak, statuses.pop("OK") / (monotonic() - start))

        probing, sent, elapsed = asyncio.create_task(probe()), 0, 0.0
        for _ in range(BURSTS):
            start, begun = monotonic(), 0
            async with asyncio.TaskGroup() as calls:  # A burst lasts until its last answer.
                while (now := monotonic() - start) < seconds:
                    for _ in range(min(100, int(now * 3 * peak) - begun)):
                        calls.create_task(call())
                        begun += 1
                    await asyncio.sleep(0.002)
            sent, elapsed = sent + begun, elapsed + monotonic() - start
        probing.cancel()
    offered, successes = sent / (BURSTS * seconds), statuses["OK"] / elapsed
    lost = sent - statuses["OK"] - statuses["RESOURCE_EXHAUSTED"]
    memory = peak_megabytes(server.process.pid)
    return [
        Row("overload: the peak on one core, images/s", peak),
        at_least("overload: load offered, times the peak", offered / peak, 2.9),
        at_least("overload: successes against the peak, %", 100 * successes / peak, 70),
        at_most("overload: neither answered nor refused, calls", lost, 0),
        at_most("overload: not SERVING within 1 s, health checks", checks.count(False), 0),
        at_most("overload: peak memory, MB", memory, 400),
    ]


async def _beside_a_stream(server: Server, request: pb.PredictRequest) -> list[Row]:
    async with _channel(server) as channel, _channel(server) as other:
        predict, streamed = InferenceServiceStub(channel).Predict, count()

        async def latencies(calls: int) -> list[float]:
            taken = []
            for _ in range(calls):
                await asyncio.sleep(random.uniform(0.005, 0.015))
                start = monotonic()
                await predict(request, timeout=30)
                taken.append(monotonic() - start)
            return taken

        async def saturate() -> None:
            item = pb.PredictStreamRequest(request=request)
            async for reply in InferenceServiceStub(other).PredictStream(item for _ in count()):
                assert reply.HasField("response")
                next(streamed)

        idle = float(np.median(await latencies(300)))
        stream = asyncio.create_task(saturate())
        await asyncio.sleep(1)
        start, before = monotonic(), next(streamed)
        busy = float(np.quantile(await latencies(1000), 0.99))
        rate = (next(streamed) - before) / (monotonic() - start)
        assert stream.cancel(), stream.exception()
    return [
        Row("beside a stream: a call's idle median, ms", idle * 1000),
        Row("beside a stream: the stream meanwhile, images/s", rate),
        at_most("beside a stream: a call's p99 over its idle median, ratio", busy / idle, 10),
    ]


def _cases(predictor: Predictor) -> tuple[list, list]:
    """Good requests with a novelty that tells them apart, and bad ones with their status."""
    scan, name, good = Image.open(BytesIO(jpeg())), predictor.manifest.name, []
    for index in range(48):
        image, file = scan.rotate(7 * index).resize((96 + 2 * index,) * 2), BytesIO()
        if kind := (None, "JPEG", "PNG", "TIFF")[index % 4]:
            image.save(file, kind)
        source = file.getvalue() or np.asarray(image)
        field = {"image": source} if kind else {"pixels": wire.to_raw_pixels(source)}
        good.append(({"model": name, **field}, predictor.predict(source).novelty))
    faults = [{"image": jpeg()[:900]}, {"image": b"a letter"}, {"frame": 9}]
    bad = [(good[1][0] | fault, "INVALID_ARGUMENT") for fault in faults]
    return good, [*bad, (good[1][0] | {"model": "another"}, "NOT_FOUND")]


async def _mixed(server: Server, predictor: Predictor) -> list[Row]:
    (good, bad), chance, total = _cases(predictor), random.Random(0), 100_000
    names, numbers, right = {code.value[0]: code.name for code in grpc.StatusCode}, count(), 0
    process = psutil.Process(server.process.pid)

    def draw(stop: int) -> Iterator[tuple[pb.PredictRequest, float | str]]:
        while (number := next(numbers)) < stop:
            fields, expected = chance.choice(bad if chance.random() < 0.05 else good)
            yield pb.PredictRequest(request_id=str(number), **fields), expected

    def check(request_id: str, expected: float | str, found: pb.PredictResponse | str) -> None:
        nonlocal right
        if isinstance(found, str) or isinstance(expected, str):
            right += found == expected
        else:
            right += found.request_id == request_id and abs(found.novelty / expected - 1) < 1e-4

    async def caller(stop: int) -> None:
        for request, expected in draw(stop):
            call = stub.Predict(request, timeout=60)
            status = (await call.code()).name
            check(request.request_id, expected, await call if status == "OK" else status)

    async def streamer(stop: int) -> None:
        sent: asyncio.Queue[tuple[str, float | str]] = asyncio.Queue()

        def items() -> Iterator[pb.PredictStreamRequest]:
            for request, expected in draw(stop):
                sent.put_nowait((request.request_id, expected))
                yield pb.PredictStreamRequest(request=request)

        async for reply in stub.PredictStream(items()):
            failed = reply.HasField("failure")
            check(*sent.get_nowait(), names[reply.failure.code] if failed else reply.response)

    async with _channel(server) as channel:
        stub, resident = InferenceServiceStub(channel), []
        for stop in (total // 10, total - total // 10):
            numbers = count()
            await asyncio.gather(*(caller(stop) for _ in range(16)), streamer(stop), streamer(stop))
            resident.append(process.memory_info().rss)
    growth = 100 * (resident[1] / resident[0] - 1)
    return [
        at_most(f"{total:,} mixed requests: lost, wrong or crossed, requests", total - right, 0),
        at_most(f"{total:,} mixed requests: memory growth after the first tenth, %", growth, 10),
    ]
