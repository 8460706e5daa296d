"""One open `PredictStream` or `PredictBatch`: reading as fast as there is room, in order."""

import asyncio
from collections import deque
from dataclasses import dataclass
from itertools import takewhile
from time import monotonic

from dropweights.engine.core import Engine
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Call, Job
from dropweights.errors import DropweightsError
from dropweights.limits import MAX_REQUEST_ID
from dropweights.server.authentication import Tokens, refusal
from dropweights.server.grpc.messages import FRAMINGS, enqueue
from dropweights.server.grpc.status import Context
from dropweights.server.uploads import Uploads

_SEGMENTATIONS_AHEAD = 2
_REFUSALS_AHEAD = 1024
"""Beyond the window. A batch that has no room to wait is refused image by image, in one go."""


@dataclass(slots=True)
class _Item:
    request_id: str
    work: Job | DropweightsError
    weight: float

    @property
    def ready(self) -> bool:
        return not isinstance(self.work, Job) or self.work.future.done()


class ServedStream:
    """At most `window` classifications, or two segmentations, await their turn to be sent.

    `idle_since` and `writing_since` are set while it waits for its caller to send, or to read.
    Neither wait is ever cancelled: gRPC would lose a message that came, or the final status.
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
        self._framing = FRAMINGS[call.method]
        self._items: deque[_Item] = deque()
        self._changed = asyncio.Event()
        self._ahead, self._open = 0.0, True
        self._ending: DropweightsError | None = None

    def end(self, error: DropweightsError | None = None) -> None:
        """Admit no more, and end with this error once what was admitted is answered."""
        if self._open:
            self._open, self._ending = False, error
            self._changed.set()
            self._engine.admission.notify()

    def abandon(self, error: DropweightsError) -> None:
        """End, and drop the answers that wait."""
        self._give_up(error)
        self._ending = self._ending or error
        self._release_all()

    async def run(self) -> DropweightsError | None:
        """Answer all that is admitted. Return why the stream must end, unless its caller did."""
        self._reader = asyncio.create_task(self._read())
        try:
            while self._items or self._open:
                if self._items:
                    await self._write()
                else:
                    self._changed.clear()
                    await self._changed.wait()
        finally:
            self.end()
            self._release_all()
        return self._ending

    async def _write(self) -> None:
        """The oldest item's outcome, with those after it that are ready and fit its message."""
        if isinstance(oldest := self._items[0].work, Job):
            await oldest.future
        outcomes, size = list[bytes](), 0
        for item in takewhile(lambda it: it.ready, self._items):
            outcome = item.work.future.result() if isinstance(item.work, Job) else item.work
            if isinstance(outcome, DropweightsError):
                outcome = self._framing.failure(outcome, item.request_id)
            assert isinstance(outcome, bytes)
            if (size := size + len(outcome)) > self._framing.joined_bytes and outcomes:
                break
            outcomes.append(outcome)
        if not outcomes:  # It was abandoned meanwhile.
            return
        self.writing_since = monotonic()
        await self._context.write(b"".join(outcomes))
        self.writing_since = None
        for _ in range(min(len(outcomes), len(self._items))):
            self._release(self._items.popleft())
        if not self._items:
            self.idle_since = monotonic()

    def _release_all(self) -> None:
        while self._items:
            self._release(self._items.popleft())

    def _release(self, item: _Item) -> None:
        self._ahead -= item.weight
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
            if self._open:  # Otherwise the call has ended under a read.
                self.end(for_caller(error))
        self.end()

    def _give_up(self, error: DropweightsError) -> None:
        self.end(self._engine.refuse(error, self._call, monotonic()))

    async def _admit(self, content: bytes) -> None:
        engine, received = self._engine, monotonic()
        try:
            for message in self._framing.requests(content):
                try:
                    await engine.admission.wait_until_bulk(len(content), self._may_admit)
                    if not self._open:
                        return
                    work = enqueue(engine, message, self._call, received)
                except DropweightsError as error:
                    if len(self._items) >= self._window + _REFUSALS_AHEAD:
                        raise
                    work = engine.refuse(error, self._call, received)
                self._append(message.request_id[:MAX_REQUEST_ID], work)
        except DropweightsError as error:
            if self._framing.joined_bytes:
                # Nobody knows how many requests were lost, so later outcomes would be miscounted.
                self._give_up(error)
            else:
                self._append("", engine.refuse(error, self._call, received))
        if not self._items:
            self.idle_since = monotonic()

    def _may_admit(self) -> bool:
        has_place = self._engine.admission.has_bulk_place(alone=not self._items)
        return not self._open or (has_place and self._ahead < self._window)

    def _append(self, request_id: str, work: Job | DropweightsError) -> None:
        weight = 1.0
        if isinstance(work, Job):
            served = work.served
            if not served.loaded or served.release.manifest.preprocessing.tiled:
                weight = self._window / _SEGMENTATIONS_AHEAD
        self._ahead, self.idle_since = self._ahead + weight, None
        self._items.append(_Item(request_id, work, weight))
        self._changed.set()
