"""A server inside the test's process, steady load to put on one, and certificates."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, takewhile
from threading import Event

import trustme

from dropweights import Prediction
from dropweights.server.lifecycle import running
from dropweights.server.settings import Settings
from tests.serving import Server
from tests.triton.real import until


@contextmanager
def embedded(**settings):
    """Quick to start, and open to `monkeypatch`."""
    started, stop = Future(), Event()

    async def serve():
        async with running(Settings(**{"port": 0, "metrics_port": 0} | settings)) as listening:
            started.set_result(listening)
            await asyncio.to_thread(stop.wait)

    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(asyncio.run, serve())
        try:
            until(lambda: started.done() or (served.done() and served.result()))
            found = started.result()
            yield Server(
                None,
                found.address,
                f"http://{found.metrics_address}/metrics",
                None,
                found.http_address,
            )
        finally:
            stop.set()
        served.result()


@contextmanager
def under_load(client, images):
    """Three callers and a stream, none of which may see a failure or another image's answer.

    Yields a function that waits until each has had more answers, and returns their versions.
    """
    stop, seen = Event(), [[] for _ in range(4)]

    def paths():
        return takewhile(lambda _: not stop.is_set(), cycle(images))

    labels = {path: client.predict("shapes", path).label for path in images}

    def work(index):
        answers = (
            (client.predict("shapes", path) for path in paths())
            if index
            else client.predict_many("shapes", paths())
        )
        for answer, path in zip(answers, cycle(images)):
            assert isinstance(answer, Prediction), answer
            assert answer.label == labels[path]
            seen[index].append(answer.version)

    def progress():
        for worker, versions in zip(workers, seen, strict=True):
            goal = len(versions) + (70 if versions is seen[0] else 3)
            until(lambda w=worker, v=versions, g=goal: len(v) >= g or (w.done() and w.result()))
        return {versions[-1] for versions in seen}

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, index) for index in range(4)]
        try:
            progress()
            yield progress
        finally:
            stop.set()
        for worker in workers:
            worker.result()


class Authority:
    """Writes PEM files into a new folder."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._authority, self.ca = folder, trustme.CA(), folder / "ca.pem"
        self._authority.cert_pem.write_to_path(self.ca)

    def issue(self, name):
        issued = self._authority.issue_cert(name)
        files = {"cert": self._folder / f"{name}.pem", "key": self._folder / f"{name}.key"}
        issued.cert_chain_pems[0].write_to_path(files["cert"])
        issued.private_key_pem.write_to_path(files["key"])
        return files

    def server_settings(self, name="127.0.0.1"):
        files = self.issue(name)
        return {"tls_cert": files["cert"], "tls_key": files["key"], "tls_client_ca": self.ca}
