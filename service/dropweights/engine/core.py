"""A request's way from the event loop, through decoding and a shared batch, and back.

A hop between threads costs about as much as a small model does. So decoding threads hand straight
to the model's thread, a whole batch returns to the loop in one wake-up, and a light model
decodes small files on its own threads.
"""

import asyncio
from collections.abc import Sequence
from threading import Lock
from time import monotonic

from dropweights.cores import available_cores
from dropweights.engine.admission import Admission, Ticket
from dropweights.engine.batching import Batcher
from dropweights.engine.decoders import Decoders, looks_small
from dropweights.engine.faults import for_caller
from dropweights.engine.inference import answer
from dropweights.engine.jobs import Call, Job, Outcome
from dropweights.engine.registry import Models
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DeadlineError, DropweightsError, InputError, OverloadedError
from dropweights.monitoring.audit import Audit
from dropweights.monitoring.prometheus import UNKNOWN_MODEL, Metrics
from dropweights.monitoring.tracing import Tracing
from dropweights.server.settings import Settings
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire

_ORDINARY_PIXELS = 4096 * 4096
_TILES = (4, 64)
"""The areas at which a segmentation counts as medium, and as large."""
_LATEST_START = 0.9
"""Of a caller's time. In a long queue, every run would otherwise end just after its deadline."""


class Pipeline:
    """Create it, and submit to it, on the event loop."""

    def __init__(
        self,
        models: Models,
        metrics: Metrics,
        settings: Settings,
        audit: Audit | None,
        tracing: Tracing | None,
    ) -> None:
        self.admission, self.audit, self.tracing = Admission(settings), audit, tracing
        self._models, self._metrics, self._settings = models, metrics, settings
        metrics.pending_requests.set_function(lambda: self.admission.requests)
        metrics.pending_bytes.set_function(lambda: self.admission.bytes)
        self._loop = asyncio.get_running_loop()
        # Older versions load on first use, on a thread that no other caller waits for.
        self._loading = Batcher(self._load, size=1, threads=1)
        # At least two, so that one slow file does not hold up every other caller.
        threads = max(2, available_cores())
        self._decoders = Decoders(
            [_ORDINARY_PIXELS], threads, settings.limits, metrics, self._batch, self._finish
        )
        self._batchers: dict[ServedVersion, Batcher[Job]] = {}
        self._segmenters: dict[ServedVersion, Decoders] = {}
        self._opening = Lock()

    def submit(
        self, request: pb.PredictRequest, call: Call, ticket: Ticket, received: float
    ) -> Job | DropweightsError:
        """A later failure is the result of the job's future, never its exception."""
        name, size = UNKNOWN_MODEL, ticket.size
        try:
            served = self._models.find(request.model, request.version)
            name = served.name
            if len(request.request_id) > wire.MAX_REQUEST_ID:
                raise InputError(f"request_id is longer than {wire.MAX_REQUEST_ID} characters")
            # A small file may wait as a much larger input. An unopened version goes by the default.
            known = (served if served.loaded else self._models.find(name)).release.manifest
            ticket.weigh(known.preprocessing.channels * known.preprocessing.size**2)
        except DropweightsError as error:
            return self.refuse(error, call, received, name)
        job = Job(request, call, served, ticket, self._loop.create_future(), received, size)
        ticket.begin_work()
        served.jobs += 1
        if served.loaded:
            self._route(job)
        else:
            job.wait_in(self._loading)
        return job

    def refuse(
        self, error: DropweightsError, call: Call, received: float, name: str = UNKNOWN_MODEL
    ) -> DropweightsError:
        """Count a request that never became a job."""
        self._observe(name, call, error.status, received)
        return for_caller(error)

    def withdraw(self, job: Job) -> None:
        """Nobody waits for it any longer. Work that has begun stops at its next step."""
        job.future.cancel()
        if job.queue and job.queue.withdraw(job):
            self._deliver([job], [None])

    async def retire(self, served: ServedVersion) -> None:
        """Free a version that `Models` no longer gives out, once its last job is done."""
        await self.admission.until(lambda: not served.jobs)
        for part in (self._batchers.pop(served, None), self._segmenters.pop(served, None), served):
            if part:
                await asyncio.to_thread(part.close)

    def close(self) -> None:
        self._loading.close()
        for decoders in (self._decoders, *self._segmenters.values()):
            decoders.close()
        for batcher in list(self._batchers.values()):
            batcher.close()

    def _load(self, jobs: list[Job]) -> None:
        (job,) = jobs
        try:
            if not job.served.loaded:
                job.served.load()
        except Exception as error:
            return self._finish(jobs, [for_caller(error)])
        return self._route(job)

    def _route(self, job: Job) -> None:
        served, manifest = job.served, job.served.release.manifest
        if not manifest.preprocessing.tiled:
            together = served.light and looks_small(job)
            return self._batch(job) if together else self._decoders.put(job)
        # A segmentation keeps its source's size, so it waits encoded, and the thread that decodes
        # it also runs it.
        with self._opening:
            if served not in self._segmenters:
                self._segmenters[served] = Decoders(
                    [tiles * manifest.preprocessing.size**2 for tiles in _TILES],
                    max(2, served.concurrency),
                    self._settings.limits,
                    self._metrics,
                    self._segment,
                    self._finish,
                )
        return self._segmenters[served].put(job)

    def _batch(self, job: Job) -> None:
        served, size = job.served, self._settings.max_batch
        with self._opening:
            if served not in self._batchers:
                self._batchers[served] = Batcher(self._infer, size, served.concurrency)
        # A short file of many pixels comes back from the decoders, and must not wait twice.
        first, job.had_its_turn = job.had_its_turn, True
        job.wait_in(self._batchers[served], first)

    def _segment(self, job: Job) -> None:
        if (unsent := self.admission.answer_bytes) > self.admission.max_bytes:
            full = OverloadedError(f"{unsent:,} bytes of answers are still unread; try again")
            return self._finish([job], [full])
        return self._infer([job])

    def _infer(self, queued: list[Job]) -> None:
        batch, now = [], monotonic()
        for job in queued:
            deadline = job.call.deadline
            if job.future.cancelled():
                self._finish([job], [None])
            elif deadline and now - job.received > _LATEST_START * (deadline - job.received):
                self._finish([job], [DeadlineError("the time ran out in the queue; allow more")])
            elif job.decoded or self._decoders.decode_small(job):
                batch.append(job)
        if batch:
            try:
                outcomes: Sequence[Outcome] = answer(batch, self._metrics, self.audit)
            except Exception as error:
                outcomes = [for_caller(error)] * len(batch)
            self._finish(batch, outcomes)

    def _finish(self, jobs: list[Job], outcomes: Sequence[Outcome | None]) -> None:
        self._loop.call_soon_threadsafe(self._deliver, jobs, outcomes)

    def _deliver(self, jobs: list[Job], outcomes: Sequence[Outcome | None]) -> None:
        for job, outcome in zip(jobs, outcomes, strict=True):
            size, deadline = 0, job.call.deadline
            if outcome is None or job.future.cancelled():
                # The caller's clock started first, so its cancellation arrives a little early.
                late = deadline is not None and monotonic() >= deadline - 0.05
                status = "DEADLINE_EXCEEDED" if late else "CANCELLED"
            else:
                job.future.set_result(outcome)
                status = outcome.status if isinstance(outcome, DropweightsError) else "OK"
                if isinstance(outcome, pb.PredictResponse):
                    size = outcome.ByteSize()
            job.served.jobs -= 1
            job.let_go()
            job.ticket.end_work(size)
            self._observe(job.served.name, job.call, status, job.received)

    def _observe(self, model: str, call: Call, status: str, received: float) -> None:
        seconds = monotonic() - received
        self._metrics.request(model, call.method, status).observe(seconds)
        if self.tracing:
            self.tracing.record(call, model, status, seconds)
