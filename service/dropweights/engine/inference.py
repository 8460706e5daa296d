"""From a batch of decoded images to their recorded answers, on a model's thread."""

from collections.abc import Sequence
from time import monotonic
from typing import cast

from dropweights.backends.protocol import Outputs
from dropweights.engine.faults import for_caller
from dropweights.engine.jobs import Job
from dropweights.errors import DeadlineError, DropweightsError
from dropweights.imaging.preprocessing import Pixels
from dropweights.monitoring.audit import Audit
from dropweights.monitoring.prometheus import Metrics
from dropweights.prediction import MapName
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire


def answer(jobs: list[Job], metrics: Metrics, audit: Audit | None) -> list[pb.PredictResponse]:
    """The jobs share a version. A segmentation comes alone."""
    served, inputs, start = jobs[0].served, [job.input for job in jobs], monotonic()
    name, predictor = served.name, served.predictor(crowded=served.jobs > len(jobs))
    for job in jobs:
        metrics.stage(name, "queue").observe(start - job.received - job.decoding)
    metrics.batch_size(name).observe(len(jobs))

    # The batch is worth running for as long as any of its callers still waits.
    deadlines = [job.call.deadline for job in jobs if job.call.deadline is not None]
    deadline = max(deadlines) if len(deadlines) == len(jobs) else None
    running = 0.0

    def run(pixels: Pixels) -> Outputs:
        nonlocal running
        if all(job.future.cancelled() for job in jobs):
            raise DeadlineError("nobody waits for this answer any longer")
        began = monotonic()
        try:
            return predictor.run(pixels, None if deadline is None else deadline - began)
        except DropweightsError as error:
            served.report(for_caller(error))
            raise
        finally:
            running += monotonic() - began

    maps = cast(Sequence[MapName], jobs[0].request.maps)
    predictions = predictor.answer(inputs, [job.request.samples for job in jobs], maps, run)
    decided = [(job, it, it.score) for job, it in zip(jobs, predictions, strict=True)]
    responses = [wire.to_response(it, job.request.request_id) for job, it, _ in decided]
    if audit:
        audit.record(decided)
    for _, prediction, score in decided:
        metrics.count(name, prediction, score)
    metrics.stage(name, "inference").observe(running)
    metrics.stage(name, "decide").observe(monotonic() - start - running)
    return responses
