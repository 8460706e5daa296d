"""How much the engine holds at once. Everything here runs on the event loop."""

import asyncio
from collections import Counter
from collections.abc import Callable

from dropweights.engine.jobs import Job
from dropweights.engine.settings import EngineSettings
from dropweights.errors import OverloadedError

_SHARE = 3


class Admission:
    """Counts each job until it has been worked on and its caller has released it.

    Shares are multiples of the room that is still free, so that no load takes all of it.
    Bulk work waits once it holds as much as is free.
    Among several models, one model's single calls are refused at three times what is free.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self.max_requests, self.max_bytes = settings.max_pending, settings.max_pending_bytes
        # Series that are being received leave room for single images.
        self._series_room = self.max_bytes * _SHARE // (_SHARE + 1)
        self.max_series_bytes = min(settings.max_series_bytes, self._series_room)
        self.requests = self.request_bytes = self.answer_bytes = 0
        # By model, and under None for all bulk work.
        self._requests: Counter[str | None] = Counter()
        self._bytes: Counter[str | None] = Counter()
        self._freed = asyncio.Event()

    @property
    def bytes(self) -> int:
        return self.request_bytes + self.answer_bytes

    def check_room(self) -> None:
        """What can be known before a request is read."""
        if self.requests >= self.max_requests:
            raise OverloadedError(f"{self.requests} images are already waiting; try again later")

    def admit(self, job: Job, among_several: bool) -> None:
        self.check_room()
        owner, size = _owner(job), job.held_bytes
        self._check_bytes(size)
        if among_several and owner and self._requests[owner]:
            free, free_bytes = (
                self.max_requests - self.requests,
                self.max_bytes - self.request_bytes,
            )
            too_many = self._requests[owner] + 1 > _SHARE * (free - 1)
            if too_many or self._bytes[owner] + size > _SHARE * (free_bytes - size):
                raise OverloadedError(f"the queue of {owner} is full; try again later")
        self._count(owner, 1, size)

    def check_series(self, size: int) -> None:
        """Refuse so many more bytes of a series that is being received."""
        if (held := self.request_bytes) + size > self._series_room:
            raise OverloadedError(f"{held:,} bytes of images are already waiting; try again later")

    def hold(self, size: int) -> None:
        """Count bytes that are not yet a job's, or with a negative size, stop counting them."""
        self.request_bytes += size
        self.notify()

    def end_work(self, job: Job, answer_bytes: int) -> None:
        self._count(_owner(job), 0, -job.held_bytes)
        job.worked, job.held_bytes = True, answer_bytes
        self.answer_bytes += answer_bytes
        self._settle(job)

    def release(self, job: Job) -> None:
        job.released = True
        self._settle(job)

    def bulk_may_read(self) -> bool:
        return self._bytes[None] + self.answer_bytes < self.max_bytes - self.bytes

    def has_bulk_place(self, alone: bool) -> bool:
        """An image that is `alone` in its stream does not wait for streams that have stalled."""
        return (0 if alone else self._requests[None]) < self.max_requests - self.requests

    async def wait_until_bulk(self, size: int, condition: Callable[[], bool]) -> None:
        """Like `until`, with `size` bytes counted as bulk work meanwhile."""
        if condition():
            return
        self._check_bytes(size)
        self._count(None, 0, size)
        try:
            await self.until(condition)
        finally:
            self._count(None, 0, -size)
            self.notify()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition that only `notify` can make true."""
        while not condition():
            await self._freed.wait()

    def notify(self) -> None:
        self._freed.set()
        self._freed.clear()

    def _check_bytes(self, size: int) -> None:
        """An empty engine takes any size, so that nothing is refused for ever."""
        if (held := self.request_bytes) and held + size > self.max_bytes:
            raise OverloadedError(f"{held:,} bytes of images are already waiting; try again later")

    def _count(self, owner: str | None, requests: int, size: int) -> None:
        self.requests += requests
        self.request_bytes += size
        self._requests[owner] += requests
        self._bytes[owner] += size

    def _settle(self, job: Job) -> None:
        if job.worked and job.released:
            self._count(_owner(job), -1, 0)
            self.answer_bytes -= job.held_bytes
        self.notify()


def _owner(job: Job) -> str | None:
    return None if job.call.bulk else job.served.name
