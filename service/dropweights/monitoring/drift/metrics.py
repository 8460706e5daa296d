"""The tests for shift as Prometheus sees them, read at each scrape."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dropweights.monitoring.drift.observer import Drift
from dropweights.uncertainty.shift import ALARM

_LABELS = ("model", "version", "scanner", "unit")


class DriftMetrics(Collector):
    def __init__(self, drift: Drift) -> None:
        self._drift = drift

    def collect(self) -> Iterator[Metric]:
        def family(name: str, text: str, labels: int = len(_LABELS)) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"dropweights_shift_{name}", text, labels=_LABELS[:labels])

        cases = family("cases", "Patients, or images of unknown patients, that the test counted.")
        evidence = family("evidence", "The evidence of a shift; the test fires at 1.")
        alarm = family("alarm", "1 once the test has fired.")
        suspended = family("suspended", "1 while the scanner's answers are referred.", 3)
        for tested, name, scanner in self._drift.scanners():
            labels = [tested.model, str(tested.version), name]
            suspended.add_metric(labels, self._drift.refers and scanner.shifted)
            for unit, test in (("patients", scanner.patients), ("images", scanner.images)):
                cases.add_metric([*labels, unit], test.counted)
                evidence.add_metric([*labels, unit], min(1, max(0, test.evidence / ALARM)))
                alarm.add_metric([*labels, unit], test.alarm is not None)
        unsaved = family("state_unsaved", "1 while --state-dir cannot be read or written.", 0)
        unsaved.add_metric([], self._drift.unsaved)
        yield from (cases, evidence, alarm, suspended, unsaved)
