"""Two real Tritons, of which one has the right fingerprint and computes wrongly."""

import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle

import pytest

from dropweights import Client
from dropweights.backends.triton import replica
from dropweights.errors import DropweightsError, ReleaseError
from tests.server.rig import embedded
from tests.triton.changes import backend_for, miscompute
from tests.triton.real import Triton, until

NAME = "triton.invalid"


@pytest.fixture(scope="module")
def faulty(repository, tmp_path_factory):
    copy = shutil.copytree(repository, tmp_path_factory.mktemp("faulty") / "repository")
    miscompute(copy / "shapes" / "1")
    return copy


@pytest.fixture(scope="module")
def good(repository):
    with Triton() as triton:
        yield triton.start(repository)


@pytest.fixture(scope="module")
def wrong(faulty):
    with Triton() as triton:
        yield triton.start(faulty)


@pytest.fixture
def listed(monkeypatch):
    """The Tritons behind `NAME`, as behind a headless Service."""
    tritons, real = [], socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host != NAME:
            return real(host, *arguments, **options)
        return [it for each in tritons for it in real("127.0.0.1", each.port, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return tritons


@pytest.fixture
def ask(listed, repository, predictor, images):
    """A front end on `NAME`, and a function that sends it forty images and checks each answer."""
    expected = [answer.probabilities for answer in predictor.predict_many(images)]

    @contextmanager
    def front_end():
        with (
            embedded(repository=repository, triton=f"{NAME}:8001", max_batch=2) as server,
            Client(server.address, retries=0) as client,
            ThreadPoolExecutor(8) as pool,
        ):

            def ask():
                answers = pool.map(lambda image: client.predict("shapes", image), images)
                for answer, right in zip(answers, expected, strict=True):
                    assert answer.probabilities == pytest.approx(right, abs=1e-4)
                return True

            yield ask

    return front_end


def test_the_good_replica_answers_and_the_wrong_one_is_named(good, wrong, listed, ask, caplog):
    listed += [wrong, good]
    with ask() as all_right:
        until(lambda: all_right() and f"{wrong.address}: the backend does not" in caplog.text)
        all_right()


def test_a_replica_that_joins_or_restarts_is_checked_first(
    good, triton, repository, faulty, listed, ask, caplog
):
    listed.append(good)
    with ask() as all_right:
        listed.append(triton.start(repository))
        until(lambda: all_right() and triton.counts("shapes")[0] > 40)
        triton.kill()
        all_right()
        triton.start(faulty)
        until(lambda: all_right() and f"{triton.address}: the backend does not" in caplog.text)
        all_right()


def test_runs_avoid_a_replica_that_is_stuck(good, triton, copy, predictor):
    pixels, folder = predictor.release.canary()[0], copy / "shapes" / "1"
    both = f"{triton.start(copy).address},{good.address}"
    with backend_for(predictor.release, both) as backend, ThreadPoolExecutor() as pool:
        until(lambda: backend.run(pixels) and triton.counts("shapes")[0] > 1)
        (folder / "hold").touch()
        while not (folder / "held").exists():
            stuck = pool.submit(backend.run, pixels)
            until(lambda call=stuck: call.done() or (folder / "held").exists())
        for _ in range(6):
            backend.run(pixels)
        assert not stuck.done()
        (folder / "hold").unlink()


@contextmanager
def balancer(*tritons):
    """One address that gives its connections to the Tritons in turn, and a way to cut them all."""
    turns, connections = cycle(tritons), []

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", next(turns).port)) as behind:
                connections.append(self.request)
                threading.Thread(target=pump, args=(behind, self.request), daemon=True).start()
                pump(self.request, behind)

    def cut():
        while connections:
            with suppress(OSError):
                connections.pop().shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", cut
        finally:
            server.shutdown()


def test_an_address_that_silently_leads_to_another_process_gives_no_wrong_answer(
    good, wrong, predictor, images
):
    pixels = predictor.prepare(images[0]).pixels[None]
    expected = predictor.run(pixels).logits

    def answered():
        with suppress(DropweightsError):
            assert backend.run(pixels).logits == pytest.approx(expected, abs=1e-4)
            return True

    with (
        balancer(good, wrong) as (address, cut),
        backend_for(predictor.release, address) as backend,
    ):
        for _ in range(3):
            cut()
            until(answered)


def test_a_replica_that_goes_wrong_while_connected_is_found(triton, copy, predictor, monkeypatch):
    triton.start(copy, "--model-control-mode=explicit", "--load-model=shapes")
    with backend_for(predictor.release, triton.address) as backend:
        miscompute(copy / "shapes" / "1")
        triton.client.load_model("shapes", client_timeout=60)
        monkeypatch.setattr(replica, "CANARY_SECONDS", 0)
        with pytest.raises(ReleaseError, match="does not reproduce"):
            backend.run(predictor.release.canary()[0])
