"""Each fault gives a clear status and no wrong answer, and the same front end then serves again."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from dropweights import Client
from dropweights.errors import (
    DeadlineError,
    DropweightsError,
    ImageError,
    OverloadedError,
    ReleaseError,
    UnavailableError,
)
from tests.serving import cli, serving
from tests.triton.changes import backend_for, editing_config, miscompute, write_redrawn
from tests.triton.real import until

READINESS = ("", "dropweights.v1.InferenceService")


class FrontEnd:
    def __init__(self, server, client, channel, image, expected):
        self.server, self.client, self._health = server, client, HealthStub(channel)
        self.image, self.expected = image, expected

    def ask(self, version=None):
        """The error's class, or None for an answer, which must be the right one."""
        try:
            answer = self.client.predict("shapes", self.image, version=version)
        except DropweightsError as error:
            assert "no answer from" not in str(error)  # noqa: PT017
            return type(error)
        assert answer.probabilities == pytest.approx(self.expected.probabilities, abs=1e-4)
        return None

    def up(self, service):
        found = self._health.Check(HealthCheckRequest(service=service), timeout=30)
        return found.status == HealthCheckResponse.SERVING

    def goes_down(self):
        until(lambda: not any(map(self.up, READINESS)))
        assert self.up("liveness")

    def resumes(self):
        until(lambda: all(map(self.up, READINESS)))
        assert self.ask() is None


@pytest.fixture
def front_end(triton, copy, predictor, images):
    """Starts a front end on `copy`, pointed at `triton`."""
    with ExitStack() as stack:

        def start(*flags):
            flags = ("--repository", copy, "--triton", triton.address, *flags)
            server = stack.enter_context(serving(*flags))
            client = stack.enter_context(Client(server.address, retries=0))
            channel = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
            stack.enter_context(channel)
            return FrontEnd(server, client, channel, images[0], predictor.predict(images[0]))

        yield start


def test_absent_at_start_then_restarted(triton, copy, front_end):
    front = front_end()
    assert not any(map(front.up, READINESS))
    assert front.ask() is UnavailableError
    assert [model.name for model in front.client.models()] == ["shapes"]
    triton.start(copy)
    front.resumes()

    triton.process.terminate()
    while triton.process.poll() is None:
        assert front.ask() in (None, UnavailableError)
    front.goes_down()
    with editing_config(copy / "shapes") as config:
        config.max_batch_size = 2
        config.ClearField("model_warmup")
    triton.start(copy)
    front.resumes()
    labels = {answer.label for answer in front.client.predict_many("shapes", [front.image] * 64)}
    assert labels == {front.expected.label}


def test_killed_during_a_request(triton, copy, front_end):
    triton.start(copy)
    front, folder = front_end(), copy / "shapes" / "1"
    (folder / "hold").touch()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(front.ask)
        until((folder / "held").exists)
        triton.kill()
        assert call.result() is UnavailableError
    front.goes_down()
    (folder / "hold").unlink()
    triton.start(copy)
    front.resumes()


def test_paused(triton, copy, front_end, images):
    triton.start(copy)
    front = front_end("--triton-timeout", 600)
    triton.signal(signal.SIGSTOP)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(front.ask) for _ in range(8)]
        hurried = Client(front.server.address, timeout=0.5)
        with hurried, pytest.raises((DeadlineError, UnavailableError)):
            hurried.predict("shapes", images[0])
        assert {call.result() for call in calls} == {UnavailableError}
    front.goes_down()
    assert front.ask() is UnavailableError
    assert front.client.models()
    triton.signal(signal.SIGCONT)
    front.resumes()


def test_a_stuck_run_times_out_and_holds_up_no_decoding(triton, copy, front_end, predictor):
    triton.start(copy)
    front, folder = front_end(), copy / "shapes" / "1"
    with backend_for(predictor.release, triton.address) as backend, ThreadPoolExecutor(40) as pool:
        (folder / "hold").touch()
        calls = [pool.submit(front.ask) for _ in range(40)]
        decoded = "dropweights_stage_duration_seconds_count"
        until(lambda: front.server.metric(decoded, stage="decode") == 40)
        with pytest.raises(ImageError):
            front.client.predict("shapes", b"no image")
        # The caller's deadline, the backend's own limit, and a deadline that has already passed.
        for limit, timeout in ((600, 0.2), (0.2, None), (0.2, 600), (600, -1)):
            backend._model = replace(backend._model, timeout=limit)
            with pytest.raises(DeadlineError):
                backend.run(predictor.release.canary()[0], timeout)
        (folder / "hold").unlink()
        # The answers that came too late are given to no later run.
        pixels = predictor.prepare(front.image).pixels[None]
        assert backend.run(pixels).logits == pytest.approx(predictor.run(pixels).logits, abs=1e-4)
    assert {call.result() for call in calls} == {None}


def test_full_in_repeated_bursts(triton, copy, front_end):
    with editing_config(copy / "shapes") as config:
        config.dynamic_batching.default_queue_policy.max_queue_size = 2
    triton.start(copy)
    front, folder = front_end("--max-batch", 1), copy / "shapes" / "1"
    for _ in range(3):
        (folder / "hold").touch()
        with ThreadPoolExecutor(24) as pool:
            calls = [pool.submit(front.ask)]
            until((folder / "held").exists)
            calls += [pool.submit(front.ask) for _ in range(23)]
            until(lambda calls=calls: any(call.done() for call in calls))
            assert all(map(front.up, READINESS))
            (folder / "hold").unlink()
        assert {call.result() for call in calls} == {None, OverloadedError}
        assert front.ask() is None
        (folder / "held").unlink()


def test_other_weights_under_the_same_name(triton, copy, front_end, predictor, tmp_path):
    served = tmp_path / "served"
    other = write_redrawn(predictor.release, served, predictor.manifest.passes)
    triton.start(served, "--model-control-mode=explicit", "--load-model=shapes")
    front = front_end()

    def swap(source):
        shutil.copy(source, other.folder / "bound.onnx")
        triton.client.load_model("shapes", client_timeout=60)

    assert front.ask() is ReleaseError
    front.goes_down()
    wrong = shutil.copy(other.folder / "bound.onnx", tmp_path)
    swap(copy / "shapes" / "1" / "bound.onnx")
    front.resumes()

    # A reload shows no outage, so only the fingerprint on the response can tell.
    swap(wrong)
    assert front.ask() is ReleaseError
    front.goes_down()

    triton.client.unload_model("shapes", client_timeout=60)
    until(lambda: front.ask() is UnavailableError)


def test_the_canary_is_checked_again_after_an_outage(triton, copy, front_end, tmp_path):
    served = shutil.copytree(copy, tmp_path / "served")
    triton.start(served)
    front = front_end()
    assert front.ask() is None
    triton.kill()
    front.goes_down()

    miscompute(served / "shapes" / "1")
    triton.start(served)
    while (error := front.ask()) is UnavailableError:
        pass
    assert error is ReleaseError
    front.goes_down()


def test_a_version_that_triton_lacks_fails_alone(triton, copy, front_end, predictor, repository):
    write_redrawn(predictor.release, copy, passes=7)
    triton.start(repository)
    front = front_end()
    with pytest.raises(UnavailableError, match="not serving shapes version 2"):
        front.client.predict("shapes", b"")
    assert front.ask(version=1) is None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--triton", "http://127.0.0.1:1"], "HOST:PORT"),
        (["--triton", "127.0.0.1:1", "--device", "cuda"], "--device does not apply"),
    ],
)
def test_bad_settings_are_refused(repository, flags, words):
    result = cli("serve", "--repository", repository, "--port", 0, "--metrics-port", 0, *flags)
    assert result.returncode == 1
    assert words in result.stderr
