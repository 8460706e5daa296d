"""The server's own log: a JSON object per line on standard error."""

import logging
import select

from pythonjsonlogger.json import JsonFormatter


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        """A line is dropped while nothing reads the pipe, which would stop the whole server."""
        if select.select([], [2], [], 0)[1]:
            super().emit(record)


def log_as_json() -> None:
    handler = _Handler()
    names = {"levelname": "level", "name": "logger"}
    fields = "%(levelname)s %(name)s %(message)s"
    handler.setFormatter(JsonFormatter(fields, rename_fields=names, timestamp="time"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    # Libraries stay at warnings: below that, some of them quote the files that they read.
    logging.getLogger("dropweights").setLevel(logging.INFO)
