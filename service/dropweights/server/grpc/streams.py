"""One open `PredictStream`: reading only as fast as there is room, and answering in order."""

import asyncio
from dataclasses import dataclass
from time import monotonic

from dropweights.engine.admission import Ticket
from dropweights.engine.core import Pipeline
from dropweights.engine.jobs import Call, Job, Outcome
from dropweights.errors import DropweightsError, UnavailableError
from dropweights.server.authentication import Tokens, refusal
from dropweights.server.grpc.status import Context, code, parse
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire

_SEGMENTATIONS_AHEAD = 2


@dataclass(slots=True)
class _Item:
    request_id: str
    ticket: Ticket
    work: Job | DropweightsError
    weight: float


class ServedStream:
    """At most `window` classifications, or two segmentations, await their turn to be sent."""

    def __init__(
        self, context: Context, call: Call, pipeline: Pipeline, window: int, tokens: Tokens | None
    ) -> None:
        self._context, self._call, self._pipeline = context, call, pipeline
        self._window, self._tokens, self._admission = window, tokens, pipeline.admission
        self._items: asyncio.Queue[_Item | None] = asyncio.Queue()
        self._ahead = 0.0
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(lambda _: self._items.put_nowait(None))

    def stop_reading(self) -> None:
        self._reader.cancel()

    async def run(self) -> DropweightsError | None:
        """Answer all that is admitted. Return why the stream must end, unless its caller did."""
        try:
            while item := await self._items.get():
                try:
                    outcome = await item.work.future if isinstance(item.work, Job) else item.work
                    await self._context.write(_response(item.request_id, outcome))
                    del outcome
                finally:
                    self._release(item)
                del item  # An idle stream must not keep its last answer alive.
        finally:
            self._reader.cancel()
            while not self._items.empty():
                if left := self._items.get_nowait():
                    self._release(left)
        if self._reader.cancelled():
            return UnavailableError("the server is stopping; send the unanswered images again")
        return self._reader.result()

    def _release(self, item: _Item) -> None:
        if isinstance(item.work, Job):
            self._pipeline.withdraw(item.work)
        self._ahead -= item.weight
        item.ticket.release()

    async def _read(self) -> DropweightsError | None:
        admission, context = self._admission, self._context
        while True:
            await admission.until(lambda: self._ahead < self._window and admission.bulk_may_read())
            content = await context.read()
            if not isinstance(content, bytes):
                return None
            # A stream may outlive its token.
            if self._tokens and not self._tokens.holder(context.invocation_metadata()):
                return self._pipeline.refuse(refusal(), self._call, monotonic())
            await self._admit(content)
            del content

    async def _admit(self, content: bytes) -> None:
        admission, ticket = self._admission, Ticket(self._admission, bulk=True)
        received, request_id, weight = monotonic(), "", 1.0
        try:
            request = parse(pb.PredictStreamRequest, content).request
            request_id = request.request_id[: wire.MAX_REQUEST_ID]
            ticket.weigh(len(content))
            await admission.until(lambda: admission.bulk_may_enter(first=not self._ahead))
            ticket.enter()
            work = self._pipeline.submit(request, self._call, ticket, received)
        except DropweightsError as error:
            work = self._pipeline.refuse(error, self._call, received)
        except asyncio.CancelledError:
            ticket.release()
            raise
        if not isinstance(work, Job):
            ticket.resize(0)
        elif not work.served.loaded or work.served.release.manifest.preprocessing.tiled:
            weight = self._window / _SEGMENTATIONS_AHEAD
        self._ahead += weight
        self._items.put_nowait(_Item(request_id, ticket, work, weight))


def _response(request_id: str, outcome: Outcome) -> pb.PredictStreamResponse:
    if isinstance(outcome, pb.PredictResponse):
        return pb.PredictStreamResponse(response=outcome)
    failure = pb.Failure(
        request_id=request_id, code=code(outcome), reason=outcome.reason, message=str(outcome)
    )
    return pb.PredictStreamResponse(failure=failure)
