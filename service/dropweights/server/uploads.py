"""Receiving requests, so that neither large nor stalled ones stop the others.

A message's size is known only once all of it has arrived, and a read cannot be paused. So only a
few single calls read at once, which bounds the memory. Those that stall lose their turn and go on
beside the others, as streams always do, for as long as the process does not grow by much.
"""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count
from time import monotonic
from typing import TypeVar

import psutil

from dropweights.engine.admission import Admission
from dropweights.errors import DeadlineError, DropweightsError, OverloadedError, UnavailableError
from dropweights.server.settings import Settings

Message = TypeVar("Message")
GiveUp = Callable[[DropweightsError], None]
"""Ends a call with this error, after which its read returns by itself."""

_TICK_SECONDS, _TICKS_PER_ROUND = 0.05, 10
_TURN_SECONDS = 3
_PROGRESS_BYTES = 32 * 2**20
"""Growth in one round which shows that large uploads are moving."""
_IDLE_STREAM = 10
"""How many times longer than an upload a stream may wait for its next image."""


class Uploads:
    """`watch` must run beside it. `count` is the single calls that read, or wait to."""

    def __init__(self, settings: Settings, admission: Admission) -> None:
        self.count = 0
        self._settings, self._admission = settings, admission
        self._budget = settings.max_pending_bytes // 2
        self._at_once = max(4, self._budget // settings.max_message_bytes)
        self._turns = asyncio.Semaphore(self._at_once)
        # When each read began, oldest first.
        self._in_turn: dict[GiveUp, float] = {}
        self._slow: dict[GiveUp, float] = {}
        self._streams: dict[GiveUp, float] = {}
        self._moved, self._jammed_at = False, 0.0

    async def read_single(self, read: Callable[[], Awaitable[Message]], give_up: GiveUp) -> Message:
        self._admission.check_room()
        if self.count >= self._settings.max_pending:
            full = f"{self.count} requests are already being received; try again later"
            if not self._slow:
                raise OverloadedError(full)
            self._end(next(iter(self._slow)), OverloadedError(full))
        arrived = monotonic()
        self.count += 1
        try:
            await self._turns.acquire()
            self._in_turn[give_up] = monotonic()
            if arrived < self._jammed_at:
                self._end_turn(give_up)
            return await read()
        finally:
            self.count -= 1
            self._slow.pop(give_up, None)
            if self._in_turn.pop(give_up, None):
                self._moved = True
                self._turns.release()

    async def read_next(self, read: Callable[[], Awaitable[Message]], give_up: GiveUp) -> Message:
        """A stream takes no turn, since it is often idle."""
        self._streams[give_up] = monotonic()
        try:
            return await read()
        finally:
            self._streams.pop(give_up, None)

    async def watch(self) -> None:
        process, settings = psutil.Process(), self._settings
        lowest = before = process.memory_info().rss
        for tick in count():
            await asyncio.sleep(_TICK_SECONDS)
            resident = process.memory_info().rss
            unexplained, unpaced = resident - self._admission.bytes, [*self._slow, *self._streams]
            lowest = min(lowest, unexplained) if len(unpaced) > self._at_once else unexplained
            allowed = self._budget + len(self._in_turn) * settings.max_message_bytes
            if unexplained - lowest > allowed:
                for give_up in unpaced[self._at_once :]:
                    self._end(
                        give_up, OverloadedError("too much is being uploaded; try again later")
                    )
            if tick % _TICKS_PER_ROUND == 0:
                self._end_stalled(moving=self._moved or resident - before > _PROGRESS_BYTES)
                self._moved, before = False, resident

    def _end_stalled(self, moving: bool) -> None:
        now, limit = monotonic(), self._settings.stall_timeout
        turn = _TURN_SECONDS if moving else _TICK_SECONDS * _TICKS_PER_ROUND
        if overdue := _older(self._in_turn, now - turn):
            # Any number of those in the queue may stall too, so none of them waits for another.
            self._jammed_at = self._jammed_at if moving else now
            for give_up in overdue:
                self._end_turn(give_up)
        for give_up in _older(self._slow, now - limit):
            self._end(give_up, DeadlineError(f"the request did not arrive within {limit:g} s"))
        for give_up in _older(self._streams, now - limit * _IDLE_STREAM):
            self._end(give_up, UnavailableError("the stream was idle for too long; open a new one"))

    def _end_turn(self, give_up: GiveUp) -> None:
        self._slow[give_up] = self._in_turn.pop(give_up)
        self._turns.release()

    def _end(self, give_up: GiveUp, error: DropweightsError) -> None:
        self._slow.pop(give_up, None)
        self._streams.pop(give_up, None)
        give_up(error)


def _older(reads: dict[GiveUp, float], time: float) -> list[GiveUp]:
    return [give_up for give_up, began in reads.items() if began < time]
