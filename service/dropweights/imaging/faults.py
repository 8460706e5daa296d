"""Whose fault a failure is: the file's, or ours. Neither answer quotes the file."""

import logging
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import walk_tb
from typing import TypeVar

from dropweights.errors import DropweightsError, ImageError, ImageTooLargeError
from dropweights.imaging.checks import damaged, unreadable

T = TypeVar("T")

_log = logging.getLogger(__name__)
_PARSERS = ("PIL", "nibabel", "pydicom", "simplejpeg", "tifffile")
_BAD_VALUE = (
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
    *(struct.error, zlib.error),
)


def guarded(work: Callable[[], T], parsing: str | None = None) -> T:
    """Call `work`, and raise its failure as a `DropweightsError`. Our own faults are logged.

    `parsing` names the file, if `work` hands one to a library that may refuse it.
    """
    try:
        return work()
    except Exception as error:
        failure = explain(error, parsing)
    if not isinstance(failure, ImageError):
        _log.error("An image could not be prepared: %s", failure)
    raise failure  # Out here, the library's exception is kept neither as cause nor as context.


def explain(error: Exception, parsing: str | None) -> DropweightsError:
    """A fresh error without a traceback, which would keep the file's bytes alive."""
    if isinstance(error, DropweightsError):
        return type(error)(*error.args)
    if isinstance(error, MemoryError):
        return ImageTooLargeError("the image needs more memory than there is; send a smaller one")
    frames = [
        (str(frame.f_globals.get("__name__")), frame.f_code.co_name, line)
        for frame, line in walk_tb(error.__traceback__)
    ]
    importing = isinstance(error, ImportError) or any(name == "<module>" for _, name, _ in frames)
    if parsing and not importing and any(module.startswith(_PARSERS) for module, _, _ in frames):
        return unreadable(parsing)
    module, _, line = frames[-1]
    remedy = "check the installation" if importing else "please report this"
    return DropweightsError(
        f"dropweights failed through no fault of the image ({type(error).__name__} in {module}, "
        f"line {line}); {remedy}"
    )


@contextmanager
def interpreting(what: str) -> Iterator[None]:
    """For code that computes with a header's values, which may be missing or of any type."""
    try:
        yield
    except _BAD_VALUE:
        raise damaged(what) from None
