"""When each series is next worked on. It is rebuilt from the spool at every start."""

from dataclasses import dataclass
from threading import Condition
from time import monotonic


@dataclass
class _Turn:
    """`settled` is when the series became ready, and None if it only awaits its deletion."""

    due: float
    settled: float | None
    tries: int = 0


class Schedule:
    """Hands each series to one worker at a time. An arrival always starts its wait anew."""

    def __init__(self, longest_pause: float) -> None:
        self._waiting: dict[str, _Turn] = {}
        self._resting: dict[str, _Turn] = {}
        self._taken: dict[str, _Turn] = {}
        self._changed, self._closed, self._longest_pause = Condition(), False, longest_pause

    def arrived(self, key: str, wait: float, unless_waiting: bool = False) -> None:
        with self._changed:
            due, before = monotonic() + wait, self._waiting.get(key)
            if before and unless_waiting:
                return
            self._resting.pop(key, None)
            self._waiting[key] = _Turn(due, due)
            if not before or due < before.due:
                self._changed.notify_all()

    def take(self) -> str | None:
        """Wait for the next series that is due, or return None once the schedule is closed."""
        with self._changed:
            while not self._closed:
                turns = (*self._waiting.items(), *self._resting.items())
                free = ((turn.due, key) for key, turn in turns if key not in self._taken)
                due, key = min(free, default=(monotonic() + 60, ""))
                if due <= monotonic():
                    among = self._waiting if key in self._waiting else self._resting
                    self._taken[key] = among.pop(key)
                    return key
                self._changed.wait(due - monotonic())
        return None

    def done(self, key: str, rest: float | None = None) -> None:
        """The series needs no more work, except for another look after `rest` seconds."""
        with self._changed:
            del self._taken[key]
            if rest is not None and key not in self._waiting:
                self._resting[key] = _Turn(monotonic() + rest, None)
            self._changed.notify_all()

    def postpone(self, key: str) -> None:
        """Try again later, twice as much later each time."""
        with self._changed:
            turn = self._taken.pop(key)
            pause = min(2 ** min(turn.tries, 20) / 4, self._longest_pause)
            later = _Turn(monotonic() + pause, turn.settled or monotonic(), turn.tries + 1)
            self._waiting.setdefault(key, later)
            self._changed.notify_all()

    def backlog(self) -> tuple[int, float]:
        """How many series have work left, and the seconds since the first of them settled."""
        with self._changed:
            turns = (self._waiting | self._taken).values()
            times = [turn.settled for turn in turns if turn.settled is not None]
        return len(times), max(0, monotonic() - min(times)) if times else 0

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
