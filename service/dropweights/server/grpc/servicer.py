"""`dropweights.v1.InferenceService`."""

import asyncio
from time import monotonic
from typing import Any

import grpc

from dropweights.engine.admission import Ticket
from dropweights.engine.core import Pipeline
from dropweights.engine.jobs import Call, Job
from dropweights.engine.registry import Models
from dropweights.errors import DropweightsError, InputError, OverloadedError, UnavailableError
from dropweights.server.authentication import Tokens, identify
from dropweights.server.grpc.status import Context, abort, parse
from dropweights.server.grpc.streams import ServedStream
from dropweights.server.settings import Settings
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["InferenceService"].full_name


class InferenceServicer:
    def __init__(
        self, models: Models, pipeline: Pipeline, settings: Settings, tokens: Tokens | None
    ) -> None:
        self._models, self._pipeline, self._settings = models, pipeline, settings
        self._tokens, self._admission = tokens, pipeline.admission
        self._streams: set[ServedStream] = set()
        self._stopping = False

    def add_to(self, server: grpc.aio.Server) -> None:
        """Predict is the same on the wire as a stream of one, which can be refused unread."""
        handlers: dict[str, Any] = {
            "Predict": grpc.stream_unary_rpc_method_handler(
                self.Predict, None, pb.PredictResponse.SerializeToString
            ),
            "PredictStream": grpc.stream_stream_rpc_method_handler(
                self.PredictStream, None, pb.PredictStreamResponse.SerializeToString
            ),
            "ListModels": grpc.unary_unary_rpc_method_handler(
                self.ListModels,
                pb.ListModelsRequest.FromString,
                pb.ListModelsResponse.SerializeToString,
            ),
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)]
        )

    async def drain(self) -> None:
        """End each stream after what it has admitted, and wait until every answer is sent."""
        self._stopping = True
        for stream in self._streams:
            stream.stop_reading()
        await self._admission.until(lambda: not (self._admission.requests or self._streams))

    async def Predict(self, _: object, context: Context) -> pb.PredictResponse:
        job = await self._admit(context)
        if isinstance(job, DropweightsError):
            await abort(context, job)
        try:
            outcome = await job.future
        except asyncio.CancelledError:
            self._pipeline.withdraw(job)
            raise
        if isinstance(outcome, DropweightsError):
            await abort(context, outcome)
        return outcome

    async def PredictStream(self, _: object, context: Context) -> None:
        call = self._describe(context, "PredictStream")
        if self._stopping or len(self._streams) >= self._admission.max_streams:
            refusal = (
                UnavailableError("the server is stopping; try again")
                if self._stopping
                else OverloadedError(f"{len(self._streams)} streams are already open; try again")
            )
            await abort(context, self._pipeline.refuse(refusal, call, monotonic()))
        # Two batches ahead keep the model busy. Beyond that, flow control holds the caller back.
        window = 2 * self._settings.max_batch
        stream = ServedStream(context, call, self._pipeline, window, self._tokens)
        self._streams.add(stream)
        try:
            ending = await stream.run()
        finally:
            self._streams.remove(stream)
            self._admission.notify()
        if ending:
            await abort(context, ending)

    async def ListModels(
        self, request: pb.ListModelsRequest, context: Context
    ) -> pb.ListModelsResponse:
        listing = pb.ListModelsResponse(max_image_bytes=self._settings.max_bytes)
        for served in self._models:
            manifest = served.release.manifest
            listing.models.add(
                name=served.name,
                version=served.number,
                versions=self._models.versions(served.name),
                task=manifest.task.kind,
                classes=manifest.classes,
                members=manifest.members,
                passes=manifest.passes,
                modalities=manifest.modalities,
                certificate=wire.to_certificate(manifest.summary()),
            )
        return listing

    async def _admit(self, context: Context) -> Job | DropweightsError:
        call, ticket = self._describe(context, "Predict"), Ticket(self._admission, bulk=False)
        received, task = monotonic(), asyncio.current_task()
        assert task
        try:
            ticket.enter()
            task.add_done_callback(ticket.release)  # The task also sends the answer.
            content = await self._admission.upload(context.read)
            if not isinstance(content, bytes):
                raise InputError("the call holds no request")
            ticket.weigh(len(content))
            request = parse(pb.PredictRequest, content)
        except DropweightsError as error:
            return self._pipeline.refuse(error, call, received)
        return self._pipeline.submit(request, call, ticket, received)

    def _describe(self, context: Context, method: str) -> Call:
        timeout, pipeline = context.time_remaining(), self._pipeline
        return Call(
            method,
            bulk=method == "PredictStream",
            deadline=None if timeout is None else monotonic() + timeout,
            caller=identify(context, self._tokens) if pipeline.audit else None,
            trace=dict(context.invocation_metadata()) if pipeline.tracing else None,
        )
