"""A real `dropweights gateway` process, and a PACS for it, on free loopback ports."""

import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from pynetdicom import AE, StoragePresentationContexts, evt

from tests.requirements import missing
from tests.serving import COMMAND, Server


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def dcmtk(name):
    """pynetdicom installs programs of the same names beside Python."""
    folders = [it for it in os.get_exec_path() if not Path(it, "qrscp").exists()]
    folders = [it for it in folders if it != sysconfig.get_path("scripts")]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(f"needs DCMTK's {name!r}")


@dataclass
class Gateway(Server):
    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    def store(self, datasets, **options):
        return store(self.port, datasets, **options)

    def count(self, name, **labels):
        return self.metric(f"dropweights_gateway_{name}", **labels)

    def rest(self):
        """Wait until no series has any work left."""
        until(lambda: not self.count("waiting_series"))


@contextmanager
def gateway(spool, *arguments, **popen):
    usual = ["--port", 0, "--metrics-port", 0, "--settle", 0.5, "--min-free-bytes", 0]
    command = [*COMMAND, "gateway", *map(str, ["--spool", spool, *usual, *arguments])]
    with (
        NamedTemporaryFile("a") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, **popen
        ) as process,
    ):
        try:
            found = re.search(r"on (\S+), with metrics on (\S+/metrics)", process.stdout.readline())
            assert found, "the gateway did not start"
            yield Gateway(process, *found.groups(), Path(log.name))
        except BaseException:
            sys.stderr.write(Path(log.name).read_text())
            raise
        finally:
            process.terminate()
            process.wait(timeout=60)


def store(port, datasets, calling="PACS", called="DROPWEIGHTS", tls=None):
    """The status of each image, or None where none came."""
    own = AE(calling)
    own.dimse_timeout = own.acse_timeout = 60
    for context in {(it.SOPClassUID, it.file_meta.TransferSyntaxUID) for it in datasets}:
        own.add_requested_context(*context)
    link = own.associate("127.0.0.1", port, ae_title=called, tls_args=tls and (tls, "127.0.0.1"))
    statuses = []
    for dataset in datasets:
        try:
            statuses.append(link.send_c_store(dataset).get("Status"))
        except RuntimeError:  # The association is gone.
            statuses.append(None)
        if statuses[-1] is None:
            link.abort()
    link.release()
    return statuses


class Pacs:
    """It keeps what it is sent, repeats too. `status` says how it answers each object."""

    def __init__(self, tls=None):
        self.port, self.received, self.status = free_port(), [], lambda dataset: 0
        self.address, self.tls, self._own = f"PACS@127.0.0.1:{self.port}", tls, None

    def start(self, contexts=StoragePresentationContexts):
        self._own = AE("PACS")
        self._own.supported_contexts = contexts
        handlers = [(evt.EVT_C_STORE, self._store)]
        self._own.start_server(("127.0.0.1", self.port), False, self.tls, handlers)
        return self

    def stop(self):
        if self._own:
            self._own.shutdown()
            self._own = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def objects(self, source, modality=None):
        """Those in the study of this image."""
        found = [it for it in self.received if it.StudyInstanceUID == source.StudyInstanceUID]
        return [it for it in found if modality in (None, it.Modality)]

    def _store(self, event):
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        if not (status := self.status(dataset)):
            self.received.append(dataset)
        return status
