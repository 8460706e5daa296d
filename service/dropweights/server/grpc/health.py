"""Readiness and liveness, by gRPC's standard health service."""

import asyncio
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

from dropweights.engine.readiness import Readiness
from dropweights.monitoring.prometheus import ServerMetrics
from dropweights.server.grpc.servicer import SERVICE_NAME

LIVENESS = "liveness"
"""Says SERVING whether or not the models can answer, and while the server drains."""

_POLL_SECONDS = 0.125
_STATUS = health_pb2.HealthCheckResponse


class Health:
    def __init__(self, readiness: Readiness, metrics: ServerMetrics) -> None:
        self.servicer = health.aio.HealthServicer()
        self._readiness, self._metrics = readiness, metrics
        self._ready: bool | None = None
        self._draining = False

    async def start(self) -> None:
        await self.servicer.set(LIVENESS, _STATUS.SERVING)
        await self._update()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._update()

    async def drain(self) -> None:
        self._draining = True
        await self._update()

    def probe_server(self) -> grpc.aio.Server:
        """Anyone may call it, so it has `Check` alone, and takes only tiny messages."""
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 1024)]
        server = grpc.aio.server(options=[*options, ("grpc.max_connection_idle_ms", 60_000)])
        check: Any = grpc.unary_unary_rpc_method_handler(
            self.servicer.Check, health_pb2.HealthCheckRequest.FromString, _STATUS.SerializeToString
        )
        handler = grpc.method_handlers_generic_handler(health.SERVICE_NAME, {"Check": check})
        server.add_generic_rpc_handlers([handler])
        return server

    async def _update(self) -> None:
        ready = not self._draining and not self._readiness.problems
        if ready != self._ready:
            self._ready = ready
            self._metrics.ready.set(ready)
            for service in (health.OVERALL_HEALTH, SERVICE_NAME):
                await self.servicer.set(service, _STATUS.SERVING if ready else _STATUS.NOT_SERVING)
