import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice
from queue import SimpleQueue

import grpc
import numpy as np
import psutil
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from grpc_status import rpc_status

from dropweights import Client
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1.inference_pb2_grpc import InferenceServiceStub
from tests.serving import serving

SERVICE = "dropweights.v1.InferenceService"


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


def test_an_answer_equals_the_predictors(client, predictor, images):
    answer = client.predict("shapes", images[0], samples=True, request_id="order 7")
    assert answer == replace(predictor.predict(images[0], samples=True), request_id="order 7")


def test_concurrent_callers_share_batches_and_get_their_own_answers(
    server, client, predictor, images
):
    def counts():
        return np.array([server.metric(f"dropweights_batch_size_{it}") for it in ("sum", "count")])

    before = counts()
    with ThreadPoolExecutor(32) as pool:
        answers = list(
            pool.map(lambda p: client.predict("shapes", p, request_id=p.name), images * 8)
        )
    sent, batches = counts() - before
    assert batches < sent == len(answers)
    for answer, path in zip(answers, images * 8, strict=True):
        assert answer.request_id == path.name
        assert answer.probabilities == pytest.approx(
            predictor.predict(path).probabilities, abs=1e-5
        )


@pytest.mark.parametrize(
    ("fields", "code", "reason"),
    [
        ({"image": b""}, "INVALID_ARGUMENT", "BAD_IMAGE"),
        ({"image": b"\x89PNG\r\n\x1a\n"}, "INVALID_ARGUMENT", "BAD_IMAGE"),
        ({"image": b"a letter"}, "INVALID_ARGUMENT", "BAD_IMAGE"),
        (
            {"pixels": {"data": b"ab", "height": 9, "width": 9, "dtype": "uint8"}},
            "INVALID_ARGUMENT",
            "BAD_IMAGE",
        ),
        (
            {"pixels": {"data": b"ab", "height": 1, "width": 2, "dtype": "object"}},
            "INVALID_ARGUMENT",
            "BAD_IMAGE",
        ),
        ({"frame": 3}, "INVALID_ARGUMENT", "BAD_IMAGE"),
        ({"request_id": "x" * 257}, "INVALID_ARGUMENT", "BAD_INPUT"),
        ({"model": "../shapes\n" * 5000}, "NOT_FOUND", "UNKNOWN_MODEL"),
        ({"version": 2}, "NOT_FOUND", "UNKNOWN_MODEL"),
    ],
)
def test_a_bad_request_has_its_status_and_fails_alone_in_a_stream(
    channel, images, fields, code, reason
):
    good = pb.PredictRequest(model="shapes", image=images[0].read_bytes(), request_id="id")
    bad = pb.PredictRequest(model="shapes", image=good.image, request_id="id")
    bad.MergeFrom(pb.PredictRequest(**fields))
    stub = InferenceServiceStub(channel)
    with pytest.raises(grpc.RpcError) as caught:
        stub.Predict(bad)
    info = ErrorInfo()
    assert rpc_status.from_call(caught.value).details[0].Unpack(info)
    assert (caught.value.code().name, info.reason, info.domain) == (code, reason, "dropweights")
    assert "\n" not in caught.value.details()

    items = (pb.PredictStreamRequest(request=request) for request in (good, bad, good))
    first, second, third = stub.PredictStream(items)
    assert first.response.label == third.response.label == images[0].parent.name
    assert (second.failure.code, second.failure.reason) == (caught.value.code().value[0], reason)
    assert second.failure.request_id == bad.request_id[:256]

    before, failed, after = batched(stub, [[good, bad, good]])
    assert before.response.label == after.response.label == first.response.label
    assert failed == second


def batched(stub, batches):
    messages = (pb.PredictBatchRequest(requests=it) for it in batches)
    return [it for reply in stub.PredictBatch(messages, timeout=60) for it in reply.outcomes]


@pytest.mark.parametrize("sizes", [[1], [300], [0, 3, 0, 70, 1, 16]])
def test_batches_of_any_size_get_each_images_own_answer_in_order(channel, images, sizes):
    stub, files = InferenceServiceStub(channel), [it.read_bytes() for it in images[:7]]
    alone = [stub.Predict(pb.PredictRequest(model="shapes", image=it)) for it in files]
    requests = (
        pb.PredictRequest(model="shapes", image=files[n % 7], request_id=str(n)) for n in count()
    )
    outcomes = batched(stub, [list(islice(requests, size)) for size in sizes])
    assert [it.response.request_id for it in outcomes] == list(map(str, range(sum(sizes))))
    found = [it.response.novelty for it in outcomes]
    assert found == pytest.approx([alone[n % 7].novelty for n in range(sum(sizes))], rel=1e-3)


def test_a_stream_answers_before_it_ends(channel, images):
    outbox = SimpleQueue()
    responses = InferenceServiceStub(channel).PredictStream(iter(outbox.get, None), timeout=30)
    for path in images[:3]:
        request = pb.PredictRequest(model="shapes", image=path.read_bytes(), request_id=path.name)
        outbox.put(pb.PredictStreamRequest(request=request))
        assert next(responses).response.request_id == path.name
    outbox.put(None)
    assert list(responses) == []


def test_a_caller_needs_only_reflection(channel, images):
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = pool.FindServiceByName(SERVICE).methods_by_name["Predict"]
    request = GetMessageClass(method.input_type)(model="shapes", image=images[0].read_bytes())
    reply = channel.unary_unary(f"/{SERVICE}/Predict")(request.SerializeToString())
    assert GetMessageClass(method.output_type).FromString(reply).label == images[0].parent.name


@pytest.mark.parametrize("service", ["", SERVICE])
def test_health(channel, service):
    reply = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_models_are_listed(client):
    (model,) = client.models()
    assert (model.name, model.versions, model.members, model.passes) == ("shapes", [1], 2, 5)
    assert model.classes == ["disc", "ring", "square"]
    assert model.certificate.certified


def test_metrics_count_answers_and_hold_no_callers_text(server, client, channel, images):
    def counts():
        return np.array(
            [
                server.metric("dropweights_decisions_total", model="shapes", decision="refer"),
                server.metric("dropweights_referral_reasons_total", reason="unfamiliar_image"),
                server.metric("dropweights_request_duration_seconds_count", status="OK"),
                server.metric("dropweights_request_duration_seconds_count", status="NOT_FOUND"),
                *(
                    server.metric("dropweights_stage_duration_seconds_count", stage=stage)
                    for stage in ("decode", "queue", "inference", "decide")
                ),
            ]
        )

    before = counts()
    client.predict("shapes", np.random.default_rng(0).random((48, 48)), request_id="Jane Doe")
    with pytest.raises(grpc.RpcError):
        InferenceServiceStub(channel).Predict(pb.PredictRequest(model="Jane Doe"))
    assert (counts() - before).tolist() == [1] * 8
    assert "Jane" not in server.metrics_text()


def test_it_listens_on_loopback_only(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    hosts = {it.laddr.ip.removeprefix("::ffff:") for it in sockets if it.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


def test_sigterm_ends_it_cleanly(repository, images):
    with serving("--repository", repository) as server, Client(server.address) as client:
        assert client.predict("shapes", images[0]).version == 1
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(timeout=60) == 0
