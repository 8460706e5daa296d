"""An engine with its audit log, metrics and traces, as the server and the gateway both run it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from dropweights.engine.core import Engine
from dropweights.engine.observers import Observer
from dropweights.monitoring.audit import Audit
from dropweights.monitoring.prometheus import ServerMetrics
from dropweights.monitoring.settings import ObservedSettings
from dropweights.monitoring.tracing import start_tracing


@dataclass(frozen=True)
class ObservedEngine:
    engine: Engine
    traced: bool


@asynccontextmanager
async def observed_engine(
    settings: ObservedSettings, metrics: ServerMetrics
) -> AsyncIterator[ObservedEngine]:
    async with AsyncExitStack() as stopping:
        target = settings.audit_target
        if audit := Audit(target, settings.stall_timeout) if target else None:
            stopping.callback(audit.close)
        if tracing := start_tracing():
            stopping.push_async_callback(asyncio.to_thread, tracing.close)
        # The audit log comes first, so that an answer which it withholds is not counted.
        observers: list[Observer] = [it for it in (audit, metrics, tracing) if it]
        engine = await stopping.enter_async_context(Engine(settings, observers))
        metrics.show(engine)
        yield ObservedEngine(engine, bool(tracing))
