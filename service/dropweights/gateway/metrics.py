"""The gateway's metrics. No label ever holds a peer's text."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from dropweights.gateway.negotiation import REJECTIONS


class GatewayMetrics:
    """Each counter is a dictionary by its label, so that every series starts at zero."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counters(name: str, text: str, label: str, *values: str) -> dict[str, Counter]:
            counter = Counter(f"dropweights_gateway_{name}", text, [label], registry=registry)
            return {value: counter.labels(value) for value in values}

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"dropweights_gateway_{name}", text, registry=registry)

        self.objects = counters(
            "objects",
            "Objects that peers sent.",
            *("outcome", "stored", "own_result", "no_room", "unreadable"),
        )
        self.rejections = counters(
            "rejections",
            "Associations that were rejected or aborted.",
            *("reason", *REJECTIONS, "tls", "protocol"),
        )
        self.series = counters(
            "series",
            "Series that settled, by what came of them.",
            *("outcome", "accept", "refer", "left_out", "repeated", "failed"),
        )
        self.deliveries = counters(
            "deliveries",
            "Attempts to send a result object.",
            *("outcome", "delivered", "refused", "postponed"),
        )
        self.waiting = gauge("waiting_series", "Series that are not yet answered and delivered.")
        self.overdue = gauge("overdue_seconds", "How long ago the oldest waiting series settled.")
        self.failed = gauge("failed_series", "Series that are kept until an operator acts.")
        self.room = gauge("room_bytes", "What the spool can take before it refuses images.")
