"""Starting, reloading and stopping the server."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import grpc

from dropweights.engine.memory import return_freed_memory
from dropweights.monitoring.endpoint import serving_metrics
from dropweights.monitoring.observed import ObservedEngine, observed_engine
from dropweights.monitoring.prometheus import ServerMetrics
from dropweights.server.authentication import Certificates, Tokens
from dropweights.server.grpc.health import Health
from dropweights.server.grpc.ports import api_server, listen_on
from dropweights.server.grpc.servicer import InferenceServicer
from dropweights.server.settings import Settings
from dropweights.server.uploads import Uploads

if TYPE_CHECKING:
    from dropweights.server.http.service import HttpService

_FLUSH_SECONDS = 2.0
"""For the last answers to reach their callers, before watchers of health are cut off."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listening:
    """A running server's `HOST:PORT` addresses, and its models as `NAME vVERSION`."""

    address: str
    metrics_address: str
    probe_address: str | None
    http_address: str | None
    models: list[str]


@asynccontextmanager
async def running(
    settings: Settings, reload: asyncio.Event | None = None
) -> AsyncIterator[Listening]:
    """Serve while the context is open, reloading when `reload` is set; on leaving, drain."""
    metrics, host = ServerMetrics(), settings.host
    certificates = Certificates(settings) if settings.tls_cert else None
    tokens = Tokens(settings.token_file, metrics) if settings.token_file else None
    async with AsyncExitStack() as stopping:
        observed = await stopping.enter_async_context(observed_engine(settings, metrics))
        engine = observed.engine
        scraped = serving_metrics(host, settings.metrics_port, metrics.registry)
        metrics_address = await stopping.enter_async_context(scraped)

        uploads, health = Uploads(settings, engine.admission), Health(engine.readiness, metrics)
        servicer = InferenceServicer(engine, uploads, settings, tokens, traced=observed.traced)
        metrics.uploads.set_function(lambda: uploads.count)
        metrics.open_streams.set_function(lambda: len(servicer.streams))
        await health.start()
        server = api_server(settings, servicer, health, tokens)
        credentials = certificates.credentials() if certificates else None
        api_address = listen_on(server, host, settings.port, "--port", credentials)
        probe_address = None
        if settings.probe_port is not None:
            probes = health.probe_server()
            probe_address = listen_on(probes, host, settings.probe_port, "--probe-port")
            await probes.start()
            stopping.push_async_callback(probes.stop, None)

        http = http_address = None
        if settings.http_port is not None:
            from dropweights.server.http.service import HttpService

            http = HttpService(engine, uploads, settings, tokens, traced=observed.traced)
            stopping.push_async_callback(http.stop)
            http_address = await http.start(settings.http_port, certificates)

        chores = [health.follow(), uploads.watch(), servicer.watch()]
        chores += [part.watch.run() for part in (certificates, tokens) if part]
        chores += [_reload_on(reload, observed)] if reload else []
        for chore in chores:
            stopping.callback(asyncio.create_task(chore).cancel)
        await server.start()
        stopping.push_async_callback(_drain, settings, server, servicer, health, http)
        yield Listening(api_address, metrics_address, probe_address, http_address, observed.models)


async def _reload_on(asked: asyncio.Event, observed: ObservedEngine) -> None:
    while await asked.wait():
        asked.clear()
        await observed.reload()


async def _drain(
    settings: Settings,
    server: grpc.aio.Server,
    servicer: InferenceServicer,
    health: Health,
    http: "HttpService | None",
) -> None:
    _log.info("draining")
    await health.drain()
    if http:
        http.draining = True
    await asyncio.sleep(settings.drain_delay)
    stopped = asyncio.gather(server.stop(settings.grace), *([http.stop()] if http else []))
    answered = asyncio.create_task(servicer.drain())
    await asyncio.wait([answered], timeout=settings.grace)
    if answered.cancel():
        _log.warning("the grace period is over; cancelling the calls that remain")
    await asyncio.gather(stopped, server.stop(_FLUSH_SECONDS))


async def serve(settings: Settings, on_listening: Callable[[Listening], None]) -> None:
    """Serve until SIGINT or SIGTERM, and reload on SIGHUP."""
    stop, reload, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    for number, event in ((signal.SIGINT, stop), (signal.SIGTERM, stop), (signal.SIGHUP, reload)):
        loop.add_signal_handler(number, event.set)
    async with running(settings, reload) as listening:
        returning = asyncio.create_task(return_freed_memory())
        await asyncio.sleep(0)
        on_listening(listening)
        guards = {
            "tls": bool(settings.tls_cert),
            "client_certificates": bool(settings.tls_client_ca),
            "tokens": bool(settings.token_file),
            "audit_log": settings.audit_target,
            "audit_key": bool(settings.audit_key),
            "state_dir": settings.state_dir,
        }
        _log.info("serving", extra=vars(listening) | guards)
        await stop.wait()
        returning.cancel()
    _log.info("stopped")
