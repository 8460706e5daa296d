"""Where and when the codecs load. Importing pydicom imports every one that is installed."""

import re
import sys
import threading
from functools import cache

_PACKAGES = ("gdcm", "jpeg_ls", "openjpeg", "pylibjpeg")
# RLE and the JPEG family, but for baseline JPEG, which needs no worker.
_WORKER_SYNTAX = re.compile(rb"1\.2\.840\.10008\.1\.2\.(5|4\.(?!50))")
_importing = threading.Lock()


@cache
def load_pydicom() -> None:
    """Import pydicom, and with it GDCM.

    GDCM tries Python 2's module `dl`, and breaks on any folder of that name on `sys.path`.
    """
    with _importing:
        hidden = sys.modules.pop("dl", None)
        sys.modules["dl"] = None  # type: ignore[assignment]
        try:
            import pydicom  # noqa: F401
        finally:
            del sys.modules["dl"]
            if hidden:
                sys.modules["dl"] = hidden


def leave_codecs_to_workers() -> None:
    """Nearly halve the time that importing pydicom takes, in a process that is ours alone.

    A library must not call it: its caller's own use of pydicom would lose the codecs too.
    """
    for name in _PACKAGES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def anticipate(start: bytes) -> None:
    """If a file that starts so will need a worker, let one import pydicom while we do."""
    if "pydicom" not in sys.modules and _WORKER_SYNTAX.search(start):
        from dropweights.imaging.isolation import start_first_worker

        start_first_worker("dropweights.imaging.dicom.frames")
