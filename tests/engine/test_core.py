"""The engine on its own, with no transport."""

import asyncio
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from dropweights.engine import decoders
from dropweights.engine.core import Engine
from dropweights.engine.jobs import Call, Request
from dropweights.engine.observers import Observer
from dropweights.engine.settings import EngineSettings
from dropweights.errors import DropweightsError, ImageError, UnavailableError


class Referring(Observer):
    def review(self, job, prediction):
        return replace(prediction, decision="refer", reasons=["uncertain"])


class Recording(Observer):
    def __init__(self):
        self.decisions, self.statuses = [], []

    def record(self, answered):
        self.decisions += [prediction.decision for _, prediction in answered]

    def finished(self, call, model, status, seconds):
        self.statuses.append(status)


def submit(repository, requests, *observers):
    async def main():
        async with Engine(EngineSettings(repository=repository), observers) as engine:
            calls = [engine.submit(request, Call("test")) for request in requests]
            found = await asyncio.gather(*calls, return_exceptions=True)
            assert (engine.admission.requests, engine.admission.bytes) == (0, 0)
            return found

    return asyncio.run(main())


def test_it_answers_as_the_predictor_does(repository, predictor, images):
    good = Request("shapes", images[0].read_bytes(), samples=True, request_id="7")
    answer, failure = submit(repository, [good, Request("shapes", b"a letter")])
    assert answer == replace(predictor.predict(images[0], samples=True), request_id="7")
    assert isinstance(failure, ImageError)


def test_what_one_observer_changes_is_what_all_record(repository, predictor, images):
    assert "accept" in {it.decision for it in predictor.predict_many(images)}
    requests, recording = [Request("shapes", path.read_bytes()) for path in images], Recording()
    answers = submit(repository, requests, recording, Referring())
    assert [it.decision for it in answers] == recording.decisions == ["refer"] * len(images)


def test_answers_are_encoded_off_the_event_loop(repository, images):
    call = Call("test", encode=lambda *_: threading.current_thread().name.encode())

    async def main():
        async with Engine(EngineSettings(repository=repository)) as engine:
            return await engine.enqueue(Request("shapes", images[0].read_bytes()), call, 0).future

    assert asyncio.run(main()).startswith(b"Thread-")


@pytest.mark.parametrize(
    ("fault", "status", "logged"),
    [
        (UnavailableError("the decoder process was killed"), "UNAVAILABLE", "process was killed"),
        (DropweightsError("GDCM cannot be imported"), "INTERNAL", "GDCM cannot be imported"),
        (KeyError("Jane Doe"), "INTERNAL", "unexpected KeyError"),
    ],
)
def test_our_own_faults_in_decoding_are_logged_and_counted_as_ours(
    repository, monkeypatch, caplog, fault, status, logged
):
    def prepare(*_):
        raise fault

    monkeypatch.setattr(decoders, "prepare", prepare)
    (failure,) = submit(repository, [Request("shapes", b"a file")], recording := Recording())
    assert [failure.status] == recording.statuses == [status]
    assert logged in caplog.text
    assert "Jane" not in caplog.text + str(failure)


def test_it_imports_no_transport():
    program = (
        "import sys, dropweights.monitoring.audit, dropweights.monitoring.prometheus\n"
        "assert not {'grpc', 'dropweights.v1'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
