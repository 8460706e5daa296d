"""One version of one model that Triton runs."""

import logging
from threading import Event, Thread

from dropweights.engine.faults import for_caller
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DeadlineError, DropweightsError, OverloadedError
from dropweights.predictor import Predictor

POLL_SECONDS = 0.25
_TRITON_IMAGES_IN_FLIGHT = 32

_log = logging.getLogger(__name__)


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
