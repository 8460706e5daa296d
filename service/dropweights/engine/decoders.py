"""Decoding threads, kept apart by image size."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

from dropweights.engine.batching import Batcher
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Finish, Job
from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.imaging.formats import HEAD, recognise
from dropweights.inputs import prepare
from dropweights.limits import Limits
from dropweights.monitoring.prometheus import Metrics
from dropweights.v1 import wire

SMALL_BYTES, SMALL_PIXELS = 2**16, 2**18


def looks_small(job: Job) -> bool:
    """Whether it is a short file in a format that never needs a worker process, which may hang."""
    return job.size <= SMALL_BYTES and recognise(job.request.image[:HEAD]) in ("JPEG", "PNG")


class Decoders:
    """`threads` threads for each of the `ceilings`, in pixels, and one for anything larger.

    An image that its header shows to be too large for one group moves to the next, still encoded.
    So a small image never waits for a large one, and only one of the largest is ever unpacked.
    `then`, which must not raise, is called on the same thread with each decoded job.
    """

    def __init__(
        self,
        ceilings: Sequence[int],
        threads: int,
        limits: Limits,
        metrics: Metrics,
        then: Callable[[Job], None],
        finish: Finish,
    ) -> None:
        self._metrics, self._then, self._finish = metrics, then, finish
        self._small = replace(limits, max_pixels=min(limits.max_pixels, SMALL_PIXELS))
        lower = [replace(limits, max_pixels=it) for it in ceilings if it < limits.max_pixels]
        self._groups = [Batcher(partial(self._decode, limits, None), 1, 1 if lower else threads)]
        for reduced in reversed(lower):
            work = partial(self._decode, reduced, self._groups[0])
            self._groups.insert(0, Batcher(work, 1, threads))

    def put(self, job: Job) -> None:
        job.wait_in(self._groups[0])

    def decode_small(self, job: Job) -> bool:
        """Decode on the calling thread. If this is False, the job was finished or handed on."""
        return self._attempt(job, self._small, self._groups[0])

    def close(self) -> None:
        for group in self._groups:
            group.close()

    def _decode(self, limits: Limits, larger: Batcher[Job] | None, jobs: list[Job]) -> None:
        (job,) = jobs
        if self._attempt(job, limits, larger):
            self._then(job)

    def _attempt(self, job: Job, limits: Limits, larger: Batcher[Job] | None) -> bool:
        if not job.future.cancelled():
            start = monotonic()
            try:
                _unpack(job, limits)
            except Exception as error:
                if larger and isinstance(error, ImageTooLargeError):
                    job.wait_in(larger)
                else:
                    self._finish([job], [for_caller(error)])
                return False
            job.decoding = monotonic() - start
            self._metrics.stage(job.served.name, "decode").observe(job.decoding)
        if cancelled := job.future.cancelled():
            self._finish([job], [None])
        return not cancelled


def _unpack(job: Job, limits: Limits) -> None:
    request, manifest = job.request, job.served.predictor().manifest
    job.served.predictor().task.check_request(request.maps, request.samples)
    if not request.WhichOneof("source"):
        raise ImageError("the request has no image; set its `image` or its `pixels`")
    raw = request.HasField("pixels")
    image = wire.from_raw_pixels(request.pixels) if raw else request.image
    frame = request.frame if request.HasField("frame") else None
    job.input = prepare(image, manifest.preprocessing, frame, limits)
    if job.call.caller:
        job.digest = hashlib.sha256(image if isinstance(image, bytes) else image.data).hexdigest()
