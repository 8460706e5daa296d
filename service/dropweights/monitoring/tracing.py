"""An OpenTelemetry span per image, where the standard `OTEL_*` variables name a collector."""

import logging
import os
from importlib import import_module
from time import time_ns

from dropweights.engine.jobs import Call
from dropweights.engine.observers import Observer
from dropweights.errors import InputError

_EXPORTERS = {"grpc": "grpc", "http/protobuf": "http"}
_OUR_FAULTS = ("INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED", "FAILED_PRECONDITION")

_log = logging.getLogger(__name__)


class Tracing(Observer):
    """A span holds none of a caller's text, and nothing of the image or the answer."""

    def __init__(self) -> None:
        from opentelemetry import propagate, trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        kind = _EXPORTERS.get(_otlp("PROTOCOL") or "grpc")
        if not kind:
            raise InputError(f"set OTEL_EXPORTER_OTLP_PROTOCOL to {' or '.join(_EXPORTERS)}")
        exporter = import_module(f"opentelemetry.exporter.otlp.proto.{kind}.trace_exporter")
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "dropweights"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter.OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("dropweights")
        self._trace, self._extract = trace, propagate.extract

    def finished(self, call: Call, model: str, status: str, seconds: float) -> None:
        end = time_ns()
        span = self._tracer.start_span(
            f"dropweights.v1.InferenceService/{call.method}",
            self._extract(call.trace or {}),
            self._trace.SpanKind.SERVER,
            {
                "rpc.system": "http" if call.method.startswith("Http") else "grpc",
                "dropweights.model": model,
                "dropweights.status": status,
            },
            start_time=end - int(seconds * 1e9),
        )
        if status in _OUR_FAULTS:
            span.set_status(self._trace.StatusCode.ERROR)
        span.end(end)

    def close(self) -> None:
        self._provider.shutdown()


def start_tracing() -> Tracing | None:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    # A platform may set these variables for every pod, so what is missing does not stop the start.
    if "otlp" not in exporter:
        _log.warning("not tracing: OTEL_TRACES_EXPORTER must be otlp")
        return None
    try:
        return Tracing()
    except ImportError:
        _log.warning("not tracing: the `tracing` extra is not installed")
        return None


def _otlp(name: str) -> str | None:
    get = os.environ.get
    return get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or get(f"OTEL_EXPORTER_OTLP_{name}")
