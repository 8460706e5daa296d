"""What Prometheus sees. No label ever holds a caller's text."""

import math
from collections.abc import Sequence
from functools import cache
from time import monotonic
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from dropweights.engine.core import Engine
from dropweights.engine.jobs import Call, Job
from dropweights.engine.observers import Answered, Observer
from dropweights.prediction import Decision, Reason

_SECONDS = [digit * 10.0**power for power in range(-4, 2) for digit in (1, 2.5, 5)]
_UNCERTAINTY = [0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 3]
_NOVELTY = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 5, 10]


class ServerMetrics(Observer):
    """One server's metrics, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Histogram(
            "dropweights_request_duration_seconds",
            "From receiving an image to having its answer or its error.",
            ["model", "method", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        stages = Histogram(
            "dropweights_stage_duration_seconds",
            "Time in a stage: per image for decode and queue, per batch for inference and decide.",
            ["model", "stage"],
            buckets=_SECONDS,
            registry=registry,
        )
        batches = Histogram(
            "dropweights_batch_size",
            "Images per call to the backend.",
            ["model"],
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        decisions = Counter(
            "dropweights_decisions",
            "Answers, by decision.",
            ["model", "version", "decision"],
            registry=registry,
        )
        reasons = Counter(
            "dropweights_referral_reasons",
            "Reasons given for referrals; one referral may have several.",
            ["model", "version", "reason"],
            registry=registry,
        )
        uncertainty = Histogram(
            "dropweights_uncertainty",
            "The score that the release's threshold applies to.",
            ["model", "version"],
            buckets=_UNCERTAINTY,
            registry=registry,
        )
        novelty = Histogram(
            "dropweights_novelty",
            "The distance from the training images; above 1 is unfamiliar.",
            ["model", "version"],
            buckets=_NOVELTY,
            registry=registry,
        )
        reloads = Counter(
            "dropweights_reloads", "Reloads, by outcome.", ["outcome"], registry=registry
        )
        self.reloaded, self.reload_failed = reloads.labels("ok"), reloads.labels("failed")

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"dropweights_{name}", text, labels, registry=registry)

        self.ready = gauge("ready", "1 while readiness says SERVING.")
        self.uploads = gauge("uploads", "Single calls whose request has not arrived in full.")
        self.open_streams = gauge("open_streams", "Streams that are open.")
        self._faulty = gauge("cannot_answer", "1 while a fault in the server stops answers.")
        self._pending = gauge("pending_requests", "Images admitted and not yet answered.")
        self._bytes = gauge("pending_bytes", "Bytes of admitted images and of unsent answers.")
        self._info = gauge("model_info", "The version that answers by default.", "model", "version")
        self._expected = gauge(
            "expected_referral_ratio",
            "The share of calibration images referred.",
            "model",
            "version",
        )
        self._tested = gauge(
            "shift_tested", "1 if the version has reference scores.", "model", "version"
        )
        self._shown: dict[str, int] = {}
        # Looking a label set up costs more than observing, so each is looked up once.
        self._request = cache(requests.labels)
        self._stage = cache(stages.labels)
        self._batch_size = cache(batches.labels)
        self._decision = cache(decisions.labels)
        self._reason = cache(reasons.labels)
        self._uncertainty = cache(uncertainty.labels)
        self._novelty = cache(novelty.labels)

    def show(self, engine: Engine) -> None:
        """Follow its gauges, and describe its default versions in place of any before them."""
        self._pending.set_function(lambda: engine.admission.requests)
        self._bytes.set_function(lambda: engine.admission.bytes)
        self._faulty.set_function(lambda: bool(engine.readiness.problems))
        manifests = {served.name: served.release.manifest for served in engine.models}
        for model, version in self._shown.items():
            if model not in manifests or manifests[model].version != version:
                for each in (self._info, self._expected, self._tested):
                    each.remove(model, version)
        self._shown = {model: manifest.version for model, manifest in manifests.items()}
        for served in engine.models:
            labels, found = (served.name, served.number), manifests[served.name].certificate
            self._info.labels(*labels).set(1)
            self._tested.labels(*labels).set(bool(served.rankings))
            accepted = found.images_accepted / found.images if found.images else 0
            self._expected.labels(*labels).set(1 - accepted)
            # Series start at zero, since `rate()` misses a series' first increment.
            self._uncertainty(*labels)
            self._novelty(*labels)
            for decision in get_args(Decision):
                self._decision(*labels, decision)
            for reason in get_args(Reason):
                self._reason(*labels, reason)

    def decoded(self, job: Job) -> None:
        self._stage(job.served.name, "decode").observe(job.decode_seconds)

    def record(self, answered: Answered) -> None:
        for job, prediction in answered:
            labels = job.served.name, job.served.number
            self._decision(*labels, prediction.decision).inc()
            for reason in prediction.reasons:
                self._reason(*labels, reason).inc()
            if math.isfinite(prediction.score + prediction.novelty):  # A NaN would spoil the sums.
                self._uncertainty(*labels).observe(prediction.score)
                self._novelty(*labels).observe(prediction.novelty)

    def timed(self, jobs: Sequence[Job], began: float, running: float) -> None:
        model = jobs[0].served.name
        for job in jobs:
            self._stage(model, "queue").observe(began - job.received - job.decode_seconds)
        self._batch_size(model).observe(len(jobs))
        self._stage(model, "inference").observe(running)
        self._stage(model, "decide").observe(monotonic() - began - running)

    def finished(self, call: Call, model: str, status: str, seconds: float) -> None:
        self._request(model, call.method, status).observe(seconds)
