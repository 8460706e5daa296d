"""How much the server holds at once. Everything here runs on the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from dropweights.errors import DeadlineError, OverloadedError
from dropweights.server.settings import Settings

UPLOAD_SECONDS = 60


class Admission:
    """Counts images from before they are read until their answers are sent.

    Streams get half of each limit and wait for it. Single calls get the rest, and are refused.
    """

    def __init__(self, settings: Settings) -> None:
        self.max_requests, self.max_bytes = settings.max_pending, settings.max_pending_bytes
        self.max_streams = max(4, settings.max_pending // 16)
        self.requests = self.request_bytes = self.answer_bytes = 0
        self.bulk_requests = self.bulk_bytes = 0
        # A message's size is known only once it has arrived, so only a few may be on their way.
        self._uploads = asyncio.Semaphore(max(8, 2 * self.max_bytes // settings.max_message_bytes))
        self._freed = asyncio.Event()

    @property
    def bytes(self) -> int:
        return self.request_bytes + self.answer_bytes

    async def upload(self, read: Callable[[], Awaitable[Any]]) -> Any:
        try:
            async with self._uploads, asyncio.timeout(UPLOAD_SECONDS):
                return await read()
        except TimeoutError:
            raise DeadlineError(f"the request took over {UPLOAD_SECONDS} s to arrive") from None

    def bulk_may_read(self) -> bool:
        return self.bulk_bytes * 2 < self.max_bytes and self.bytes < self.max_bytes

    def bulk_may_enter(self, first: bool) -> bool:
        """The `first` of a stream need not wait for streams that have stalled."""
        share = first or self.bulk_requests * 2 < self.max_requests
        return share and self.requests < self.max_requests

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition that only `notify` can make true."""
        while not condition():
            await self._freed.wait()

    def notify(self) -> None:
        self._freed.set()
        self._freed.clear()


class Ticket:
    """One image's share, which returns once the call and the workers have both let go."""

    __slots__ = ("_admission", "_answer", "_bulk", "_entered", "_holders", "size")

    def __init__(self, admission: Admission, bulk: bool) -> None:
        self._admission, self._bulk = admission, bulk
        self._entered, self._holders, self.size, self._answer = False, 1, 0, 0

    def enter(self) -> None:
        admission = self._admission
        if admission.requests >= admission.max_requests:
            raise OverloadedError(f"{admission.requests} images are already waiting; try again")
        self._entered = True
        admission.requests += 1
        admission.bulk_requests += self._bulk

    def weigh(self, size: int) -> None:
        """Add bytes. An empty server takes any number, so that nothing is refused for ever."""
        held = self._admission.bytes
        if held > self.size and held + size > self._admission.max_bytes:
            raise OverloadedError(f"{held:,} bytes are already waiting; try again")
        self.resize(self.size + size)

    def begin_work(self) -> None:
        self._holders += 1

    def end_work(self, answer_bytes: int) -> None:
        self.resize(0)
        self._answer = answer_bytes
        self._admission.answer_bytes += answer_bytes
        self.release()

    def release(self, _: object = None) -> None:
        admission = self._admission
        self._holders -= 1
        if not self._holders:
            self.resize(0)
            admission.answer_bytes -= self._answer
            admission.requests -= self._entered
            admission.bulk_requests -= self._entered and self._bulk
        admission.notify()

    def resize(self, size: int) -> None:
        change, self.size = size - self.size, size
        self._admission.request_bytes += change
        self._admission.bulk_bytes += change * self._bulk
