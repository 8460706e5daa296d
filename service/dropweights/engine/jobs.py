"""One image on its way through the engine."""

import asyncio
import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from dropweights.engine.batching import Batcher
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DropweightsError
from dropweights.imaging.series.stack import Series, Source
from dropweights.inputs import ModelInput
from dropweights.prediction import MapName, Prediction

Outcome = Prediction | bytes | DropweightsError
"""A prediction, or what the call's `encode` made of it, or the reason why there is none."""


@dataclass(slots=True)
class Request:
    """`image` is a file's bytes, or pixels, or a whole series or its files' bytes.

    Version 0 is the pinned one, or else the live one.
    `patient_id` takes the place of a DICOM header's, and is never written or logged in clear.
    """

    model: str
    image: bytes | NDArray[Any] | Series | list[bytes]
    version: int = 0
    frame: int | None = None
    samples: bool = False
    maps: Collection[MapName] = ()
    request_id: str = ""
    patient_id: str = field(default="", repr=False)

    @property
    def whole_series(self) -> bool:
        return isinstance(self.image, Series | list)

    @property
    def size(self) -> int:
        """The bytes that it holds in memory."""
        image = self.image
        if isinstance(image, Series | list):
            return sum(len(file) for file in _files(image) if isinstance(file, bytes))
        return len(image) if isinstance(image, bytes) else image.nbytes

    def sha256(self) -> str:
        """Of the file or pixels. For several files, of their own digests in ascending order."""
        image = self.image
        if isinstance(image, Series | list):
            first, *others = digests = sorted(map(_digest, _files(image)))
            return (_digest(b"".join(digests)) if others else first).hex()
        return _digest(image if isinstance(image, bytes) else image.tobytes()).hex()


def _files(series: Series | list[bytes]) -> Sequence[Source]:
    return series.sources if isinstance(series, Series) else series


def _digest(file: Source) -> bytes:
    if isinstance(file, bytes):
        return hashlib.sha256(file).digest()
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


@dataclass(slots=True)
class Call:
    """What the images of one call share.

    `bulk` work gives way to other work, and `deadline` is in monotonic time. `encode` gets each
    prediction and its request id on a model's thread, which keeps serialisation off the event
    loop. `caller` is for the audit log, and `trace` holds the headers that name a parent span.
    """

    method: str
    bulk: bool = False
    deadline: float | None = None
    encode: Callable[[Prediction, str], bytes] | None = None
    caller: dict[str, str | None] | None = None
    trace: dict[str, str] | None = None


@dataclass(slots=True, eq=False)
class Job:
    """`future` gets the outcome as its result, even a failure. Once it is done, work stops.

    `held_bytes` is what admission counts for it: first its image and input, and then its answer.
    Once a `series` is found, `input` holds its header, and no pixels.
    """

    request: Request
    call: Call
    served: ServedVersion
    future: asyncio.Future[Outcome]
    received: float
    held_bytes: int
    worked: bool = False
    released: bool = False
    queue: "Batcher[Job] | None" = None
    had_its_turn: bool = False
    decode_seconds: float = 0
    image_sha256: str = ""
    series: Series | None = None
    input: ModelInput = field(init=False)

    @property
    def decoded(self) -> bool:
        return hasattr(self, "input")

    def wait_in(self, queue: "Batcher[Job]", first: bool = False) -> None:
        self.queue = queue
        queue.put(self, self.call.bulk, first)

    def drop_large_image(self) -> None:
        if self.request.size > 2**16:
            self.request = replace(self.request, image=b"")


Finish = Callable[[list[Job], Sequence[Outcome | None]], None]
"""Hands outcomes back from any thread. None is for a job that nobody waits for."""
