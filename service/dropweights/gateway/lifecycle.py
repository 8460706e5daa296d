"""Starting and stopping the gateway."""

import asyncio
import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from itertools import count
from threading import Thread
from time import monotonic

from prometheus_client import CollectorRegistry, ProcessCollector

from dropweights.credentials import read_token
from dropweights.engine.memory import return_freed_memory
from dropweights.errors import UnavailableError
from dropweights.gateway.answering import Answering
from dropweights.gateway.intake import Intake
from dropweights.gateway.listener import Listener
from dropweights.gateway.metrics import GatewayMetrics
from dropweights.gateway.models import Model, OwnModel, RemoteModel
from dropweights.gateway.pipeline import Pipeline
from dropweights.gateway.schedule import Schedule
from dropweights.gateway.settings import GatewaySettings
from dropweights.gateway.spool import Spool
from dropweights.monitoring.endpoint import address, serving_metrics

WORKERS = 2
BROKEN_SETTLE = 5
"""How many times longer a series waits if its association broke, since more may be coming."""

_LONGEST_PAUSE, _GRACE_SECONDS, _SERVER_SECONDS = 30, 10, 300
_LIBRARIES = ("pydicom", "pynetdicom", "highdicom", "dicomweb_client", "urllib3")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listening:
    address: str
    metrics_address: str | None


async def run(settings: GatewaySettings, on_listening: Callable[[Listening], None]) -> None:
    """Work until SIGINT or SIGTERM, in a process that is the gateway's alone."""
    warnings.simplefilter("ignore")  # These libraries quote headers in warnings and in their logs.
    for name in _LIBRARIES:
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())
    sys.setswitchinterval(0.0005)  # Or building a result would hold up every step of receiving.
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)

    async with AsyncExitStack() as stopping:
        spool = stopping.enter_context(Spool.owned(settings.spool))
        schedule = Schedule(_LONGEST_PAUSE)
        model, registry = await _open_model(settings, stopping)
        metrics = GatewayMetrics(registry)
        answering = Answering(settings, spool, model, metrics)
        # A server may come later, but any other fault stops the start.
        with suppress(UnavailableError, TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(answering.served), _GRACE_SECONDS)
        pipeline = Pipeline(settings, spool, schedule, answering, metrics)
        listener = _listen(settings, spool, schedule, metrics)
        stopping.callback(listener.server_close)
        metrics_address = None
        if settings.metrics_port is not None:
            scraped = serving_metrics(settings.host, settings.metrics_port, registry)
            metrics_address = await stopping.enter_async_context(scraped)

        workers = [Thread(target=pipeline.work, daemon=True) for _ in range(WORKERS)]
        for thread in (*workers, Thread(target=listener.serve_forever, args=[0.2], daemon=True)):
            thread.start()
        stopping.push_async_callback(asyncio.to_thread, _drain, listener, schedule, workers)
        listening = Listening(address(settings.host, listener.server_address[1]), metrics_address)
        on_listening(listening)
        _log.info("receiving", extra=vars(listening) | {"tls": bool(settings.tls_cert)})
        for chore in (_tidy(spool, pipeline), return_freed_memory()):
            stopping.callback(asyncio.create_task(chore).cancel)
        await stop.wait()
    _log.info("stopped")


async def _open_model(
    settings: GatewaySettings, stopping: AsyncExitStack
) -> tuple[Model, CollectorRegistry]:
    """The model, and the metrics that come with it."""
    if settings.server:
        from dropweights.client import Client

        client = Client(
            settings.server,
            ca=settings.ca,
            cert=settings.cert,
            key=settings.key,
            token=read_token(settings.token_file) if settings.token_file else None,
            timeout=_SERVER_SECONDS,
            retries=0,
        )
        ProcessCollector(registry=(registry := CollectorRegistry()))
        return RemoteModel(settings.model, stopping.enter_context(client)), registry

    from dropweights.monitoring.observed import observed_engine
    from dropweights.monitoring.prometheus import ServerMetrics

    metrics = ServerMetrics()
    observed = await stopping.enter_async_context(observed_engine(settings, metrics))
    return OwnModel(settings.model, observed.engine, asyncio.get_running_loop()), metrics.registry


def _listen(
    settings: GatewaySettings, spool: Spool, schedule: Schedule, metrics: GatewayMetrics
) -> Listener:
    def on_image(key: str) -> None:
        schedule.arrived(key, settings.settle)

    def on_broken(keys: Iterable[str]) -> None:
        for key in keys:
            schedule.arrived(key, BROKEN_SETTLE * settings.settle)

    intake = Intake(spool, settings.limits, settings.min_free_bytes, on_image)
    listener = Listener(settings, intake, metrics, on_broken)
    for key in spool.listed():  # One that may have killed the last process goes last.
        schedule.arrived(key, settings.settle + spool.interruptions(key) / 10)
    metrics.waiting.set_function(lambda: schedule.backlog()[0])
    metrics.overdue.set_function(lambda: schedule.backlog()[1])
    metrics.room.set_function(lambda: max(0, spool.free_bytes() - settings.min_free_bytes))
    return listener


async def _tidy(spool: Spool, pipeline: Pipeline) -> None:
    for second in count():
        with suppress(OSError):  # The workers report a spool that cannot be read.
            await asyncio.to_thread(pipeline.notice_retries)
            if second % 86400 == 60:
                await asyncio.to_thread(spool.forget_old_series)
        await asyncio.sleep(1)


def _drain(listener: Listener, schedule: Schedule, workers: list[Thread]) -> None:
    """Whatever is not finished in time stays in the spool for the next start."""
    schedule.close()
    listener.shutdown()
    deadline = monotonic() + _GRACE_SECONDS
    for worker in workers:
        worker.join(max(0, deadline - monotonic()))
