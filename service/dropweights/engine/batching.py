"""Threads that take work from a queue, as much at a time as is already waiting."""

import math
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread, get_ident
from time import monotonic
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)

URGENT_TURNS = 4
"""Urgent batches in a row before waiting bulk work gets one."""
_ALERT_SECONDS = 1.0
"""For this long after an urgent item, bulk batches are short, since a run cannot be interrupted."""
_CLOSING_SECONDS = 2.0


class Batcher(Generic[Item]):
    """Calls `work`, which must not raise, with up to `size` items, urgent ones before bulk.

    Nothing waits for company: a batch is whatever arrived while the threads were busy. Idle
    threads each get an equal share of it.
    """

    def __init__(self, work: Callable[[list[Item]], None], size: int, threads: int) -> None:
        self._work, self._size = work, size
        # Items wait where they can be withdrawn. Threads sleep on a queue with a token for each,
        # which costs far less than a condition variable.
        self._urgent: OrderedDict[Item, bool] = OrderedDict()
        self._bulk: OrderedDict[Item, bool] = OrderedDict()
        self._tokens: SimpleQueue[None] = SimpleQueue()
        self._idle: set[int] = set()
        self._streak, self._alert_until, self._closing = 0, 0.0, False
        self._threads = [Thread(target=self._serve, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def __contains__(self, item: Item) -> bool:
        return item in self._urgent or item in self._bulk

    def put(self, item: Item, bulk: bool = False, first: bool = False) -> None:
        queue = self._bulk if bulk else self._urgent
        queue[item] = True
        if first:
            with suppress(KeyError):  # A thread has taken it already.
                queue.move_to_end(item, last=False)
        self._tokens.put(None)

    def withdraw(self, item: Item) -> bool:
        """Whether it was still waiting. If so, `work` never sees it."""
        return self._urgent.pop(item, False) or self._bulk.pop(item, False)

    def close(self) -> None:
        """Finish what is queued, and stop. A thread that is stuck is left behind."""
        self._closing = True
        self._tokens.put(None)
        for thread in self._threads:
            thread.join(_CLOSING_SECONDS)

    def _serve(self) -> None:
        if sys.platform == "linux":
            # The same share of a core, but waking does not push the event loop off it. Otherwise
            # a busy server takes calls in one by one, and neither batches nor refuses them.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        while not self._closing or self._urgent or self._bulk:
            self._idle.add(get_ident())
            self._tokens.get()
            self._idle.remove(get_ident())
            if batch := self._take():
                self._work(batch)
                del batch  # An idle thread must not keep images alive.
        self._tokens.put(None)  # The next thread's turn to stop.

    def _take(self) -> list[Item]:
        if self._urgent and not (self._bulk and self._streak >= URGENT_TURNS):
            queue, size = self._urgent, self._size
            self._streak = self._streak + 1 if self._bulk else 0
            self._alert_until = monotonic() + _ALERT_SECONDS
        else:
            queue, self._streak = self._bulk, 0
            size = self._size // 4 if monotonic() < self._alert_until else self._size
        size = min(size, math.ceil(len(queue) / (1 + len(self._idle))))
        batch = []
        try:
            batch.append(queue.popitem(last=False)[0])
            with suppress(Empty):
                while queue and len(batch) < size:
                    self._tokens.get_nowait()
                    batch.append(queue.popitem(last=False)[0])
        except KeyError:
            # Withdrawn, or taken by another thread. The token may then be another item's.
            if self._urgent or self._bulk:
                self._tokens.put(None)
        if self._closing:
            self._tokens.put(None)  # The one that `close` sent may have gone into this batch.
        return batch
