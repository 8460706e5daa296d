"""One version of one model that Triton runs."""

import logging
from threading import Event, Thread

from dropweights.engine.faults import for_caller
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DropweightsError
from dropweights.predictor import Predictor
from dropweights.release.backend_check import BackendCheck

POLL_SECONDS = 0.1
_TRITON_IMAGES_IN_FLIGHT = 32

_log = logging.getLogger(__name__)


class TritonVersion(ServedVersion):
    """A version that answers only while a replica of Triton has passed its checks."""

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
            BackendCheck(self.release),
            settings.triton_timeout,
            ca=settings.triton_ca,
            cert=settings.triton_cert,
            key=settings.triton_key,
        )
        self._closing, self._failing = Event(), False
        self._predictor: Predictor | None = None
        self._check()
        Thread(target=self._watch, daemon=True).start()
        self.loaded = True

    def close(self) -> None:
        if self.loaded:
            self._closing.set()
            self._backend.close()

    def _watch(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            self._check()

    def _check(self) -> None:
        """The backend logs each replica's faults. This logs whether any replica is left."""
        about = {"model": self.name, "version": self.number}
        try:
            self._backend.check_ready()
            self._state = self._predictor = self._predictor or Predictor(
                self.release, limits=self._settings.limits, backend=self._backend
            )
        except Exception as error:
            self._state = for_caller(error)
        failing = isinstance(self._state, DropweightsError)
        if failing != self._failing and not self._closing.is_set():
            _log.warning(
                f"cannot answer: {self._state}" if failing else "serving again", extra=about
            )
        self._failing = failing
