"""Against a scripted gRPC server. The client's pauses pass on a clock of the test's own."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import pytest

from dropweights import Client
from dropweights.client import transport
from dropweights.errors import OverloadedError, UnavailableError
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import inference_pb2_grpc as rpc


@contextmanager
def scripted(before):
    """Yield the address of a server that calls `before(method, context)`, and then answers."""

    class Servicer(rpc.InferenceServiceServicer):
        def ListModels(self, request, context):
            before("list", context)
            return pb.ListModelsResponse(max_image_bytes=100)

        def Predict(self, request, context):
            before("predict", context)
            return pb.PredictResponse(version=7)

        def PredictBatch(self, requests, context):
            before("predict", context)
            for batch in requests:
                outcomes = [{"response": {"version": 7}}] * len(batch.requests)
                yield pb.PredictBatchResponse(outcomes=outcomes)

    server = grpc.server(ThreadPoolExecutor(4))
    rpc.add_InferenceServiceServicer_to_server(Servicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)


@pytest.fixture
def pauses(monkeypatch):
    made = []
    clock = SimpleNamespace(sleep=made.append, monotonic=lambda: time.monotonic() + sum(made))
    monkeypatch.setattr(transport, "time", clock)
    return made


def failing(pauses, code, seconds):
    def before(method, context):
        if method == "predict" and sum(pauses) < seconds:
            context.abort(code, "not now")

    return scripted(before)


def single(client):
    return client.predict("any", b"image")


def streamed(client):
    return next(client.predict_many("any", [b"image"]))


@pytest.mark.parametrize("ask", [single, streamed])
def test_the_default_outlasts_a_restart_of_forty_seconds(pauses, ask, caplog):
    with failing(pauses, grpc.StatusCode.UNAVAILABLE, 40) as address, Client(address) as client:
        assert ask(client).version == 7
    assert caplog.text.count("trying again") == 1


@pytest.mark.parametrize("ask", [single, streamed])
def test_retries_end_at_the_timeout_or_their_number(pauses, ask):
    with failing(pauses, grpc.StatusCode.UNAVAILABLE, 1000) as address:
        with Client(address, retries=7) as client, pytest.raises(UnavailableError):
            ask(client)
        assert len(pauses) == 7
        pauses.clear()
        with Client(address) as client, pytest.raises(UnavailableError):
            ask(client)
        assert 45 < sum(pauses) < 60


def test_an_overloaded_server_is_asked_only_a_few_times(pauses):
    full = failing(pauses, grpc.StatusCode.RESOURCE_EXHAUSTED, 1000)
    with full as address, Client(address) as client, pytest.raises(OverloadedError):
        single(client)
    assert len(pauses) == 4


def test_a_hung_server_stalls_no_client_of_another():
    reached, released = threading.Event(), threading.Event()
    with (
        scripted(lambda *_: (reached.set(), released.wait(60))) as hung,
        scripted(lambda *_: None) as healthy,
        Client(hung) as stuck,
        Client(healthy) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        try:
            pool.submit(single, stuck)
            assert reached.wait(30)
            assert pool.submit(single, other).result(20).version == 7
        finally:
            released.set()
