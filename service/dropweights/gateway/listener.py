"""The DICOM port: a thread for each connection, up to a limit."""

import logging
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from socketserver import ThreadingTCPServer
from threading import BoundedSemaphore, Lock
from time import monotonic
from typing import Any

from dropweights.errors import InputError
from dropweights.gateway.association import Association
from dropweights.gateway.intake import Intake
from dropweights.gateway.messages import ProtocolError
from dropweights.gateway.metrics import GatewayMetrics
from dropweights.gateway.negotiation import rejection
from dropweights.gateway.settings import GatewaySettings
from dropweights.imaging.faults import explain

MAX_ASSOCIATIONS = 32
MAX_STRANGERS = 128
"""Connections that have no association yet. The oldest makes room for a new one."""
GREETING_SECONDS = 10.0
"""For the TLS handshake and the association request together."""

_log = logging.getLogger(__name__)


class Listener(ThreadingTCPServer):
    """`on_broken` gets the series of an association that ended early or had an image refused."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_STRANGERS

    def __init__(
        self,
        settings: GatewaySettings,
        intake: Intake,
        metrics: GatewayMetrics,
        on_broken: Callable[[Iterable[str]], None],
    ) -> None:
        self._settings, self._intake, self._metrics = settings, intake, metrics
        self._on_broken, self._places = on_broken, BoundedSemaphore(MAX_ASSOCIATIONS)
        self._strangers: dict[socket.socket, float] = {}
        self._lock, self._tls = Lock(), settings.listening_tls()
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            super().__init__((settings.host, settings.port), None)  # type: ignore[arg-type]
        except OSError as error:
            raise InputError(
                f"cannot listen on port {settings.port} of {settings.host}: {error.strerror}; "
                "choose another --host or --port"
            ) from None

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._strangers[request] = monotonic()
        super().process_request(request, client_address)

    def service_actions(self) -> None:
        with self._lock:
            for connection, since in list(self._strangers.items()):
                if len(self._strangers) > MAX_STRANGERS or monotonic() - since > GREETING_SECONDS:
                    del self._strangers[connection]
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request: Any, client_address: Any) -> None:
        peer = {"peer": client_address[0]}
        try:
            with ExitStack() as cleanup:
                cleanup.callback(self._recognise, request)
                self._serve(request, peer, cleanup)
        except (ssl.SSLEOFError, ConnectionError):
            pass  # A probe of the port, or a peer that has gone away.
        except ssl.SSLError as error:
            self._turned_away("tls", peer | {"detail": error.reason})
        except ProtocolError as error:
            self._turned_away("protocol", peer | {"detail": str(error)})
        except OSError as error:
            _log.warning("a connection ended: %s", error.strerror or "it stalled", extra=peer)
        except Exception as error:
            _log.error("a connection ended: %s", explain(error, None), extra=peer)

    def _serve(self, request: socket.socket, peer: dict[str, str], cleanup: ExitStack) -> None:
        settings, connection = self._settings, request
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request.settimeout(settings.stall_timeout)
        if self._tls:
            with suppress(OSError):  # Half-way through a renewal, the last good set serves.
                self._tls = settings.listening_tls() or self._tls
            # On a copy, since wrapping detaches the socket that `service_actions` would close.
            connection = cleanup.enter_context(
                self._tls.wrap_socket(request.dup(), server_side=True)
            )
        association = Association(connection, self._intake, self._metrics)
        cleanup.callback(association.close)
        try:
            proposal = association.proposal()
            objection = proposal.objection(settings.ae_title, settings.calling_ae)
            if objection or not self._places.acquire(blocking=False):
                reason = objection or "too_many_associations"
                self._turned_away(reason, peer | {"calling_ae": proposal.request.calling_ae_title})
                association.send(rejection(reason))
                return
            cleanup.callback(self._places.release)
            self._recognise(request)
            association.serve(proposal)
        except (ProtocolError, TimeoutError):
            association.abort()
            raise
        finally:
            if not association.whole:
                self._on_broken(association.series)

    def _recognise(self, request: socket.socket) -> None:
        with self._lock:
            self._strangers.pop(request, None)

    def _turned_away(self, reason: str, details: dict[str, str]) -> None:
        self._metrics.rejections[reason].inc()
        _log.warning("rejected an association", extra=details | {"reason": reason})
