"""Who may call: certificates and tokens, both followed as their files change."""

import asyncio
import hashlib
import logging
import ssl
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import grpc

from dropweights.credentials import Tls, read_file, read_tls, read_tokens
from dropweights.engine.jobs import Call
from dropweights.engine.observers import UNKNOWN_MODEL, Observer
from dropweights.errors import CredentialsError, InputError
from dropweights.server.grpc.status import Context, abort
from dropweights.server.settings import Settings

POLL_SECONDS = 0.5

_METHODS = ("Predict", "PredictStream", "PredictBatch", "PredictSeries", "ListModels")
_log = logging.getLogger(__name__)

Metadata = Iterable[tuple[str, Any]]


def refusal() -> CredentialsError:
    return CredentialsError(
        "the bearer token is missing or not accepted; send a current one, without its NAME: prefix"
    )


class Certificates:
    """Each new connection gets the newest good set. Open connections go on undisturbed."""

    def __init__(self, settings: Settings) -> None:
        self._files = (settings.tls_client_ca, settings.tls_cert, settings.tls_key)
        self.watch = Watch([path for path in self._files if path], self._reload)
        self._tls = self._given = read_tls(*self._files)
        self._context = self._new_context()

    def credentials(self) -> grpc.ServerCredentials:
        mutual = self._tls.ca is not None
        return grpc.dynamic_ssl_server_credentials(_configuration(self._tls), self._fetch, mutual)

    def ssl_context(self) -> ssl.SSLContext:
        """For HTTP. Python calls back at each handshake, whether or not the caller names a host."""
        context = self._context
        context.sni_callback = lambda connection, *_: setattr(connection, "context", self._context)
        return context

    def _new_context(self) -> ssl.SSLContext:
        ca, cert, key = self._files
        assert cert
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        if ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(ca)
        # A resumed session would skip the check against a CA that has since been replaced.
        context.num_tickets = 0
        context.options |= ssl.OP_NO_TICKET
        return context

    def _fetch(self) -> Any:
        if (tls := self._tls) is self._given:
            return None
        self._given = tls
        return _configuration(tls)

    def _reload(self) -> None:
        try:
            self._tls, self._context = read_tls(*self._files), self._new_context()
            _log.info("loaded new certificates")
        except (InputError, OSError) as error:
            _log.error("keeping the old certificates: %s", error)


def _configuration(tls: Tls) -> Any:
    assert tls.key
    assert tls.cert
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.cert)], tls.ca)


class Tokens(grpc.aio.ServerInterceptor):
    """Refuses a call to any method, known or not, on its headers alone."""

    def __init__(self, path: Path, metrics: Observer) -> None:
        self._path, self._metrics = path, metrics
        self.watch = Watch([path], self._reload)
        self._holders = self._read()

    def holder(self, metadata: Metadata) -> str | None:
        scheme, _, token = dict(metadata).get("authorization", "").partition(" ")
        return self._holders.get(_digest(token.strip())) if scheme.lower() == "bearer" else None

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        if self.holder(handler_call_details.invocation_metadata or ()):
            return await continuation(handler_call_details)
        method = handler_call_details.method.rpartition("/")[2]
        label = method if method in _METHODS else "(other)"
        self._metrics.finished(Call(label), UNKNOWN_MODEL, CredentialsError.status, 0)
        # gRPC reads a unary message before its handler runs, but leaves a stream's to the handler.
        return grpc.stream_stream_rpc_method_handler(_refuse)

    def _read(self) -> dict[bytes, str]:
        return {_digest(token): name for token, name in read_tokens(self._path).items()}

    def _reload(self) -> None:
        try:
            self._holders = self._read()
            _log.info("loaded new tokens", extra={"tokens": len(self._holders)})
        except InputError as error:
            self._holders = {}  # The edit may have been meant to revoke one.
            _log.error("accepting no token: %s", error)


async def _refuse(_: object, context: Context) -> None:
    await abort(context, refusal())


def _digest(token: str) -> bytes:
    """Looking a digest up takes a time that says nothing about any token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def identify(context: Context, tokens: Tokens | None) -> dict[str, str | None]:
    """The audit's `caller`. A certificate goes by its alternative names, or its common name."""
    names = context.peer_identities() or ()
    return {
        "address": unquote(context.peer()).partition(":")[2],
        "certificate": b", ".join(names).decode(errors="replace") or None,
        "token": tokens.holder(context.invocation_metadata()) if tokens else None,
    }


class Watch:
    """Calls `reload` once files have changed and then stood still, so not on a half-written set.

    It compares contents, since a mounted secret changes by the swap of a link.
    """

    def __init__(self, paths: list[Path], reload: Callable[[], None]) -> None:
        self._paths, self._reload = paths, reload
        self._applied = self._seen = self._contents()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(self.check)

    def check(self) -> None:
        before, self._seen = self._seen, self._contents()
        if before == self._seen != self._applied:
            self._applied = self._seen
            self._reload()

    def _contents(self) -> list[bytes] | None:
        try:
            return [read_file(path) for path in self._paths]
        except InputError:
            return None
