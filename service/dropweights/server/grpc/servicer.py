"""`dropweights.v1.InferenceService`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import grpc

from dropweights.engine.core import Engine
from dropweights.engine.jobs import Call, Job
from dropweights.engine.observers import UNKNOWN_MODEL
from dropweights.errors import DropweightsError, OverloadedError, UnavailableError
from dropweights.server.authentication import Tokens, identify
from dropweights.server.grpc import messages
from dropweights.server.grpc.series_upload import Read, receive_series
from dropweights.server.grpc.status import Context, abort
from dropweights.server.grpc.streams import ServedStream
from dropweights.server.listing import list_models
from dropweights.server.settings import Settings
from dropweights.server.uploads import Uploads
from dropweights.v1 import inference_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["InferenceService"].full_name

_SMALL_ANSWER_BYTES = 2**14
_IDLE_SECONDS = 1.0
"""After this long, a stream that waits for its caller gives its place to a new one."""
_SERIES_STALLS = 10
"""A whole series may take this many times as long to arrive as one message."""

Take = Callable[[Read, Call, float], Awaitable[Job | DropweightsError]]
"""Reads a call's messages, and enqueues its request."""

_log = logging.getLogger(__name__)


class InferenceServicer:
    """`watch` must run beside it."""

    def __init__(
        self,
        engine: Engine,
        uploads: Uploads,
        settings: Settings,
        tokens: Tokens | None,
        traced: bool,
    ) -> None:
        self.streams: set[ServedStream] = set()
        self._engine, self._uploads, self._settings = engine, uploads, settings
        self._tokens, self._audited, self._traced = tokens, bool(settings.audit_target), traced
        self._stopping = False

    def add_to(self, server: grpc.aio.Server) -> None:
        """Predict is the same on the wire as a stream of one, which can be refused unread."""
        handlers: dict[str, Any] = {
            "Predict": grpc.stream_unary_rpc_method_handler(self.Predict),
            "PredictStream": grpc.stream_stream_rpc_method_handler(self.PredictStream),
            "PredictBatch": grpc.stream_stream_rpc_method_handler(self.PredictBatch),
            "PredictSeries": grpc.stream_unary_rpc_method_handler(self.PredictSeries),
            "ListModels": grpc.unary_unary_rpc_method_handler(
                self.ListModels,
                pb.ListModelsRequest.FromString,
                pb.ListModelsResponse.SerializeToString,
            ),
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)]
        )

    async def watch(self) -> None:
        """End the streams whose callers have stopped reading."""
        limit = self._settings.stall_timeout
        while await asyncio.sleep(min(1, limit / 2), True):
            for stream in list(self.streams):
                if stream.writing_since and monotonic() - stream.writing_since > limit:
                    self._abandon(stream, f"its answers were not read for {limit:g} s")

    async def drain(self) -> None:
        """End each stream after what it has admitted, and wait until every answer is sent."""
        self._stopping = True
        for stream in self.streams:
            stream.end(UnavailableError("the server is stopping; send the unanswered images again"))
        while self._engine.admission.requests or self._uploads.count or self.streams:
            await asyncio.sleep(0.02)

    async def Predict(self, _: object, context: Context) -> object:
        return await self._answer(context, "Predict", self._read_image)

    async def PredictSeries(self, _: object, context: Context) -> object:
        return await self._answer(context, "PredictSeries", self._read_series)

    async def _answer(self, context: Context, method: str, take: Take) -> object:
        engine, job = self._engine, await self._receive(context, method, take)
        if isinstance(job, DropweightsError):
            await abort(context, job)
        try:
            outcome = await job.future
        except asyncio.CancelledError:
            engine.release(job)
            raise
        if isinstance(outcome, bytes) and len(outcome) > _SMALL_ANSWER_BYTES:
            self._release_once_sent(job)
        else:
            engine.release(job)
        if isinstance(outcome, DropweightsError):
            await abort(context, outcome)
        return outcome

    async def PredictStream(self, _: object, context: Context) -> None:
        await self._stream(context, "PredictStream")

    async def PredictBatch(self, _: object, context: Context) -> None:
        await self._stream(context, "PredictBatch")

    async def _stream(self, context: Context, method: str) -> None:
        call, engine = self._describe(context, method), self._engine
        if refusal := self._make_room_for_a_stream():
            await abort(context, engine.refuse(refusal, call, monotonic()))
        # A few batches ahead keep the model busy. Beyond that, flow control holds the caller back.
        window = 4 * self._settings.max_batch
        stream = ServedStream(context, call, engine, self._uploads, window, self._tokens)
        self.streams.add(stream)
        try:
            ending = await stream.run()
        finally:
            self.streams.discard(stream)
        if ending:
            await abort(context, ending)

    async def ListModels(
        self, request: pb.ListModelsRequest, context: Context
    ) -> pb.ListModelsResponse:
        return list_models(self._engine, self._settings)

    async def _read_image(self, read: Read, call: Call, received: float) -> Job | DropweightsError:
        message = messages.parse(pb.PredictRequest, await read())
        return messages.enqueue(self._engine, message, call, received)

    async def _read_series(self, read: Read, call: Call, received: float) -> Job | DropweightsError:
        seconds = _SERIES_STALLS * self._settings.stall_timeout
        request = await receive_series(read, self._engine, self._settings.limits, seconds)
        return self._engine.enqueue(request, call, received)

    async def _receive(self, context: Context, method: str, take: Take) -> Job | DropweightsError:
        call, received = self._describe(context, method), monotonic()
        given_up: list[asyncio.Task[None]] = []

        def give_up(error: DropweightsError) -> None:
            # The read is not cancelled, since gRPC would then never free a message that came.
            refusal = self._engine.refuse(error, call, received)
            given_up.append(asyncio.create_task(_abort_from_outside(context, refusal)))

        async def read() -> object:
            content = await self._uploads.read_single(context.read, give_up)
            if given_up:
                del content
                await given_up[0]
                raise asyncio.CancelledError  # The call has its status already.
            if not isinstance(content, bytes):
                # A caller that leaves ends the read first, and cancels this task just after.
                await asyncio.sleep(0.1)
            return content

        try:
            return await take(read, call, received)
        except DropweightsError as error:
            return self._engine.refuse(error, call, received)
        except asyncio.CancelledError:
            if not given_up:
                self._engine.count(call, UNKNOWN_MODEL, None, received)
            raise

    def _release_once_sent(self, job: Job) -> None:
        task, release = asyncio.current_task(), self._engine.release
        assert task
        timer = task.get_loop().call_later(self._settings.stall_timeout, release, job)
        task.add_done_callback(lambda _: timer.cancel())
        task.add_done_callback(lambda _: release(job))  # The task also sends the answer.

    def _make_room_for_a_stream(self) -> DropweightsError | None:
        if self._stopping:
            return UnavailableError("the server is stopping; try again")
        if len(self.streams) >= max(4, self._settings.max_pending // 16):
            now = monotonic()
            since = {it: it.idle_since or it.writing_since or now for it in self.streams}
            longest = min(since, key=since.__getitem__)
            if now - since[longest] < _IDLE_SECONDS:
                return OverloadedError(f"{len(since)} streams are already open; try again later")
            self._abandon(longest, "it stood still, and another caller needed its place")
        return None

    def _abandon(self, stream: ServedStream, why: str) -> None:
        _log.warning("ended a stream because %s", why)
        self.streams.remove(stream)
        stream.abandon(UnavailableError(f"the stream was ended because {why}; open a new one"))

    def _describe(self, context: Context, method: str) -> Call:
        timeout = context.time_remaining()
        return Call(
            method,
            bulk=method in messages.FRAMINGS,
            deadline=None if timeout is None else monotonic() + timeout,
            encode=messages.ENCODERS[method],
            caller=identify(context, self._tokens) if self._audited else None,
            trace=dict(context.invocation_metadata()) if self._traced else None,
        )


async def _abort_from_outside(context: Context, error: DropweightsError) -> None:
    with suppress(grpc.aio.BaseError):
        await abort(context, error)
