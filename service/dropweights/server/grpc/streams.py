"""One open `PredictStream`: reading only as fast as there is room, and answering in order."""

import asyncio
from dataclasses import dataclass
from time import monotonic

from dropweights.engine.core import Engine
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Call, Job
from dropweights.errors import DropweightsError
from dropweights.limits import MAX_REQUEST_ID
from dropweights.server.authentication import Tokens, refusal
from dropweights.server.grpc.messages import parse, streamed_failure, to_request
from dropweights.server.grpc.status import Context
from dropweights.server.uploads import Uploads
from dropweights.v1 import inference_pb2 as pb

_SEGMENTATIONS_AHEAD = 2


@dataclass(slots=True)
class _Item:
    request_id: str
    work: Job | DropweightsError
    weight: float


class ServedStream:
    """At most `window` classifications, or two segmentations, await their turn to be sent.

    `idle_since` and `writing_since` are set while it waits for its caller to send, or to read.
    """

    def __init__(
        self,
        context: Context,
        call: Call,
        engine: Engine,
        uploads: Uploads,
        window: int,
        tokens: Tokens | None,
    ) -> None:
        self.idle_since: float | None = monotonic()
        self.writing_since: float | None = None
        self._context, self._call, self._engine = context, call, engine
        self._uploads, self._window, self._tokens = uploads, window, tokens
        self._items: asyncio.Queue[_Item | None] = asyncio.Queue()
        self._ahead, self._open = 0.0, True
        self._ending: DropweightsError | None = None
        self._patience = asyncio.timeout(None)

    def end(self, error: DropweightsError | None = None) -> None:
        """Admit no more, and end with this error once what was admitted is answered."""
        if self._open:
            # The reader is not cancelled, since gRPC would then never free a message that came.
            self._open, self._ending = False, error
            self._items.put_nowait(None)
            self._engine.admission.notify()

    def abandon(self, error: DropweightsError) -> None:
        """End at once, and drop the answers that wait."""
        self.end()
        if not self._patience.expired():
            self._ending = self._engine.refuse(error, self._call, monotonic())
            self._patience.reschedule(0)

    async def run(self) -> DropweightsError | None:
        """Answer all that is admitted. Return why the stream must end, unless its caller did."""
        self._reader = asyncio.create_task(self._read())
        try:
            async with self._patience:
                while item := await self._items.get():
                    try:
                        await self._write(item)
                    finally:
                        self._release(item)
                    del item  # An idle stream must not keep its last answer alive.
        except TimeoutError:
            item = None
        finally:
            self.end()
            while not self._items.empty():
                if left := self._items.get_nowait():
                    self._release(left)
        return self._ending

    async def _write(self, item: _Item) -> None:
        outcome = await item.work.future if isinstance(item.work, Job) else item.work
        if isinstance(outcome, DropweightsError):
            outcome = streamed_failure(outcome, item.request_id)
        self.writing_since = monotonic()
        await self._context.write(outcome)
        self.writing_since = None

    def _release(self, item: _Item) -> None:
        self._ahead -= item.weight
        if not self._ahead:
            self.idle_since = monotonic()
        if isinstance(item.work, Job):
            self._engine.release(item.work)
        else:
            self._engine.admission.notify()

    def _may_read(self) -> bool:
        return self._ahead < self._window and self._engine.admission.bulk_may_read()

    async def _read(self) -> None:
        admission, context = self._engine.admission, self._context
        try:
            while self._open:
                await admission.until(lambda: not self._open or self._may_read())
                if not self._open:
                    break
                content = await self._uploads.read_next(context.read, self._give_up)
                if not (self._open and isinstance(content, bytes)):
                    break
                # A stream may outlive its token.
                if self._tokens and not self._tokens.holder(context.invocation_metadata()):
                    self._give_up(refusal())
                    break
                self.idle_since = None
                await self._admit(content)
                del content
        except Exception as error:
            self.end(for_caller(error))
        self.end()

    def _give_up(self, error: DropweightsError) -> None:
        self.end(self._engine.refuse(error, self._call, monotonic()))

    async def _admit(self, content: bytes) -> None:
        engine, received, request_id, weight = self._engine, monotonic(), "", 1.0
        try:
            message = parse(pb.PredictStreamRequest, content).request
            request_id = message.request_id[:MAX_REQUEST_ID]
            await engine.admission.wait_for_bulk_place(len(content), lambda: not self._ahead)
            if not self._open:
                return
            work = engine.enqueue(to_request(message), self._call, received)
        except DropweightsError as error:
            work = engine.refuse(error, self._call, received)
        if isinstance(work, Job):
            served = work.served
            if not served.loaded or served.release.manifest.preprocessing.tiled:
                weight = self._window / _SEGMENTATIONS_AHEAD
        self._ahead, self.idle_since = self._ahead + weight, None
        self._items.put_nowait(_Item(request_id, work, weight))
