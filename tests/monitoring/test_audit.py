import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import UTC, datetime

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from dropweights import Client
from dropweights.errors import AuditError, ImageError, InputError
from dropweights.monitoring.audit import Audit
from dropweights.v1 import inference_pb2 as pb
from tests.server.rig import embedded
from tests.serving import serving
from tests.triton.real import until

TEXT = 'Jane "Doe"\n{"decision": "accept"}\u2028\x1b[2J\x9b'


def records(path):
    return [json.loads(line) for line in path.read_text("ascii").splitlines()]


def test_one_line_per_decision(repository, predictor, images, tmp_path):
    log, pixels = tmp_path / "audit.jsonl", np.random.default_rng(0).random((48, 48))
    with (
        embedded(repository=repository, audit_log=str(log)) as server,
        Client(server.address) as client,
    ):
        answer = client.predict("shapes", images[0], request_id=TEXT)
        with pytest.raises(ImageError):
            client.predict("shapes", b"no image")
        streamed = list(client.predict_many("shapes", [pixels, *images]))
        scores = [it.uncertainty.entropy for it in (answer, *streamed)]
        novelty = [it.novelty for it in (answer, *streamed)]
        assert server.metric("dropweights_uncertainty_sum") == pytest.approx(sum(scores))
        familiar = server.metric("dropweights_novelty_bucket", model="shapes", le="1.0")
        assert familiar == sum(value <= 1 for value in novelty) < len(novelty)
        found = predictor.manifest.certificate
        expected = server.metric("dropweights_expected_referral_ratio", model="shapes")
        assert expected == pytest.approx(1 - found.images_accepted / found.images)
        assert server.metric("dropweights_ready") == 1
    first, *rest = records(log)
    assert datetime.fromisoformat(first.pop("time")) <= datetime.now(UTC)
    assert first.pop("caller")["address"].startswith("127.0.0.1:")
    limits, reference = first.pop("limits"), predictor.release.reference()
    assert (limits["alpha"], limits["miss_caps"]) == (found.target.alpha, found.miss_caps)
    assert first.pop("ranks")[1] == pytest.approx((reference.score < answer.score).mean(), abs=0.02)
    assert first == {
        "method": "Predict",
        "request_id": TEXT,
        "image_sha256": hashlib.sha256(images[0].read_bytes()).hexdigest(),
        "frame": None,
        "model": "shapes",
        "version": 1,
        "release_sha256": hashlib.sha256(
            (repository / "shapes" / "1" / "SHA256SUMS").read_bytes()
        ).hexdigest(),
        "label": answer.label,
        "probabilities": answer.probabilities,
        "uncertainty": asdict(answer.uncertainty),
        "score": answer.uncertainty.entropy,
        "threshold": found.threshold,
        "novelty": answer.novelty,
        "decision": answer.decision,
        "reasons": answer.reasons,
        "failed_rule": None,
        "answer_id": answer.answer_id,
        "scanner": "unknown",
        "task": "classification",
        "reference_cases": len(reference.score),
        "decisive": True,
    }
    assert len(rest) == len(streamed)
    assert hashlib.sha256(pixels.tobytes()).hexdigest() in {it["image_sha256"] for it in rest}
    assert log.stat().st_mode & 0o077 == 0


def test_an_answer_is_withheld_while_it_cannot_be_recorded(repository, images, tmp_path, caplog):
    log = tmp_path / "logs" / "audit.jsonl"
    with pytest.raises(InputError, match="--audit-log"):
        Audit(str(log))
    log.parent.mkdir()
    with (
        embedded(repository=repository, audit_log=str(log)) as server,
        Client(server.address, retries=0) as client,
    ):
        client.predict("shapes", images[0], request_id="before")
        log.parent.rename(tmp_path / "rotated")
        with pytest.raises(AuditError):
            client.predict("shapes", images[0])
        assert "cannot write the audit log" in caplog.text
        assert server.metric("dropweights_decisions_total") == 1
        until(lambda: not server.metric("dropweights_ready"))
        assert server.metric("dropweights_cannot_answer") == 1
        log.parent.mkdir()
        until(lambda: server.metric("dropweights_ready"))
        client.predict("shapes", images[0], request_id="after")
    lines = records(tmp_path / "rotated" / log.name) + records(log)
    assert [line["request_id"] for line in lines] == ["before", "after"]


def test_a_pipe_that_nobody_reads_fails_readiness_and_hangs_no_stream(
    repository, images, tmp_path, caplog
):
    os.mkfifo(pipe := tmp_path / "audit")
    with (
        os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader,
        embedded(repository=repository, audit_log=str(pipe), stall_timeout=2) as server,
        Client(server.address, retries=0) as client,
    ):
        answers = list(client.predict_many("shapes", images * 5))
        withheld = sum(isinstance(it, AuditError) for it in answers)
        assert 0 < withheld < len(answers)
        until(lambda: not server.metric("dropweights_ready"))
        assert "not ready: cannot write the audit log: nothing reads it" in caplog.text
        content = reader.read()
        until(lambda: server.metric("dropweights_ready"))
        client.predict("shapes", images[0], request_id="after")
        lines = [json.loads(line) for line in (content + reader.read()).splitlines()]
    assert len(lines) > len(answers) - withheld
    assert lines[-1]["request_id"] == "after"


def test_the_audit_on_stdout_and_spans_at_a_collector(cells_repository):
    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            exported.extend(request.resource_spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    exported, collector = [], grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    endpoint = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    variables = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "no_grpc_proxy": "127.0.0.1"}
    pixels = {"data": bytes(range(256)) * 4, "height": 32, "width": 32, "dtype": "uint8"}
    request = pb.PredictRequest(model="cells", pixels=pixels, request_id=TEXT)
    parent = [("traceparent", f"00-{'ab' * 16}-{'cd' * 8}-01")]
    with (
        serving("--repository", cells_repository, "--audit-log", "-", env=variables) as server,
        Client(server.address) as client,
    ):
        answer = client.link.stub.Predict(request, metadata=parent)
        assert json.loads(server.process.stdout.readline())["score"] == answer.segmentation.score
        server.process.stdout.close()
        with pytest.raises(grpc.RpcError, match="audit log"):
            client.link.stub.Predict(request)
    collector.stop(None)
    good, failed = [span for it in exported for scope in it.scope_spans for span in scope.spans]
    assert (good.trace_id.hex(), good.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    assert (good.status.code, failed.status.code) == (0, 2)
    assert "Jane" not in str(exported)
