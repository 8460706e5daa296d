"""An engine with its test for shift, audit log, metrics and traces, for server and gateway."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from time import monotonic

from dropweights.engine.core import Engine
from dropweights.engine.observers import Observer
from dropweights.monitoring.audit import Audit
from dropweights.monitoring.drift.metrics import DriftMetrics
from dropweights.monitoring.drift.observer import Drift
from dropweights.monitoring.identifiers import read_key
from dropweights.monitoring.prometheus import ServerMetrics
from dropweights.monitoring.settings import ObservedSettings
from dropweights.monitoring.tracing import start_tracing

POLL_SECONDS = 1.0
RETRY_SECONDS = 30.0
"""Before another try at a promoted version that failed, as it does until Triton has it."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ObservedEngine:
    engine: Engine
    metrics: ServerMetrics
    traced: bool

    @property
    def models(self) -> list[str]:
        """As `NAME vVERSION`."""
        return [f"{served.name} v{served.number}" for served in self.engine.models]

    async def reload(self, only: Collection[str] | None = None) -> bool:
        """Reload every model, or `only` these, and say whether that went well."""
        failures = await self.engine.reload(only)
        for failure in failures:
            _log.error("not reloaded: %s", failure)
        self.metrics.show(self.engine)
        _log.info("reload finished", extra={"models": self.models})
        (self.metrics.reload_failed if failures else self.metrics.reloaded).inc()
        return not failures


@asynccontextmanager
async def observed_engine(
    settings: ObservedSettings, metrics: ServerMetrics
) -> AsyncIterator[ObservedEngine]:
    async with AsyncExitStack() as stopping:
        key = read_key(settings.audit_key) if settings.audit_key else None
        target = settings.audit_target
        if audit := Audit(target, settings.stall_timeout, key) if target else None:
            stopping.callback(audit.close)
        if tracing := start_tracing():
            stopping.push_async_callback(asyncio.to_thread, tracing.close)
        drift = Drift(settings.on_drift, settings.state_folder, key)
        stopping.push_async_callback(asyncio.to_thread, drift.sync, ())
        # The audit log comes before the metrics, so that an answer it withholds is not counted.
        observers: list[Observer] = [it for it in (drift, audit, metrics, tracing) if it]
        engine = await stopping.enter_async_context(Engine(settings, observers))
        for served in (it for it in engine.models if it.rankings):
            drift.open(served)
        metrics.show(engine)
        metrics.registry.register(DriftMetrics(drift))
        observed = ObservedEngine(engine, metrics, bool(tracing))
        # Each has a thread of its own, so that a volume which hangs holds up nothing else.
        threads = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        for thread in threads:
            stopping.callback(thread.shutdown, wait=False)
        for chore in (_sync(drift, engine, threads[0]), _follow_promotions(observed, threads[1])):
            stopping.callback(asyncio.create_task(chore).cancel)
        yield observed


async def _sync(drift: Drift, engine: Engine, thread: ThreadPoolExecutor) -> None:
    while True:
        names = [served.name for served in engine.models]
        versions = {(name, number) for name in names for number in engine.models.versions(name)}
        await asyncio.wrap_future(thread.submit(drift.sync, versions))
        await asyncio.sleep(POLL_SECONDS)


async def _follow_promotions(observed: ObservedEngine, thread: ThreadPoolExecutor) -> None:
    failed: dict[str, tuple[object, float]] = {}
    while True:
        outdated = await asyncio.wrap_future(thread.submit(observed.engine.models.outdated))
        for name, wanted in outdated.items():
            tried, when = failed.get(name, (None, 0))
            due = tried != wanted or monotonic() > when + RETRY_SECONDS
            if due and not await observed.reload([name]):
                failed[name] = wanted, monotonic()
        await asyncio.sleep(POLL_SECONDS)
