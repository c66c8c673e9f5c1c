"""The components that exist between `instrument()` and `uninstrument()`."""

from contextvars import Context
from typing import Protocol

from opentelemetry import context

from provider_drift._analysis import advice
from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._export import shutdown
from provider_drift._export.flushing import FLUSH_TIMEOUT_SECONDS
from provider_drift._fork import register_fork_hooks
from provider_drift._gateways.headers import GatewayHeaderParser
from provider_drift._settings import Settings
from provider_drift._telemetry.aggregation import Series
from provider_drift._telemetry.metrics import MetricRecorder, find_metric_recorder
from provider_drift._telemetry.providers import ProviderResolver
lazy from provider_drift._rewrite.rewriter import RequestRewriter


def _create_suppressed_context() -> Context:
    """Return a context in which an instrumented Redis client creates no span for the history's commands."""
    thread_context = Context()
    thread_context.run(context.attach, context.Context({context._SUPPRESS_INSTRUMENTATION_KEY: True}))
    return thread_context


class _Finishable(Protocol):
    def finish(self) -> None: ...


class InstrumentationState:
    def __init__(
        self, settings: Settings, has_explicit_settings: bool, recorders: list[MetricRecorder]
    ) -> None:
        self.settings, self.has_explicit_settings = settings, has_explicit_settings
        self.open_invocations: set[_Finishable] = set()
        self.header_parser = GatewayHeaderParser(settings.upstream_header)
        self.analyzer = CacheAnalyzer(
            settings.prices,
            settings.cache_rules,
            settings.history_bytes,
            settings.history_store,
            _create_suppressed_context(),
        )
        self.rewriter: RequestRewriter | None = None
        if settings.request_details or settings.autofix:
            self.rewriter = RequestRewriter(
                request_details=settings.request_details,
                fixes=settings.autofix,
                holdout_share=settings.autofix_holdout,
                rules=settings.cache_rules,
            )
        self.providers = ProviderResolver(
            tracer_provider=settings.tracer_provider,
            meter_provider=settings.meter_provider,
            allows_private_export=settings.export,
            recorders=recorders,
            finish_invocations=self.finish_invocations,
            flush_history=lambda timeout_seconds: self.analyzer.flush_history(timeout_seconds),
        )

    def finish_invocations(self) -> None:
        for invocation in self.open_invocations.copy():
            invocation.finish()


active: InstrumentationState | None = None
_latest: InstrumentationState | None = None


def activate_state(settings: Settings, has_explicit_settings: bool) -> None:
    global active, _latest
    replaced = active
    # The summary continues wherever the counters do.
    if _latest and (replaced or _latest.settings.meter_provider is settings.meter_provider):
        recorders = list(_latest.providers.recorders)
    else:
        recorders = list(filter(None, [find_metric_recorder(settings.meter_provider)]))
    shutdown.install_exit_hooks()
    advice.enabled_autofixes = settings.autofix
    active = _latest = InstrumentationState(settings, has_explicit_settings, recorders)
    if replaced:
        replaced.finish_invocations()
        replaced.analyzer.flush_history(FLUSH_TIMEOUT_SECONDS)
        replaced.analyzer.close_history()


def deactivate_state() -> None:
    global active
    stopped, active = active, None
    if stopped:
        try:
            stopped.finish_invocations()  # on this thread, so that the summary has them on return
            shutdown.drain_telemetry()
        finally:
            shutdown.remove_exit_hooks()
            stopped.analyzer.close_history()


def collect_series() -> list[Series]:
    recorders = _latest.providers.recorders if _latest else []
    return [series for recorder in recorders for series in recorder.take_summary_snapshot()]


def _reset_after_fork() -> None:
    """Rebuild the state: the parent records its own calls, and may have held any lock at the fork."""
    global active, _latest
    if active:
        active.open_invocations.clear()
        active = InstrumentationState(active.settings, active.has_explicit_settings, [])
    _latest = active


register_fork_hooks(after_in_child=_reset_after_fork)
