"""From any exception to what a caller may see of it."""

import logging
import traceback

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
