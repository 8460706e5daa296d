"""The threads of one loaded version, which take its jobs from images to recorded answers.

A hop between threads costs about as much as a small model does. So decoding threads hand straight
to the model's thread, a whole batch returns to the loop in one wake-up, and a quick model
decodes small files on its own threads, which also keeps its batches full.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

from dropweights.backends.protocol import Outputs
from dropweights.cores import available_cores
from dropweights.engine.admission import Admission
from dropweights.engine.batching import Batcher
from dropweights.engine.decoders import Decoders, looks_small
from dropweights.engine.faults import StallClock, for_caller
from dropweights.engine.jobs import Finish, Job, Outcome
from dropweights.engine.observers import Observer
from dropweights.engine.series_queue import SeriesQueue
from dropweights.engine.settings import EngineSettings
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DeadlineError, DropweightsError, OverloadedError
from dropweights.imaging.preprocessing import Pixels

_ORDINARY_PIXELS = 4096 * 4096
_TILES = (4, 64)
"""The areas at which a segmentation counts as medium, and as large."""
_LATEST_START = 0.9
"""Of a caller's time. In a long queue, every run would otherwise end just after its deadline."""


class Workers:
    """No thread is shared with another version, so one's long queue never holds up another's.

    A run that fails makes the version `suspect`, until `recheck` has run its canary. If that
    fails too, `fault` says why.
    """

    def __init__(
        self,
        served: ServedVersion,
        settings: EngineSettings,
        admission: Admission,
        observers: Sequence[Observer],
        finish: Finish,
    ) -> None:
        self._served, self._admission = served, admission
        self._observers, self._finish = observers, finish
        self.clock, self.suspect, self.fault = StallClock(), False, ""
        rule = served.release.manifest.preprocessing
        self._batcher: Batcher[Job] | None = None
        if rule.tiled:
            # A segmentation keeps its source's size, so it waits encoded, and the thread that
            # decodes it also runs it.
            ceilings, then = [tiles * math.prod(rule.shape[1:]) for tiles in _TILES], self._segment
            threads = served.concurrency
        else:
            self._batcher = Batcher(self._work, settings.max_batch, served.concurrency)
            ceilings, then, threads = [_ORDINARY_PIXELS], self._batch, available_cores()
        # At least two, so that one slow file does not hold up every other caller.
        threads = max(2, threads)
        self._decoders = Decoders(ceilings, threads, settings.limits, observers, then, finish)
        self._series: SeriesQueue | None = None
        self._open_series = partial(SeriesQueue, settings.limits, observers, self._segment, finish)

    def put(self, job: Job) -> None:
        if job.request.whole_series or self._served.release.manifest.reads_volumes:
            self._series = self._series or self._open_series()
            self._series.put(job)
        elif self._batcher and self._served.quick and looks_small(job.request.image):
            self._batch(job)
        else:
            self._decoders.put(job)

    def recheck(self) -> None:
        self.clock.start()
        try:
            self._served.predictor().check_canary()
            self.suspect, self.fault = False, ""
        except Exception as error:
            self.fault = self.fault or str(for_caller(error))
        self.clock.stop()

    def close(self) -> None:
        for part in (self._decoders, self._series, self._batcher):
            if part:
                part.close()

    def _batch(self, job: Job) -> None:
        assert self._batcher
        # A short file of many pixels comes back from the decoders, and must not wait twice.
        first, job.had_its_turn = job.had_its_turn, True
        job.wait_in(self._batcher, first)

    def _segment(self, job: Job) -> None:
        # Streams stop earlier, so that those which nobody reads leave room for single calls.
        unsent = self._admission.answer_bytes
        if unsent * (2 if job.call.bulk else 1) > self._admission.max_bytes:
            full = OverloadedError(f"{unsent:,} bytes of answers are still unread; try again later")
            return self._finish([job], [full])
        return self._work([job])

    def _work(self, queued: list[Job]) -> None:
        batch, now = [], monotonic()
        for job in queued:
            deadline = job.call.deadline
            if job.future.done():
                self._finish([job], [None])
            elif deadline and now - job.received > _LATEST_START * (deadline - job.received):
                late = DeadlineError("the deadline passed in the queue; allow a longer timeout")
                self._finish([job], [late])
            elif job.decoded or self._decoders.decode_small(job):
                batch.append(job)
        if batch:
            try:
                outcomes = self._answer(batch)
            except Exception as error:
                outcomes = [for_caller(error)] * len(batch)
            self.clock.stop()
            self._finish(batch, outcomes)

    def _answer(self, jobs: list[Job]) -> list[Outcome]:
        served, began, running = self._served, monotonic(), 0.0
        predictor = served.predictor(crowded=served.jobs > len(jobs))
        # The batch is worth running for as long as any of its callers still waits.
        deadlines = [job.call.deadline for job in jobs if job.call.deadline is not None]
        deadline = max(deadlines) if len(deadlines) == len(jobs) else None

        def run(pixels: Pixels) -> Outputs:
            nonlocal running
            if all(job.future.done() for job in jobs):
                raise DeadlineError("nobody waits for this answer any longer")
            start = self.clock.start()
            try:
                outputs = predictor.run(pixels, None if deadline is None else deadline - start)
            except Exception as error:
                self.suspect |= not isinstance(error, DeadlineError | OverloadedError)
                if isinstance(error, DropweightsError):
                    served.report(for_caller(error))
                raise
            running += self.clock.stop()
            return outputs

        samples, maps = [job.request.samples for job in jobs], jobs[0].request.maps
        if series := jobs[0].series:
            whole = predictor.answer_series(series, samples[0], maps, run)
            found = [whole if jobs[0].request.whole_series else replace(whole, series=None)]
        else:
            found = predictor.answer([job.input for job in jobs], samples, maps, run)
        found = [replace(it, answer_id=os.urandom(16).hex()) for it in found]
        answered = list(zip(jobs, found, strict=True))
        for observer in self._observers:
            answered = [(job, observer.review(job, it)) for job, it in answered]
        outcomes: list[Outcome] = [
            job.call.encode(it, job.request.request_id) if job.call.encode else it
            for job, it in answered
        ]
        self.clock.start()
        for observer in self._observers:
            observer.record(answered)
            observer.timed(jobs, began, running)
        return outcomes
