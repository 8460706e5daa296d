"""The server's ports."""

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from dropweights.errors import InputError
from dropweights.monitoring.endpoint import address
from dropweights.server.authentication import Tokens
from dropweights.server.grpc.health import Health
from dropweights.server.grpc.servicer import SERVICE_NAME, InferenceServicer
from dropweights.server.settings import Settings

UNREAD_BYTES = 2**18
"""What a call may send before the server asks for its message."""
BACKLOG = 10_000
"""Calls that have arrived and not yet been looked at. gRPC cancels any more, without a reason."""


def api_server(
    settings: Settings, servicer: InferenceServicer, checks: Health, tokens: Tokens | None
) -> grpc.aio.Server:
    options = [
        ("grpc.max_receive_message_length", settings.max_message_bytes),
        # Left to itself, gRPC would buffer megabytes for each call that waits or is refused.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", UNREAD_BYTES),
        # A film would otherwise arrive as hundreds of frames of 16 KiB.
        ("grpc.http2.max_frame_size", 2**20),
        ("grpc.server.max_pending_requests", BACKLOG),
        ("grpc.server.max_pending_requests_hard_limit", BACKLOG),
        # By default a second server on the same port would silently take half the calls.
        ("grpc.so_reuseport", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 500),
        # A caller that vanished would otherwise hold its share for two hours.
        ("grpc.keepalive_time_ms", 60_000),
    ]
    if settings.max_connection_age:  # Calls that have begun may stay as long as they need.
        options.append(("grpc.max_connection_age_ms", int(settings.max_connection_age * 1000)))
    server = grpc.aio.server(options=options, interceptors=[tokens] if tokens else None)
    servicer.add_to(server)
    health_pb2_grpc.add_HealthServicer_to_server(checks.servicer, server)
    services = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(services, server)
    return server


def listen_on(
    server: grpc.aio.Server,
    host: str,
    port: int,
    flag: str,
    credentials: grpc.ServerCredentials | None = None,
) -> str:
    """Return the address, with the port that was taken."""
    wanted = address(host, port)
    try:
        if credentials:
            return address(host, server.add_secure_port(wanted, credentials))
        return address(host, server.add_insecure_port(wanted))
    except RuntimeError:
        raise InputError(f"cannot listen on {wanted}; choose another {flag}") from None
