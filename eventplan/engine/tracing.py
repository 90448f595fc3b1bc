"""A run as OpenTelemetry spans: one for the plan, and one for each attempt or check."""

import os
import sys

from opentelemetry import trace
from opentelemetry.propagate import extract, inject

from eventplan.actors.job import Job
from eventplan.domain.ids import JobKey
from eventplan.domain.news import Ended
from eventplan.domain.state import PlanState


class Tracing:
    def __init__(self, plan: PlanState, export: bool) -> None:
        """With `export`, spans go where the OTEL_ variables say; else to the provider that the program has set."""
        self._plan = plan
        provider = trace.get_tracer_provider()
        self._shutdown = None
        if export and isinstance(provider, trace.ProxyTracerProvider):
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

            service = os.environ.get("OTEL_SERVICE_NAME", "eventplan")
            provider = own = TracerProvider(resource=Resource.create({"service.name": service}))
            console = os.environ.get("OTEL_TRACES_EXPORTER") == "console"
            own.add_span_processor(
                BatchSpanProcessor(ConsoleSpanExporter(out=sys.stderr) if console else OTLPSpanExporter())
            )
            self._shutdown = own.shutdown
        self._tracer = provider.get_tracer("eventplan")
        inherited = os.environ.get("TRACEPARENT")
        parent = extract({"traceparent": inherited}) if inherited else None
        self._root = self._tracer.start_span(plan.created.name, parent, attributes={"eventplan.plan": plan.id})
        self._spans: dict[JobKey, trace.Span] = {}

    def launched(self, job: Job) -> None:
        attributes: dict[str, str | int] = {"eventplan.plan": self._plan.id, "eventplan.attempt": job.key.number}
        context = trace.set_span_in_context(self._root)
        span = self._spans[job.key] = self._tracer.start_span(
            job.key.subplan if job.key.is_attempt else job.key.kind.value, context, attributes=attributes
        )
        carrier: dict[str, str] = {}
        inject(carrier, trace.set_span_in_context(span))
        job.labels |= {name.upper(): value for name, value in carrier.items()}

    def ended(self, ended: Ended) -> None:
        if span := self._spans.pop(ended.key, None):
            _end(span, ended.failure and ended.failure.text)

    def close(self) -> None:
        for span in self._spans.values():
            _end(span, "interrupted")
        _end(self._root, self._plan.error)
        if self._shutdown:
            self._shutdown()


def _end(span: trace.Span, error: str | None) -> None:
    if error:
        span.set_status(trace.StatusCode.ERROR, error)
    span.end()
