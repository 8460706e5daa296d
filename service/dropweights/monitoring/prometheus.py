"""What Prometheus sees. No label ever holds a caller's text."""

import math
from collections.abc import Mapping
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from dropweights.prediction import Decision, Prediction, Reason
from dropweights.release.manifest import Manifest

UNKNOWN_MODEL = "(unknown)"

_SECONDS = [digit * 10.0**power for power in range(-4, 2) for digit in (1, 2.5, 5)]
_UNCERTAINTY = [0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 3]
_NOVELTY = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 5, 10]


class Metrics:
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
            "dropweights_decisions", "Answers.", ["model", "decision"], registry=registry
        )
        reasons = Counter(
            "dropweights_referral_reasons",
            "Reasons given for referrals; one referral may have several.",
            ["model", "reason"],
            registry=registry,
        )
        uncertainty = Histogram(
            "dropweights_uncertainty",
            "The score that the release's threshold applies to.",
            ["model"],
            buckets=_UNCERTAINTY,
            registry=registry,
        )
        novelty = Histogram(
            "dropweights_novelty",
            "The distance from the training images; above 1 is unfamiliar.",
            ["model"],
            buckets=_NOVELTY,
            registry=registry,
        )
        reloads = Counter("dropweights_reloads", "Reloads.", ["outcome"], registry=registry)
        self.reloaded, self.reload_failed = reloads.labels("ok"), reloads.labels("failed")

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"dropweights_{name}", text, labels, registry=registry)

        self.ready = gauge("ready", "1 while readiness says SERVING.")
        self.pending_requests = gauge("pending_requests", "Images admitted and not yet answered.")
        self.pending_bytes = gauge("pending_bytes", "Their bytes, and those of unsent answers.")
        self._info = gauge("model_info", "The version that answers by default.", "model", "version")
        self._expected = gauge(
            "expected_referral_ratio", "The share of calibration images referred.", "model"
        )
        self._shown: dict[str, int] = {}
        # Looking a label set up costs more than observing, so each is looked up once.
        self.request = cache(requests.labels)
        self.stage = cache(stages.labels)
        self.batch_size = cache(batches.labels)
        self._decision = cache(decisions.labels)
        self._reason = cache(reasons.labels)
        self._uncertainty = cache(uncertainty.labels)
        self._novelty = cache(novelty.labels)

    def show_models(self, manifests: Mapping[str, Manifest]) -> None:
        """Describe the default versions, in place of any before them."""
        for model, version in self._shown.items():
            if model not in manifests or manifests[model].version != version:
                self._info.remove(model, version)
                self._expected.remove(model)
        self._shown = {model: manifest.version for model, manifest in manifests.items()}
        for model, manifest in manifests.items():
            self._info.labels(model, manifest.version).set(1)
            found = manifest.certificate
            accepted = found.images_accepted / found.images if found.images else 0
            self._expected.labels(model).set(1 - accepted)
            # Series start at zero, since `rate()` misses a series' first increment.
            self._uncertainty(model)
            self._novelty(model)
            for decision in get_args(Decision):
                self._decision(model, decision)
            for reason in get_args(Reason):
                self._reason(model, reason)

    def count(self, model: str, prediction: Prediction, score: float) -> None:
        self._decision(model, prediction.decision).inc()
        for reason in prediction.reasons:
            self._reason(model, reason).inc()
        if math.isfinite(score + prediction.novelty):  # One NaN would spoil the sums for good.
            self._uncertainty(model).observe(score)
            self._novelty(model).observe(prediction.novelty)
