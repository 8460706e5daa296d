import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from pydantic import ValidationError

from dropweights import Client, Prediction
from dropweights.engine import registry
from dropweights.engine.registry import Models
from dropweights.errors import UnavailableError, UnknownModelError
from dropweights.release.repository import find_release
from dropweights.server.settings import Settings
from dropweights.v1 import inference_pb2 as pb
from tests.release.test_releases import write_again
from tests.server.rig import embedded, under_load
from tests.serving import serving
from tests.triton.real import until


@pytest.fixture
def copy(repository, tmp_path):
    return shutil.copytree(repository, tmp_path / "repository")


def add_version(copy):
    write_again(find_release("shapes", 1, copy), copy)


def reload(server, outcome):
    before = server.metric("dropweights_reloads_total", outcome=outcome)
    server.process.send_signal(signal.SIGHUP)
    until(lambda: server.metric("dropweights_reloads_total", outcome=outcome) == before + 1)


def test_versions_are_swapped_under_load_and_only_when_asked(copy, images):
    with (
        serving("--repository", copy) as server,
        Client(server.address, retries=0) as client,
        under_load(client, images) as progress,
    ):
        add_version(copy)
        assert progress() == {1}
        with pytest.raises(UnknownModelError):
            client.predict("shapes", images[0], version=2)
        reload(server, "ok")
        assert progress() == {2}
        threads = psutil.Process(server.process.pid).num_threads()

        add_version(copy)
        (copy / "shapes" / "3" / "bound.onnx").write_bytes(b"")
        reload(server, "failed")
        assert server.logged("bound.onnx fails its checksum")
        copy.rename(away := copy.with_name("away"))
        reload(server, "failed")
        assert progress() == {2}
        away.rename(copy)
        assert client.predict("shapes", images[0], version=1).version == 1
        info = "dropweights_model_info"
        assert server.metric(info) == server.metric(info, model="shapes", version="2") == 1

        for version in "32":
            shutil.rmtree(copy / "shapes" / version)
        reload(server, "ok")
        assert progress() == {1}
        until(lambda: psutil.Process(server.process.pid).num_threads() <= threads + 2)


def test_a_reload_during_a_copy_drops_nothing(copy, cells_repository, monkeypatch):
    shutil.copytree(cells_repository / "cells", copy / "cells")
    add_version(copy)
    models = Models(Settings(repository=copy))

    def reloaded(meanwhile=lambda: None):
        monkeypatch.setattr(registry, "sleep", lambda _: meanwhile())
        found, failures = models.rescan()
        models.adopt(found)
        return {served.name: served.number for served in models}, " ".join(map(str, failures))

    live = {"cells": 1, "shapes": 2}
    shutil.rmtree(copy / "cells" / "1")
    for stage in (lambda: None, (copy / "cells" / "1").mkdir):
        stage()
        serving_now, failure = reloaded()
        assert (serving_now, "cells holds no release" in failure) == (live, True)

    shutil.rmtree(copy / "cells")
    shutil.rmtree(copy / "shapes" / "2")
    serving_now, failure = reloaded(meanwhile=(copy / "another").mkdir)
    assert (serving_now, "is changing" in failure) == (live, True)
    assert reloaded() == ({"shapes": 1}, "")


def test_a_pin_chooses_the_default_and_outlasts_a_reload(copy, monkeypatch):
    add_version(copy)
    monkeypatch.setenv("DROPWEIGHTS_PIN", " shapes = 1,")
    models = Models(Settings(repository=copy))
    add_version(copy)
    models.adopt(models.rescan()[0])
    assert (models.find("shapes").number, models.versions("shapes")) == (1, [1, 2, 3])
    for pins, words in ((["shapes=9"], "no version 9"), (["shapes=1", "shape=1"], "'shape'")):
        with pytest.raises(UnknownModelError, match=words):
            Models(Settings(repository=copy, pin=pins))
    for pins in (["shapes"], ["shapes=0"], ["shapes=new"], ["shapes=1", "shapes=2"]):
        with pytest.raises(ValidationError):
            Settings(pin=pins)


def test_sigterm_fails_readiness_and_then_loses_nothing_admitted(repository, images, tmp_path):
    flags = ("--probe-port", 0, "--drain-delay", 2, "--grace", 600, "--pin", "shapes=1")
    with (
        serving("--repository", repository, "--audit-log", tmp_path / "audit", *flags) as server,
        Client(until(lambda: server.logged("serving"))[0]["probe_address"]) as probes,
        Client(server.address, retries=0) as client,
        ThreadPoolExecutor() as pool,
    ):

        def up(service):
            reply = HealthStub(probes.link.channel).Check(HealthCheckRequest(service=service))
            return reply.status == HealthCheckResponse.SERVING

        def count(answers):
            received = 0
            with pytest.raises(UnavailableError):  # noqa: PT012
                for answer in answers:
                    assert isinstance(answer, Prediction)
                    received += 1
            return received

        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            probes.link.stub.ListModels(pb.ListModelsRequest())
        watcher = HealthStub(client.link.channel).Watch(HealthCheckRequest())
        assert next(watcher).status == HealthCheckResponse.SERVING
        sources = [client.predict_many("shapes", repeat(images[0]))]
        sources += [map(client.predict, repeat("shapes"), repeat(images[0])) for _ in range(3)]
        callers = [pool.submit(count, answers) for answers in sources]
        until(lambda: server.metric("dropweights_decisions_total") > 100)
        assert up("")
        server.process.terminate()
        until(lambda: not up(""))
        assert up("liveness")
        assert not any(caller.done() for caller in callers)
        assert server.process.wait(timeout=60) == 0
        decisions = len((tmp_path / "audit").read_text().splitlines())
        assert sum(caller.result() for caller in callers) == decisions
        assert {record["level"] for record in server.logged()} == {"INFO"}


def test_a_stream_goes_on_with_the_next_server(repository, predictor, images):
    with serving("--repository", repository) as first, Client(first.address, retries=12) as client:
        answers = client.predict_many("shapes", images * 10)
        found = [next(answers) for _ in range(50)]
        first.process.terminate()
        assert first.process.wait(timeout=60) == 0
        with ThreadPoolExecutor() as pool:
            rest = pool.submit(list, answers)
            with embedded(repository=repository, port=first.address.rpartition(":")[2]):
                found += rest.result()
    for answer, expected in zip(found, list(predictor.predict_many(images)) * 10, strict=True):
        assert answer.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
