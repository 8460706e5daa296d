"""Threads for whole series, kept apart from those for single images."""

from collections.abc import Callable, Sequence
from math import prod
from time import monotonic

import numpy as np

from dropweights.engine.batching import Batcher
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Finish, Job
from dropweights.engine.observers import Observer
from dropweights.errors import ImageError
from dropweights.imaging.series.search import one_series
from dropweights.inputs import ModelInput
from dropweights.limits import Limits

_ORDINARY_VOXELS = 2**23
_ORDINARY_THREADS = 2


class SeriesQueue:
    """A series waits encoded, and the thread that reads it also runs it, by calling `then`.

    Large series take turns on one thread, which bounds the memory, and no other waits for them.
    """

    def __init__(
        self,
        limits: Limits,
        observers: Sequence[Observer],
        then: Callable[[Job], None],
        finish: Finish,
    ) -> None:
        self._limits, self._observers, self._then, self._finish = limits, observers, then, finish
        self._ordinary = Batcher(self._sort, 1, _ORDINARY_THREADS)
        self._large: Batcher[Job] = Batcher(lambda jobs: then(jobs[0]), 1, 1)

    def put(self, job: Job) -> None:
        job.wait_in(self._ordinary)

    def close(self) -> None:
        self._ordinary.close()
        self._large.close()

    def _sort(self, jobs: list[Job]) -> None:
        (job,) = jobs
        if job.future.done():
            return self._finish(jobs, [None])
        request, start = job.request, monotonic()
        try:
            job.served.predictor().task.check_request(request.maps, request.samples)
            if request.frame is not None and not request.whole_series:
                raise ImageError("a 3D model reads a whole series; leave out the frame option")
            job.series = series = one_series(request.image, self._limits, request.frame)
            job.input = ModelInput(np.empty(0), series.header)
            job.decode_seconds = monotonic() - start
            for observer in self._observers:
                observer.decoded(job)
        except Exception as error:
            return self._finish(jobs, [for_caller(error)])
        if prod(series.shape) > _ORDINARY_VOXELS:
            return job.wait_in(self._large)
        return self._then(job)
