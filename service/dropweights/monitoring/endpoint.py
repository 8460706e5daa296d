"""The port that Prometheus scrapes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry, start_http_server

from dropweights.errors import InputError


@asynccontextmanager
async def serving_metrics(host: str, port: int, registry: CollectorRegistry) -> AsyncIterator[str]:
    """Yields the address, with the port that was taken."""
    try:
        http, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {address(host, port)}: {error.strerror}; "
            "choose another --host or --metrics-port"
        ) from None
    try:
        yield address(host, http.server_port)
    finally:
        await asyncio.to_thread(http.shutdown)
        http.server_close()


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
