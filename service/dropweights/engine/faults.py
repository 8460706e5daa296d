"""The server's own faults: what a caller may see of one, and work that never returns."""

import logging
import traceback
from threading import get_ident
from time import monotonic

from dropweights.errors import DropweightsError

_log = logging.getLogger(__name__)


def for_caller(error: Exception) -> DropweightsError:
    """A fresh error, without a traceback that would keep the image alive."""
    if isinstance(error, DropweightsError):
        return type(error)(str(error))
    # A library's message may quote the file, so only the kind and the place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    _log.error("unexpected %s", type(error).__name__, extra={"place": place})
    return DropweightsError("the server failed unexpectedly; its log says where")


class StallClock:
    """Times the steps that can hang, on any number of threads."""

    def __init__(self) -> None:
        self._since: dict[int, float] = {}
        self._longest = 0.0

    def start(self) -> float:
        now = self._since[get_ident()] = monotonic()
        return now

    def stop(self) -> float:
        now = monotonic()
        seconds = now - self._since.pop(get_ident(), now)
        # It fades, so that one stall which ended does not excuse the next.
        self._longest = max(self._longest * 0.99, seconds)
        return seconds

    def stalled(self, seconds: float) -> bool:
        """Whether a step has taken this long, and far longer than a slow model's usually do."""
        now = monotonic()
        return now - min(self._since.copy().values(), default=now) > max(seconds, 3 * self._longest)
