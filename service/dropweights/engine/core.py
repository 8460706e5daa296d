"""The engine: requests in and predictions out, for any transport."""

import asyncio
import math
from collections.abc import Collection, Coroutine, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, Self

from threadpoolctl import threadpool_limits  # type: ignore[import-untyped, unused-ignore]

from dropweights.engine.admission import Admission
from dropweights.engine.batching import Batcher
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Call, Job, Outcome, Request
from dropweights.engine.observers import UNKNOWN_MODEL, Observer
from dropweights.engine.readiness import Readiness
from dropweights.engine.registry import Models
from dropweights.engine.settings import EngineSettings
from dropweights.engine.versions import ServedVersion
from dropweights.engine.workers import Workers
from dropweights.errors import DropweightsError, InputError, UnavailableError
from dropweights.limits import MAX_REQUEST_ID
from dropweights.prediction import Prediction

_WATCH_SECONDS = 0.125


class Engine:
    """Use it on one event loop, as `async with Engine(settings) as engine`."""

    def __init__(self, settings: EngineSettings, observers: Sequence[Observer] = ()) -> None:
        self.models, self.admission = Models(settings), Admission(settings)
        self.readiness = Readiness(self.models, observers, settings.stall_timeout)
        self._settings, self._observers = settings, observers
        self._loop = asyncio.get_running_loop()
        self._reloading = asyncio.Lock()
        self._jobs: set[Job] = set()
        self._workers: dict[ServedVersion, Workers] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Older versions load on first use, on a thread that no other caller waits for.
        self._loading = Batcher(self._load, size=1, threads=1)

    async def __aenter__(self) -> Self:
        # After each small product, the threads of NumPy's BLAS would spin on every other core.
        self._blas = threadpool_limits(1, "blas")
        self.readiness.inspect(self._workers)
        self._spawn(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.to_thread(self._close)
        self._blas.restore_original_limits()

    async def submit(self, request: Request, call: Call) -> Prediction:
        """Answer, or raise a `DropweightsError`. The call has no `encode`."""
        job = self.enqueue(request, call, monotonic())
        if isinstance(job, DropweightsError):
            raise job
        try:
            outcome = await job.future
        finally:
            self.release(job)
        if isinstance(outcome, DropweightsError):
            raise for_caller(outcome)
        assert isinstance(outcome, Prediction)
        return replace(outcome, request_id=request.request_id)

    def enqueue(self, request: Request, call: Call, received: float) -> Job | DropweightsError:
        """The first half of `submit`. `release` the job once its outcome is sent, or unwanted."""
        name = UNKNOWN_MODEL
        try:
            served = self.models.find(request.model, request.version)
            name = served.name
            for key in ("request_id", "patient_id"):
                if len(getattr(request, key)) > MAX_REQUEST_ID:
                    raise InputError(f"{key} is longer than {MAX_REQUEST_ID} characters")
            # A small file may wait as a much larger input. An unopened version goes by the default.
            known = served if served.loaded else self.models.find(name)
            rule = known.release.manifest.preprocessing
            size = request.size + math.prod(rule.shape) * rule.dtype.itemsize
            job = Job(request, call, served, self._loop.create_future(), received, size)
            self.admission.admit(job, among_several=len(self.models) > 1)
        except DropweightsError as error:
            return self.refuse(error, call, received, name)
        self._jobs.add(job)
        served.jobs += 1
        if served.loaded:
            self._route(job)
        else:
            job.wait_in(self._loading)
        return job

    def release(self, job: Job) -> None:
        """Give its share back. Work that has begun stops at its next step."""
        if not job.released:
            self.admission.release(job)
            job.future.cancel()
            if job.queue and job.queue.withdraw(job):
                self._deliver([job], [None])

    def refuse(
        self, error: DropweightsError, call: Call, received: float, name: str = UNKNOWN_MODEL
    ) -> DropweightsError:
        """Count a request that never became a job."""
        self.count(call, name, error.status, received)
        return for_caller(error)

    def count(self, call: Call, model: str, status: str | None, received: float) -> None:
        """Tell the observers how a request ended. Without a status, its caller left."""
        now = monotonic()
        if not status:
            # The caller's clock started first, so its cancellation arrives a little early.
            late = call.deadline is not None and now >= call.deadline - 0.05
            status = "DEADLINE_EXCEEDED" if late else "CANCELLED"
        for observer in self._observers:
            observer.finished(call, model, status, now - received)

    async def reload(self, only: Collection[str] | None = None) -> list[DropweightsError]:
        """Serve what the repository holds now, and return why any model stays as it was."""
        async with self._reloading:
            found, failures = await asyncio.to_thread(self.models.rescan, only)
            for served in self.models.adopt(found):
                self._spawn(self._retire(served))
        return failures

    def _close(self) -> None:
        self.models.close()
        self._loading.close()
        self.readiness.close()
        for workers in list(self._workers.values()):
            workers.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _retire(self, served: ServedVersion) -> None:
        await self.admission.until(lambda: not served.jobs)
        for part in (self._workers.pop(served, None), served):
            if part:
                await asyncio.to_thread(part.close)

    def _load(self, jobs: list[Job]) -> None:
        (job,) = jobs
        try:
            if not job.served.loaded:
                job.served.load()
            self._loop.call_soon_threadsafe(self._route, job)
        except Exception as error:
            self._finish(jobs, [for_caller(error)])

    def _route(self, job: Job) -> None:
        try:
            if (served := job.served) not in self._workers:
                self._workers[served] = Workers(
                    served, self._settings, self.admission, self._observers, self._finish
                )
            self._workers[served].put(job)
        except Exception as error:  # As when no thread can be started.
            self._deliver([job], [for_caller(error)])

    def _finish(self, jobs: list[Job], outcomes: Sequence[Outcome | None]) -> None:
        self._loop.call_soon_threadsafe(self._deliver, jobs, outcomes)

    def _deliver(self, jobs: list[Job], outcomes: Sequence[Outcome | None]) -> None:
        for job, outcome in zip(jobs, outcomes, strict=True):
            if job.worked:  # It was given up as stalled, and has returned after all.
                continue
            status, size = None, 0
            if outcome is not None and not job.future.done():
                job.future.set_result(outcome)
                status = outcome.status if isinstance(outcome, DropweightsError) else "OK"
                size = len(outcome) if isinstance(outcome, bytes) else 0
            self._jobs.remove(job)
            job.served.jobs -= 1
            job.drop_large_image()  # The answer may wait long for a slow reader.
            if job.decoded:
                del job.input
            job.series = None
            self.admission.end_work(job, size)
            self.count(job.call, job.served.name, status, job.received)

    async def _watch(self) -> None:
        while True:
            self.readiness.inspect(self._workers)
            for served, workers in self._workers.items():
                if workers.clock.stalled(self._settings.stall_timeout):
                    jobs = [job for job in self._jobs if job.served is served]
                    error = UnavailableError(f"{served.name} has stalled in this server; try again")
                    self._deliver(jobs, [error] * len(jobs))
            await asyncio.sleep(_WATCH_SECONDS)
