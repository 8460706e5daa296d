"""Callers and backends that stop, and floods: the others are answered, or readiness says no."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import count
from types import SimpleNamespace

import grpc
import numpy as np
import psutil
import pytest
from PIL import Image

from dropweights import Prediction
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.errors import DropweightsError, UnavailableError
from tests.server.gate import COUNT, empties, pending, png, send
from tests.server.stalls import Stalling
from tests.triton.real import until


def never(_):
    return False


def uploads(server):
    return server.metric("dropweights_uploads")


def streams(server):
    return server.metric("dropweights_open_streams")


@pytest.fixture(scope="module")
def large_answer():
    file = BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)).save(file, "PNG")
    return {"model": "cells", "image": file.getvalue(), "maps": ["probability", "epistemic"]}


@pytest.mark.parametrize("max_pending", [1024, 20])
def test_stalled_uploads_hold_up_no_other_call(start, images, max_pending):
    server, client, _ = start(holds=never, max_pending=max_pending, stall_timeout=600)
    with Stalling(server.address) as stalling:
        for _ in range(20):
            stalling.upload()
        until(lambda: uploads(server) == 20)
        until(lambda: send(client, images[0].read_bytes(), timeout=20).code().name == "OK")
        assert uploads(server) >= 19
    until(lambda: not uploads(server))


def test_a_stalled_upload_and_an_idle_stream_are_ended_and_counted(start):
    server, _, _ = start(stall_timeout=0.1)
    with Stalling(server.address) as stalling:
        upload, stream = stalling.upload(), stalling.stream()
        assert upload.exception(timeout=60).code().name == "DEADLINE_EXCEEDED"
        with pytest.raises(grpc.RpcError, match="idle"):
            next(stream)
        until(lambda: uploads(server) == streams(server) == 0)
    for status in ("DEADLINE_EXCEEDED", "UNAVAILABLE"):
        assert server.metric(COUNT, status=status) == 1


def test_slow_uploads_beyond_a_few_end_when_memory_grows(start, monkeypatch):
    server, _, _ = start(max_pending_bytes=2**28)
    with Stalling(server.address) as stalling:
        calls = [stalling.upload() for _ in range(6)] + [stalling.stream() for _ in range(3)]
        until(lambda: (uploads(server), streams(server)) == (6, 3))
        sizes = count(2**40, 2**26)
        monkeypatch.setattr(
            psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=next(sizes))
        )
        until(lambda: uploads(server) + streams(server) == 4)
        until(lambda: sum(call.done() for call in calls) == 5)
        assert {call.code().name for call in calls if call.done()} == {"RESOURCE_EXHAUSTED"}


def test_an_idle_stream_gives_its_place_to_a_new_one(start, images):
    server, client, _ = start(holds=never, max_pending=64)
    with Stalling(server.address) as stalling:
        idle = [stalling.stream() for _ in range(4)]
        until(lambda: streams(server) == 4)

        def answered():
            try:
                return list(client.predict_many("shapes", images))
            except DropweightsError:
                return None

        assert {type(it) for it in until(answered)} == {Prediction}
        (ended,) = until(lambda: [it for it in idle if it.done()])
        assert ended.code().name == "UNAVAILABLE"


def test_callers_that_stop_reading_lose_their_share(start, cells_repository, large_answer):
    server, _, _ = start(holds=never, repository=cells_repository, stall_timeout=2)
    with Stalling(server.address) as stalling:
        stream = stalling.stream([large_answer] * 6)
        stalling.unread_call(large_answer)
        until(lambda: server.metric(COUNT, status="OK") == 3)
        until(lambda: not streams(server))
        empties(server)
        with pytest.raises(grpc.RpcError, match="not read"):
            list(stream)


@pytest.fixture
def both(repository, cells_repository, tmp_path):
    shutil.copytree(cells_repository / "cells", tmp_path / "both" / "cells")
    shutil.copytree(repository / "shapes", tmp_path / "both" / "shapes")
    return tmp_path / "both"


def test_unread_answers_refuse_no_classification(start, both, large_answer, images):
    server, client, _ = start(holds=never, repository=both, max_pending_bytes=30_000)
    with Stalling(server.address) as stalling:
        stalling.stream([large_answer])
        until(lambda: server.metric(COUNT, status="OK") == 1)
        assert server.metric("dropweights_pending_bytes") > 30_000
        assert send(client, images[0].read_bytes()).code().name == "OK"


@pytest.mark.parametrize("limit", [{"max_pending": 16}, {"max_pending_bytes": 1_700_000}])
def test_a_flood_on_one_model_leaves_room_for_another(start, both, images, limit):
    server, client, gate = start(
        "answer", lambda items: items[0].pixels.shape[1] == 77, repository=both, **limit
    )
    flood = []
    for _ in range(20):
        flood.append(send(client, png(77) + bytes(100_000), "cells"))
        until(lambda: pending(server) + sum(it.done() for it in flood) == len(flood))
    assert pending(server) == 12
    assert send(client, images[0].read_bytes() + bytes(100_000)).code().name == "OK"
    gate.open()
    assert {call.code().name for call in flood} == {"OK", "RESOURCE_EXHAUSTED"}
    empties(server)


def test_a_batch_that_never_returns_fails_readiness_and_its_callers(start, images, caplog):
    server, client, gate = start(stall_timeout=0.5)
    with ThreadPoolExecutor() as pool:
        answers = pool.submit(list, client.predict_many("shapes", images[:5])).result(timeout=30)
    assert {type(it) for it in answers} == {UnavailableError}
    until(lambda: not server.metric("dropweights_ready"))
    assert "not ready: a batch of shapes has stalled" in caplog.text
    empties(server)
    gate.open()
    until(lambda: server.metric("dropweights_ready"))
    assert client.predict("shapes", images[0]).version == 1
    empties(server)


def test_a_broken_backend_fails_readiness_until_its_canary_passes(start, images, monkeypatch):
    def broken(*_):
        raise RuntimeError("the device is lost")

    server, client, _ = start(holds=never)
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedBackend, "run", broken)
        assert send(client, images[0].read_bytes()).code().name == "INTERNAL"
        until(lambda: not server.metric("dropweights_ready"))
        assert server.metric("dropweights_cannot_answer") == 1
    until(lambda: server.metric("dropweights_ready"))
