"""Runs are held at a gate, so that nothing here depends on speed."""

import math
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image

from dropweights import Client, Prediction
from dropweights.engine.decoders import SMALL_BYTES
from dropweights.errors import ImageTooLargeError, InputError, OverloadedError
from dropweights.v1 import inference_pb2 as pb
from tests.server.gate import COUNT, decoded, empties, pending, png, send
from tests.triton.real import until


@pytest.mark.parametrize(
    ("limit", "admitted"), [({"max_pending": 5}, 5), ({"max_pending_bytes": 3_500_000}, 3)]
)
def test_the_excess_is_refused_at_once_in_every_burst(start, images, limit, admitted):
    server, client, gate = start(max_batch=1, **limit)
    image = images[0].read_bytes() + bytes(1_000_000)
    for _ in range(3):
        calls = [send(client, image) for _ in range(20)]
        until(lambda calls=calls: sum(call.done() for call in calls) == 20 - admitted)
        assert {call.code().name for call in calls if call.done()} == {"RESOURCE_EXHAUSTED"}
        check = health_pb2_grpc.HealthStub(client.link.channel).Check
        assert check(health_pb2.HealthCheckRequest(), timeout=30).status == 1
        gate.passes.release(admitted)
        assert sum(call.code().name == "OK" for call in calls) == admitted
        empties(server)


def test_cancelled_and_expired_calls_leave_a_queue_that_is_stuck(start, images):
    server, client, gate = start()
    image = images[0].read_bytes()
    running = send(client, image)
    until(lambda: gate.arrived)
    calls = [send(client, image) for _ in range(4)]
    until(lambda: decoded(server) == 5)
    for call in calls:
        call.cancel()
    assert send(client, image, timeout=0.3).code().name == "DEADLINE_EXCEEDED"
    until(lambda: pending(server) == 1)
    gate.open()
    assert running.code().name == "OK"
    empties(server)
    assert len(gate.arrived) == 1
    assert server.metric(COUNT, status="CANCELLED") >= 4


@pytest.mark.parametrize(("light_below", "at_once"), [(math.inf, 3), (0, 1)])
def test_only_a_light_model_runs_on_each_core_at_once(
    start, predictor, images, light_below, at_once
):
    expected = [predictor.predict(path).uncertainty.entropy for path in images[:9]]
    server, client, gate = start(cores=3, light_below=light_below)
    calls = [send(client, path.read_bytes()) for path in images[:9]]
    until(lambda: pending(server) == 9 and len(gate.arrived) >= at_once)
    assert len(gate.arrived) == at_once
    gate.open()
    assert [it.result().uncertainty.entropy for it in calls] == pytest.approx(expected, abs=1e-5)
    empties(server)


def test_files_that_only_look_small_share_a_batch_without_harm(start, predictor, images):
    server, client, gate = start(cores=2, max_pixels=1_000_000)
    good = images[0].read_bytes()
    running = []
    for _ in range(2):
        running.append(send(client, good))
        until(lambda: len(gate.arrived) == len(running))
    files = [good, good[:200], png(900), png(1100), good]
    assert max(map(len, files)) < SMALL_BYTES - 100
    calls = [send(client, file) for file in files]
    until(lambda: pending(server) == 7)
    gate.open()
    assert "truncated" in calls[1].details()
    assert "limit of 1,000,000" in calls[3].details()
    for index in (0, 2, 4):
        expected = predictor.predict(files[index]).novelty
        assert calls[index].result().novelty == pytest.approx(expected, rel=1e-4)
    empties(server)


def test_streams_are_paced_and_leave_room_for_a_call(start, images):
    server, client, gate = start(max_pending=8, max_batch=2)
    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(list, client.predict_many("shapes", images)) for _ in range(3)]
        until(lambda: gate.arrived and 4 <= pending(server) == decoded(server))
        waiting, urgent = decoded(server), send(client, png(40))
        until(lambda: decoded(server) > waiting)
        gate.open()
        assert urgent.code().name == "OK"
        for stream in streams:
            assert [type(answer) for answer in stream.result()] == [Prediction] * len(images)
    empties(server)


def test_a_call_overtakes_a_stream(start, images):
    server, client, gate = start(max_batch=4)
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(list, client.predict_many("shapes", images))
        until(lambda: gate.arrived and decoded(server) == 16)
        urgent = send(client, images[0].read_bytes())
        until(lambda: decoded(server) == 17)
        assert send(client, b"").code().name == "INVALID_ARGUMENT"  # Decoding has moved on.
        gate.passes.release(2)
        assert urgent.code().name == "OK"
        assert not stream.done()
        gate.open()
    empties(server)


def test_streams_are_limited_and_broken_ones_give_everything_back(start, images):
    server, client, gate = start(max_pending=32)
    item = pb.PredictStreamRequest(request={"model": "shapes", "image": images[0].read_bytes()})
    streams = [client.link.stub.PredictStream(iter([item] * 50)) for _ in range(5)]
    (refused,) = until(lambda: [stream for stream in streams if stream.done()])
    assert refused.code().name == "RESOURCE_EXHAUSTED"
    until(lambda: gate.arrived and pending(server) >= 16)
    for stream in streams:
        stream.cancel()
    gate.open()
    empties(server)
    assert len(list(client.predict_many("shapes", images))) == len(images)


def test_the_client_waits_out_a_full_server(start, images):
    server, client, gate = start(max_pending=1)
    first = send(client, images[0].read_bytes())
    until(lambda: gate.arrived)
    with pytest.raises(OverloadedError):
        client.predict("shapes", images[0])
    with ThreadPoolExecutor() as pool, Client(server.address, retries=20) as patient:
        answer = pool.submit(patient.predict, "shapes", images[0])
        until(lambda: server.metric(COUNT, status="RESOURCE_EXHAUSTED") >= 3)
        gate.open()
        assert answer.result().version == first.result().version == 1


def test_large_segmentations_wait_encoded_and_hold_up_no_small_one(start, cells_repository):
    server, client, gate = start(
        "answer",
        lambda items: items[0].pixels.shape[1] > 1000,
        repository=cells_repository,
        max_pixels=5_000_000,
    )
    large = [send(client, png(2000), "cells") for _ in range(4)]
    until(lambda: gate.arrived and pending(server) == 4)
    assert client.predict("cells", png(60)).segmentation.mask.shape == (60, 60)
    assert (len(gate.arrived), decoded(server)) == (1, 2)
    for call in large:
        call.cancel()
    gate.open()
    with pytest.raises(ImageTooLargeError, match="5,000,000"):
        client.predict("cells", png(2300))
    empties(server)


def test_answers_that_are_not_read_count(start, cells_repository):
    server, _, _ = start(holds=lambda _: False, repository=cells_repository)
    file = BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)).save(file, "PNG")
    request = {"model": "cells", "image": file.getvalue(), "maps": ["probability", "epistemic"]}
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(server.address, [*options, ("grpc.enable_http_proxy", 0)]) as slow:
        messages = [pb.PredictStreamRequest(request=request).SerializeToString()] * 6
        call = slow.stream_stream("/dropweights.v1.InferenceService/PredictStream")(iter(messages))
        until(lambda: server.metric(COUNT, status="OK") == 2)
        held = server.metric("dropweights_pending_bytes")
        assert pending(server) == 2
        assert held == pytest.approx(sum(map(len, list(call)[:2])), abs=20)
    empties(server)


def test_messages_that_are_broken_or_never_come_hold_nothing(start):
    server, client, _ = start()
    predict, outbox = "/dropweights.v1.InferenceService/Predict", SimpleQueue()
    for messages in ([b"\xff"], []):
        call = client.link.channel.stream_unary(predict).future(iter(messages))
        assert type(client.link.translate(call.exception())) is InputError
    silent = client.link.channel.stream_unary(predict).future(iter(outbox.get, None))
    until(lambda: server.metric("dropweights_uploads") == 1)
    silent.cancel()
    outbox.put(None)
    until(lambda: server.metric(COUNT, status="CANCELLED") == 1)
    assert server.metric("dropweights_uploads") == 0
