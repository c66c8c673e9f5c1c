"""In-memory tracer and meter providers."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import provider_drift


class InMemoryTelemetry:
    def __init__(self, **tracer_options):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracer_provider = TracerProvider(shutdown_on_exit=False, **tracer_options)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meter_provider = MeterProvider([self.reader], shutdown_on_exit=False)

    def instrument(self, **settings):
        provider_drift.uninstrument()
        provider_drift.instrument(
            tracer_provider=self.tracer_provider, meter_provider=self.meter_provider, **settings
        )

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    @property
    def last_attributes(self):
        """Return the attributes of the last finished span."""
        return dict(self.spans[-1].attributes)

    def get_points(self, name):
        data = self.reader.get_metrics_data()
        scopes = (
            [scope for resource in data.resource_metrics for scope in resource.scope_metrics] if data else []
        )
        metrics = [
            metric for scope in scopes for metric in scope.metrics if metric.name == f"provider_drift.{name}"
        ]
        return [point for metric in metrics for point in metric.data.data_points]

    def get_total(self, name):
        return sum(point.value for point in self.get_points(name))
