"""The HTTP port: the same engine, credentials, limits, audit log and metrics as gRPC.

It is built on aiohttp, which runs on the engine's own event loop and shows each request the
caller's certificate.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic

from aiohttp import web

from dropweights.engine.core import Engine
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Call, Job, Request
from dropweights.engine.observers import UNKNOWN_MODEL
from dropweights.errors import DropweightsError, InputError, UnavailableError
from dropweights.monitoring.endpoint import address
from dropweights.server.authentication import Certificates, Tokens, refusal
from dropweights.server.http import description, messages
from dropweights.server.http.bodies import read_image
from dropweights.server.listing import list_models
from dropweights.server.settings import Settings
from dropweights.server.uploads import Uploads

METHOD = "HttpPredict"
"""As the metrics and the audit log name it."""

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

# aiohttp would log the bytes of a request that it cannot parse.
_SILENT = logging.Logger("http", logging.CRITICAL + 1)


class HttpService:
    def __init__(
        self,
        engine: Engine,
        uploads: Uploads,
        settings: Settings,
        tokens: Tokens | None,
        traced: bool,
    ) -> None:
        self.draining = False
        self._engine, self._uploads, self._settings = engine, uploads, settings
        self._tokens, self._traced, self._limits = tokens, traced, settings.limits
        app = web.Application(middlewares=[self._guard])
        # `read_image` asks for the body, once the request has been let in.
        app.router.add_post(description.PREDICT, self._predict, expect_handler=_say_nothing)
        app.router.add_get(description.MODELS, self._models)
        app.router.add_get(description.READY, self._ready)
        app.router.add_get("/openapi.json", _document(messages.JSON, description.openapi))
        app.router.add_get("/", _document("text/html", description.page))
        self._runner = web.AppRunner(
            app,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_SILENT,
            keepalive_timeout=settings.stall_timeout,
            shutdown_timeout=settings.grace,
        )

    async def start(self, port: int, certificates: Certificates | None) -> str:
        """Return the address, with the port that was taken."""
        host, context = self._settings.host, certificates.ssl_context() if certificates else None
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port, ssl_context=context, backlog=1024).start()
        except OSError:
            raise InputError(
                f"cannot listen on {address(host, port)}; choose another --http-port"
            ) from None
        return address(host, self._runner.addresses[0][1])

    async def stop(self) -> None:
        """Take no more requests, and give those that have begun the grace period."""
        if self._runner.server:
            await self._runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._tokens and not self._holder(request):
            return messages.failure(self._engine.refuse(refusal(), Call(METHOD), monotonic()))
        # Any web page could otherwise post to a server on its reader's own machine.
        if "Origin" in request.headers and not self._tokens:
            return messages.failure(InputError("requests from web pages need a bearer token"), 403)
        try:
            return await handler(request)
        except web.HTTPException as error:
            response = messages.failure(
                InputError("there is no such path or method; see /openapi.json"), error.status
            )
            response.headers.update({k: it for k, it in error.headers.items() if k == "Allow"})
            return response
        except Exception as error:
            return messages.failure(for_caller(error))

    async def _predict(self, request: web.Request) -> web.StreamResponse:
        if isinstance(job := await self._receive(request), DropweightsError):
            return messages.failure(job)
        try:
            if isinstance(outcome := await job.future, DropweightsError):
                return messages.failure(outcome)
            response = web.Response(body=outcome, content_type=messages.JSON)
            try:  # The answer counts against the limits until it is sent.
                async with asyncio.timeout(self._settings.stall_timeout):
                    await response.prepare(request)
                    await response.write_eof()
            except (TimeoutError, ConnectionError):
                if request.transport:
                    request.transport.abort()
            return response
        finally:
            self._engine.release(job)

    async def _receive(self, request: web.Request) -> Job | DropweightsError:
        call, received, name = self._describe(request), monotonic(), UNKNOWN_MODEL
        try:
            query = messages.read_query(request.query.items())
            name = self._engine.models.find(request.match_info["model"], query.version).name
            image = await self._uploads.read_single(
                lambda: read_image(request, self._limits), request.content.set_exception
            )
        except DropweightsError as error:
            return self._engine.refuse(error.with_traceback(None), call, received, name)
        except (asyncio.CancelledError, ConnectionError):
            self._engine.count(call, name, None, received)
            raise asyncio.CancelledError from None
        given = query.model_dump(exclude={"series"})
        # aiohttp keeps bytes that are not UTF-8 as surrogates, which could not be hashed.
        patient = request.headers.get(description.PATIENT_ID, "").encode(errors="backslashreplace")
        given["patient_id"] = patient.decode()
        source = [image] if query.series else image
        return self._engine.enqueue(Request(name, source, **given), call, received)

    async def _models(self, _: web.Request) -> web.Response:
        listing = list_models(self._engine, self._settings)
        # Protobuf's JSON would give 64-bit numbers as text.
        limits = {it.name: value for it, value in listing.ListFields() if isinstance(value, int)}
        return web.json_response(messages.as_json(listing) | limits)

    async def _ready(self, _: web.Request) -> web.Response:
        if self.draining or self._engine.readiness.problems:
            raise UnavailableError("the server cannot answer just now; its log says why")
        return web.json_response({"ready": True})

    def _holder(self, request: web.Request) -> str | None:
        given = [("authorization", request.headers.get("Authorization", ""))]
        return self._tokens.holder(given) if self._tokens else None

    def _describe(self, request: web.Request) -> Call:
        call = Call(METHOD, encode=messages.encode)
        if self._settings.audit_target:
            host, port, *_ = request.get_extra_info("peername") or ("", 0)
            certificate = request.get_extra_info("peercert") or {}
            common = [it for part in certificate.get("subject", ()) for it in part]
            names = certificate.get("subjectAltName") or [
                it for it in common if it[0] == "commonName"
            ]
            call.caller = {
                "address": address(host, port),
                "certificate": ", ".join(str(value) for _, value in names) or None,
                "token": self._holder(request),
            }
        if self._traced:
            call.trace = {name.lower(): value for name, value in request.headers.items()}
        return call


async def _say_nothing(_: web.Request) -> None:
    pass


def _document(content_type: str, make: Callable[[], str]) -> Handler:
    async def send(_: web.Request) -> web.Response:
        return web.Response(text=make(), content_type=content_type)

    return send
