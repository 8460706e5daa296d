"""The loop of a worker process, which `isolation` starts and talks to."""

import faulthandler
import os
import pickle
import signal
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from typing import IO

from PIL import Image

from dropweights.imaging.checks import LOST_JPEG_DATA, damaged
from dropweights.imaging.faults import explain
from dropweights.imaging.quiet import quiet

serving = False
"""Whether this process is a worker."""


def serve(preload: str) -> None:
    """Answer each job on standard input twice: that it has begun, and with its result."""
    global serving
    serving = True
    Image.MAX_IMAGE_PIXELS = None  # The caller's limit applies instead.
    with os.fdopen(os.dup(1), "wb") as replies, _scratch_file() as said:
        os.dup2(said.fileno(), 1)
        os.dup2(said.fileno(), 2)
        sys.modules["dl"] = None  # type: ignore[assignment]  # See `load_pydicom`.
        with suppress(Exception):  # The job that needs the module will report the cause.
            import_module(preload)
        while True:
            try:
                job, seconds, memory = pickle.load(sys.stdin.buffer)
            except EOFError:
                return
            _cap_memory(memory)
            _cap_time(seconds)
            try:
                pickle.dump(True, replies)
                replies.flush()
                function, args = pickle.loads(job)
                with quiet():
                    result = function(*args)
            except Exception as error:
                result = explain(error, "image data")
            _cap_time(0)
            said.seek(0)
            if LOST_JPEG_DATA.search(said.read(2**16).decode("latin-1")):  # GDCM only prints it.
                result = damaged("JPEG data")
            said.seek(0)
            said.truncate()
            pickle.dump(result, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
            job = args = result = None


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # A container may have no writable folder.
        return os.fdopen(os.memfd_create("codec-output"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def _cap_time(seconds: float) -> None:
    """Neither limit needs the GIL, so a hung worker ends even without its parent. 0 lifts them."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    if seconds:
        faulthandler.dump_traceback_later(2 * seconds + 1, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _cap_memory(size: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold the image.
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        soft = size if hard == resource.RLIM_INFINITY else min(size, hard)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
