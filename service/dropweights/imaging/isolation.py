"""Worker processes for codecs that can crash, hang or exhaust memory.

`multiprocessing` pools either fork, which is unsafe beside gRPC's threads, or import the caller's
script again; loky cannot stop one task without failing the rest. So each worker is a plain child
process that serves one call at a time over its standard streams, and leaves when they close.
"""

import atexit
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, TypeVar, cast

from dropweights.errors import ImageError, UnavailableError
from dropweights.imaging import worker

T = TypeVar("T")

MAX_WORKERS = 4
BASE_SECONDS = 20.0
SECONDS_PER_PIXEL = 1e-6
BASE_BYTES = 2**30
BYTES_PER_PIXEL = 48

_log = logging.getLogger(__name__)
_CRASHES = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP")


class _WorkerLostError(Exception):
    """A worker gave no reply. The argument is the error to raise if another does no better."""


class _Worker:
    def __init__(self, preload: str) -> None:
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-c",
                f"from {worker.__name__} import serve; serve({preload!r})",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, which may want to finish its work.
        )

    def call(self, job: object, seconds: float, memory: int) -> Any:
        """The job's result or its error. `seconds` is processor time; the clock gets twice that."""
        assert self.process.stdin
        assert self.process.stdout
        timer = threading.Timer(2 * seconds, self.process.kill)
        timer.daemon = True
        timer.start()
        deadline, begun = monotonic() + 2 * seconds, False
        try:
            pickle.dump((pickle.dumps(job), seconds, memory), self.process.stdin)
            self.process.stdin.flush()
            begun = pickle.load(self.process.stdout)
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # Its pipes close before its exit status is known.
            self.stop()
        except BaseException:
            self.stop()
            raise
        finally:
            timer.cancel()
        status = self.process.returncode
        ending = signal.Signals(-status).name if -32 < status < 0 else f"exit status {status}"
        if ending == "SIGPROF":
            return ImageError(
                f"the decoder did not finish in {seconds:.0f} s of processor time; "
                "the file is probably damaged, so export it again"
            )
        if monotonic() >= deadline:
            return UnavailableError(
                f"the decoder process stalled for {2 * seconds:.0f} s; check the machine's load"
            )
        if begun and (status >= 0 or ending in _CRASHES):
            crash = f"the decoder crashed on this file ({ending}); it is probably damaged"
            raise _WorkerLostError(ImageError(f"{crash}, so export it again"))
        how = "was stopped from outside" if begun else "ended before it began its work"
        raise _WorkerLostError(
            UnavailableError(f"the decoder process {how} ({ending}); check the free memory")
        )

    def stop(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


class _Pool:
    def __init__(self) -> None:
        self.idle: list[_Worker] = []
        self._busy = 0
        self._changed = threading.Condition()

    def start_first(self, preload: str) -> None:
        with self._changed, suppress(OSError):
            if not self.idle and not self._busy:
                self.idle.append(_Worker(preload))

    @contextmanager
    def lend(self) -> Iterator[_Worker]:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy or self._busy < _pool_size())
            lent = self._take()
            self._busy += 1
        try:
            yield lent
        finally:
            with self._changed:
                self.idle.append(lent)
                self._busy -= 1
                self._changed.notify_all()

    def _take(self) -> _Worker:
        while self.idle:
            if (idle := self.idle.pop()).process.poll() is None:
                return idle
            idle.stop()
        try:
            return _Worker(worker.__name__)
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
        raise _WorkerLostError(
            UnavailableError(
                f"no decoder process could be started ({cause}); "
                "check the free memory and the limits on processes and open files"
            )
        )


def _pool_size() -> int:
    from dropweights.cores import available_cores  # Workers import this module, and need no count.

    return min(available_cores(), MAX_WORKERS)


_pool = _Pool()


def isolated(function: Callable[..., T], *args: object, pixels: int) -> T:
    """Call a module-level function in a worker, with the time and memory that `pixels` need.

    If the worker is lost, a second one is tried: the cause may lie outside, or in an earlier file.
    """
    if worker.serving:
        return function(*args)
    allowance = BASE_SECONDS + SECONDS_PER_PIXEL * pixels, BASE_BYTES + BYTES_PER_PIXEL * pixels
    for last in (False, True):
        try:
            with _pool.lend() as lent:
                result = lent.call((function, args), *allowance)
            break
        except _WorkerLostError as lost:
            (result,) = lost.args
            if not last:
                _log.warning("A decoder process was lost, so another is tried: %s", result)
    if isinstance(result, Exception):
        raise result
    return cast(T, result)


def start_first_worker(preload: str) -> None:
    """Unless there is a worker, start one that imports this module, and do not wait for it."""
    _pool.start_first(preload)


@atexit.register
def stop_workers() -> None:
    """Stop the idle workers. Later calls start new ones."""
    with suppress(IndexError):
        while True:
            _pool.idle.pop().stop()


def _forget_workers() -> None:
    global _pool
    _pool = _Pool()


if sys.platform != "win32":  # A forked child, such as a data loader, must not share the pipes.
    os.register_at_fork(after_in_child=_forget_workers)
