"""One version of one model, and whether it can answer."""

from functools import cached_property
from pathlib import Path

from dropweights.backends.embedded import gpu_index
from dropweights.cores import available_cores
from dropweights.engine.faults import for_caller
from dropweights.engine.settings import EngineSettings
from dropweights.errors import DropweightsError, UnavailableError
from dropweights.predictor import Predictor
from dropweights.release.repository import open_version
from dropweights.release.store import Release
from dropweights.uncertainty.shift import Rankings


class ServedVersion:
    """A version that runs in this process. Only `load` and `close` block."""

    def __init__(self, name: str, number: int, folder: Path, settings: EngineSettings) -> None:
        self.name = name
        self.number = number
        self.names = {"model": name, "version": number}
        self.loaded = False
        self.jobs = 0
        self.checksum = ""
        self.rankings: Rankings | None = None
        self._folder = folder
        self._settings = settings
        self._state: Predictor | DropweightsError = UnavailableError(f"{name} is still loading")
        self._lane: Predictor | None = None
        self._on_gpu = gpu_index(settings.device) is not None

    @cached_property
    def release(self) -> Release:
        """Opening it sets `checksum`, which is the release's hash, and `rankings`."""
        release = open_version(self._folder, self.number)
        self.checksum, self.rankings = release.hash, release.rankings()
        return release

    @property
    def quick(self) -> bool:
        """Whether its runs are so short that decoding small files can share their threads."""
        return self._lane is not None or self._on_gpu

    @property
    def concurrency(self) -> int:
        """How many batches should run at once.

        A heavy model's one run takes every core. A GPU runs one batch while another is decoded.
        """
        return available_cores() if self._lane else 2 if self._on_gpu else 1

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
        """Let go of the backend, whose memory and threads would otherwise wait for a collection."""
        self._lane, self._state = None, UnavailableError(f"{self.name} was unloaded; try again")
