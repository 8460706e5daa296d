"""Starting, reloading and stopping the server."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import grpc
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped, unused-ignore]

from dropweights.engine.core import Pipeline
from dropweights.engine.registry import Models
from dropweights.monitoring.audit import Audit
from dropweights.monitoring.prometheus import Metrics
from dropweights.monitoring.tracing import start_tracing
from dropweights.server.authentication import Certificates, Tokens
from dropweights.server.grpc.health import Health
from dropweights.server.grpc.ports import address, api_server, bind, serve_metrics
from dropweights.server.grpc.servicer import InferenceServicer
from dropweights.server.settings import Settings

_FLUSH_SECONDS = 2.0
"""For the last answers to reach their callers, before watchers of health are cut off."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listening:
    """A running server's `HOST:PORT` addresses, and its models as `NAME vVERSION`."""

    address: str
    metrics_address: str
    probe_address: str | None
    models: list[str]


@asynccontextmanager
async def running(
    settings: Settings, reload: asyncio.Event | None = None
) -> AsyncIterator[Listening]:
    """Serve while the context is open, reloading when `reload` is set; on leaving, drain."""
    metrics, host = Metrics(), settings.host
    certificates = Certificates(settings) if settings.tls_cert else None
    tokens = Tokens(settings.token_file, metrics) if settings.token_file else None
    async with AsyncExitStack() as stopping:
        if audit := Audit(target) if (target := settings.audit_target) else None:
            stopping.callback(audit.close)
        if tracing := start_tracing():
            stopping.push_async_callback(asyncio.to_thread, tracing.close)
        models = Models(settings)
        names = _show(models, metrics)
        # After each small product, the threads of NumPy's BLAS would spin on every other core.
        stopping.enter_context(threadpool_limits(1, "blas"))
        pipeline = Pipeline(models, metrics, settings, audit, tracing)
        stopping.push_async_callback(asyncio.to_thread, pipeline.close)
        stopping.callback(models.close)
        http = serve_metrics(settings, metrics)
        stopping.callback(http.server_close)
        stopping.push_async_callback(asyncio.to_thread, http.shutdown)

        health, servicer = (
            Health(models, metrics),
            InferenceServicer(models, pipeline, settings, tokens),
        )
        await health.start()
        server = api_server(settings, servicer, health, tokens)
        credentials = certificates.credentials() if certificates else None
        api_address, probe_address = bind(server, host, settings.port, "--port", credentials), None
        if settings.probe_port is not None:
            probes = health.probe_server()
            probe_address = bind(probes, host, settings.probe_port, "--probe-port")
            await probes.start()
            stopping.push_async_callback(probes.stop, None)

        chores = [part.watch.run() for part in (certificates, tokens) if part]
        chores += [health.follow()] if settings.triton else []
        chores += [_reload_on(reload, models, pipeline, metrics)] if reload else []
        for chore in chores:
            stopping.callback(asyncio.create_task(chore).cancel)
        await server.start()
        stopping.push_async_callback(_drain, settings, server, servicer, health)
        yield Listening(api_address, address(host, http.server_port), probe_address, names)


def _show(models: Models, metrics: Metrics) -> list[str]:
    metrics.show_models({served.name: served.release.manifest for served in models})
    return [f"{served.name} v{served.number}" for served in models]


async def _reload_on(
    asked: asyncio.Event, models: Models, pipeline: Pipeline, metrics: Metrics
) -> None:
    async with asyncio.TaskGroup() as retiring:
        while await asked.wait():
            asked.clear()
            found, failures = await asyncio.to_thread(models.rescan)
            for served in models.adopt(found):
                retiring.create_task(pipeline.retire(served))
            for failure in failures:
                _log.error("not reloaded: %s", failure)
            _log.info("reload finished", extra={"models": _show(models, metrics)})
            (metrics.reload_failed if failures else metrics.reloaded).inc()


async def _drain(
    settings: Settings, server: grpc.aio.Server, servicer: InferenceServicer, health: Health
) -> None:
    _log.info("draining")
    await health.drain()
    await asyncio.sleep(settings.drain_delay)
    stopped = asyncio.create_task(server.stop(settings.grace))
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
        # Each refusal leaves a cycle in gRPC. Collecting those need not walk every library again.
        gc.collect()
        gc.freeze()
        on_listening(listening)
        guards = {
            "tls": bool(settings.tls_cert),
            "client_certificates": bool(settings.tls_client_ca),
            "tokens": bool(settings.token_file),
            "audit_log": settings.audit_target,
        }
        _log.info("serving", extra=vars(listening) | guards)
        await stop.wait()
    _log.info("stopped")
