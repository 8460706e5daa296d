"""One version of one model, in this process or on Triton, and whether it can answer."""

import logging
from functools import cached_property
from pathlib import Path
from threading import Event, Thread

from dropweights.cores import available_cores
from dropweights.errors import DeadlineError, DropweightsError, OverloadedError, UnavailableError
from dropweights.predictor import Predictor
from dropweights.release.repository import open_version
from dropweights.release.store import Release
from dropweights.server.grpc.status import for_caller
from dropweights.server.settings import Settings

POLL_SECONDS = 0.25
_TRITON_IMAGES_IN_FLIGHT = 32

_log = logging.getLogger(__name__)


class ServedVersion:
    """A version that runs in this process. Only `load` and `close` block."""

    def __init__(self, name: str, number: int, folder: Path, settings: Settings) -> None:
        self.name = name
        self.number = number
        self.loaded = False
        self.jobs = 0
        self.checksum = ""
        self._folder = folder
        self._settings = settings
        self._state: Predictor | DropweightsError = UnavailableError(f"{name} is still loading")
        self._lane: Predictor | None = None

    @cached_property
    def release(self) -> Release:
        """Opening it sets `checksum`, the SHA-256 of the list that covers its every file."""
        release = open_version(self._folder, self.number)
        self.checksum = release.hash
        return release

    @property
    def light(self) -> bool:
        return self._lane is not None

    @property
    def concurrency(self) -> int:
        """How many batches should run at once. A heavier model's one run takes every core."""
        return available_cores() if self.light else 1

    @property
    def ready(self) -> bool:
        return isinstance(self._state, Predictor)

    def predictor(self, crowded: bool = False) -> Predictor:
        """Raise the reason if there is none just now. `crowded` says that other work waits."""
        state = self._state
        if isinstance(state, DropweightsError):
            raise for_caller(state)
        return self._lane if crowded and self._lane else state

    def load(self) -> None:
        """For one thread at a time, until `loaded`."""
        settings = self._settings
        predictor = Predictor(self.release, limits=settings.limits, device=settings.device)
        self._lane, self._state = predictor.lane, predictor
        self.loaded = True

    def report(self, error: DropweightsError) -> None:
        """Learn that a batch failed."""

    def close(self) -> None:
        """Let go of the backend."""


class TritonVersion(ServedVersion):
    """A version that answers only while Triton serves it, and has since reproduced its canary."""

    @property
    def concurrency(self) -> int:
        """Enough for Triton to batch, and for one batch to travel while another runs."""
        return max(2, _TRITON_IMAGES_IN_FLIGHT // self._settings.max_batch)

    def load(self) -> None:
        """A damaged release is an error. An absent Triton is only a state."""
        from dropweights.backends.triton import TritonBackend

        settings, version = self._settings, self.release.manifest.version
        self._backend = TritonBackend(
            settings.triton,
            self.name,
            version,
            settings.triton_timeout,
            ca=settings.triton_ca,
            cert=settings.triton_cert,
            key=settings.triton_key,
        )
        self._closing, self._logged = Event(), ""
        self._check()
        Thread(target=self._watch, daemon=True).start()
        self.loaded = True

    def report(self, error: DropweightsError) -> None:
        if not isinstance(error, OverloadedError | DeadlineError):
            self._state = error

    def close(self) -> None:
        if self.loaded:
            self._closing.set()
            self._backend.close()

    def _watch(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            self._log_state()  # A batch may have failed since the last check.
            self._check()

    def _check(self) -> None:
        try:
            self._backend.check_ready()
            if not self.ready:
                limits = self._settings.limits
                self._state = Predictor(self.release, limits=limits, backend=self._backend)
        except Exception as error:
            if self._closing.is_set():
                return
            self._state = for_caller(error)
        self._log_state()

    def _log_state(self) -> None:
        state = self._state
        problem = str(state) if isinstance(state, DropweightsError) else ""
        if problem != self._logged:
            self._logged = problem
            about = {"model": self.name, "version": self.number}
            _log.warning(problem or "serving again", extra=about)
