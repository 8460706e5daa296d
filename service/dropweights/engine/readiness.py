"""Whether an engine can answer, and if not, why."""

import logging
from collections.abc import Callable, Mapping, Sequence

from dropweights.engine.batching import Batcher
from dropweights.engine.observers import Observer
from dropweights.engine.registry import Models
from dropweights.engine.versions import ServedVersion
from dropweights.engine.workers import Workers

_STALL_SECONDS = 8

_log = logging.getLogger(__name__)


class Readiness:
    """`problems` is empty while every default version can answer.

    A replica that is not ready gets no calls, so it must find out by itself that a fault has gone.
    """

    def __init__(self, models: Models, observers: Sequence[Observer], stall_timeout: float) -> None:
        self.problems: list[str] = []
        self._models, self._observers = models, observers
        self._stall_seconds = min(stall_timeout, _STALL_SECONDS)
        self._rechecks: Batcher[Callable[[], None]] = Batcher(lambda it: it[0](), size=1, threads=1)

    def inspect(self, workers: Mapping[ServedVersion, Workers]) -> None:
        problems = []
        for observer in self._observers:
            if problem := observer.problem():
                problems.append(problem)
                self._recheck(observer.recheck)
        for served in self._models:
            if not served.ready:
                problems.append(f"the backend of {served.name} is not serving it")
            elif own := workers.get(served):
                if own.suspect:
                    self._recheck(own.recheck)
                if own.clock.stalled(self._stall_seconds):
                    problems.append(f"a batch of {served.name} has stalled")
                elif own.fault:
                    problems.append(f"{served.name} fails its canary: {own.fault}")
        if problems and problems != self.problems:
            _log.error("not ready: %s", "; ".join(problems))
        elif self.problems and not problems:
            _log.info("ready again")
        self.problems = problems

    def close(self) -> None:
        self._rechecks.close()

    def _recheck(self, check: Callable[[], None]) -> None:
        if check not in self._rechecks:
            self._rechecks.put(check)
