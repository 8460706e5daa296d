"""Decoding threads, kept apart by image size."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

from dropweights.engine.batching import Batcher
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Finish, Job
from dropweights.engine.observers import Observer
from dropweights.errors import DropweightsError, ImageError, ImageTooLargeError
from dropweights.imaging.formats import HEAD, recognise
from dropweights.imaging.series.stack import Series
from dropweights.inputs import prepare
from dropweights.limits import Limits

SMALL_BYTES, SMALL_PIXELS = 2**16, 2**18

_log = logging.getLogger(__name__)


def looks_small(image: object) -> bool:
    """Whether it is a short file in a format that never needs a worker process, which may hang."""
    if not isinstance(image, bytes) or len(image) > SMALL_BYTES:
        return False
    return recognise(image[:HEAD]) in ("JPEG", "PNG")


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
        observers: Sequence[Observer],
        then: Callable[[Job], None],
        finish: Finish,
    ) -> None:
        self._observers, self._then, self._finish = observers, then, finish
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
        if not job.future.done():
            try:
                self._unpack(job, limits)
            except Exception as error:
                if larger and isinstance(error, ImageTooLargeError):
                    job.wait_in(larger)
                else:
                    self._finish([job], [for_caller(error)])
                return False
        if unwanted := job.future.done():
            self._finish([job], [None])
        return not unwanted

    def _unpack(self, job: Job, limits: Limits) -> None:
        request, predictor, start = job.request, job.served.predictor(), monotonic()
        predictor.task.check_request(request.maps, request.samples)
        rule = predictor.manifest.preprocessing
        assert not isinstance(request.image, Series | list)
        try:
            job.input = prepare(request.image, rule, request.frame, limits)
        except DropweightsError as error:
            if not isinstance(error, ImageError):
                _log.error("decoding failed in the server: %s", error, extra=job.served.names)
            raise
        job.decode_seconds = monotonic() - start
        for observer in self._observers:
            observer.decoded(job)
        job.drop_large_image()
