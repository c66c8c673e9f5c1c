"""Resolves each signal's provider: the argument, else the global provider, else a private pipeline."""

import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.metrics._internal import _ProxyMeterProvider

from provider_drift._errors import suppress_errors
from provider_drift._export import shutdown
from provider_drift._telemetry import names
from provider_drift._telemetry.metrics import MetricRecorder, get_metric_recorder
lazy from provider_drift._export.pipeline import get_private_provider, import_exporters

_NO_OP_METER_PROVIDER = metrics.NoOpMeterProvider()


class ProviderResolver:
    """Resolves at the first call, and again at each call while the app may still set a global provider."""

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        allows_private_export: bool,
        recorders: list[MetricRecorder],
        finish_invocations: Callable[[], None],
        flush_history: Callable[[float], bool],
    ) -> None:
        self.recorder: MetricRecorder | None = None
        self.recorders = recorders
        """Every recorder whose totals belong in the summary."""
        self._tracer_provider, self._meter_provider = tracer_provider, meter_provider
        self._allows_private_export, self._finish_invocations = allows_private_export, finish_invocations
        self._flush_history = flush_history
        self._lock = threading.RLock()
        self._bound_providers: tuple[Any, Any] | None = None
        self._is_final = False
        self._tracer: trace.Tracer = trace.NoOpTracer()
        # Slow imports belong to startup, not to the first call.
        app_tracer_provider, app_meter_provider = self._get_app_providers()
        if allows_private_export and not app_tracer_provider:
            import_exporters("traces")
        if allows_private_export and not app_meter_provider:
            import_exporters("metrics")

    def _get_app_providers(self) -> tuple[Any, Any]:
        tracer_provider = self._tracer_provider or trace.get_tracer_provider()
        meter_provider = self._meter_provider or metrics.get_meter_provider()
        return (
            None if type(tracer_provider) is trace.ProxyTracerProvider else tracer_provider,
            None if type(meter_provider) is _ProxyMeterProvider else meter_provider,
        )

    def get_tracer(self) -> trace.Tracer:
        if shutdown.is_shutting_down:
            shutdown.suspend_if_terminating()
        if not self._is_final and (providers := self._get_app_providers()) != self._bound_providers:
            with self._lock:
                if providers != self._bound_providers:
                    self._bind_providers(*providers)
                    self._bound_providers, self._is_final = providers, None not in providers
        return self._tracer

    @suppress_errors
    def _bind_providers(self, app_tracer_provider: Any, app_meter_provider: Any) -> None:
        tracer_provider, meter_provider = app_tracer_provider, app_meter_provider
        if self._allows_private_export:
            tracer_provider = tracer_provider or get_private_provider("traces", app_meter_provider)
            meter_provider = meter_provider or get_private_provider("metrics", app_tracer_provider)
        self.recorder = get_metric_recorder(meter_provider or _NO_OP_METER_PROVIDER)
        if self.recorder not in self.recorders:
            self.recorders.append(self.recorder)
        app_providers = [provider for provider in (app_tracer_provider, app_meter_provider) if provider]
        shutdown.register_state(self._finish_invocations, self._flush_history, app_providers)
        self._tracer = (tracer_provider or trace.NoOpTracerProvider()).get_tracer(names.SCOPE)
