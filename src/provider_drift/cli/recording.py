"""Measures a command's calls with the library: a call from its span, an arm from `summary()`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from statistics import median
from typing import Any, Literal

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

import provider_drift
from provider_drift._gateways.registry import Arguments
from provider_drift._reporting.models import ModelSummary
from provider_drift._telemetry import names
from provider_drift.cli.environment import is_export_enabled, override_environment
lazy from provider_drift._export.pipeline import get_private_provider

type CallState = Literal["hit", "marginal_hit", "miss", "unreported", "failed"]

MARGINAL_HIT_SHARE = 0.1
"""A hit below this cached share, such as on a chat template's preamble, has negligible savings."""
COLD_STATES: tuple[CallState, ...] = ("miss", "marginal_hit")
LATENCY_GROUPS: dict[str, tuple[CallState, ...]] = {
    "warm": ("hit",),
    "cold": COLD_STATES,
    "unreported": ("unreported",),
}
NO_SPAN_MESSAGE = "a call produced no span; the installed version of the client library may be unsupported."
_IGNORED_VARIABLES = r"OTEL_(SDK_DISABLED|TRACES_SAMPLER.*|.*_LIMIT)|PROVIDER_DRIFT_.*"


@dataclass(frozen=True, kw_only=True)
class MeasuredCall:
    """The field names are the JSON keys of `per_call`. `first_token` is in seconds."""

    upstream: str | None
    outcome: str | None
    cause: str | None
    input_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None
    first_token: float | None
    error: str | None
    empty: bool = False

    @property
    def state(self) -> CallState:
        if self.error:
            return "failed"
        if self.outcome == "hit":
            is_marginal = (self.cached_tokens or 0) < MARGINAL_HIT_SHARE * (self.input_tokens or 0)
            return "marginal_hit" if is_marginal else "hit"
        return "miss" if self.outcome == "miss" else "unreported"


@dataclass(kw_only=True)
class Arm:
    """The calls sent with one prefix and one set of routing arguments."""

    name: str
    routing: Arguments
    workload: str
    planned_count: int
    calls: list[MeasuredCall] = field(default_factory=list)
    summary: ModelSummary = field(init=False)

    def add_call(self, call: MeasuredCall) -> None:
        self.summary = provider_drift.summary(workload=self.workload).models[0]
        self.calls.append(call)

    def count_calls(self, *states: CallState) -> int:
        return sum(call.state in states for call in self.calls)

    @property
    def success_count(self) -> int:
        return len(self.calls) - self.count_calls("failed")

    @property
    def empty_response_count(self) -> int:
        return sum(call.empty for call in self.calls)

    @property
    def is_complete(self) -> bool:
        return len(self.calls) == self.planned_count

    @property
    def mean_cost_usd(self) -> float | None:
        """Cost per successful call. None if one is unpriced, or if an incomplete arm would bias the mean."""
        is_priced = all(call.cost_usd is not None for call in self.calls if not call.error)
        if self.summary.cost_usd is None or not (is_priced and self.success_count and self.is_complete):
            return None
        return self.summary.cost_usd / self.success_count

    def calculate_cost_multiple(self, arms: list[Arm]) -> float | None:
        """Divide `mean_cost_usd` by the lowest among `arms`. Return None if they are not comparable."""
        costs = [cost for arm in arms if (cost := arm.mean_cost_usd) is not None]
        cost_usd = self.mean_cost_usd
        return cost_usd / min(costs) if cost_usd is not None and len(costs) > 1 and min(costs) else None

    def summarize_latency(self, *states: CallState) -> dict[str, float] | None:
        """Summarize the seconds to first token of the calls in `states`. Return None if none was timed."""
        seconds = [call.first_token for call in self.calls if call.state in states and call.first_token]
        return {"median": median(seconds), "min": min(seconds), "max": max(seconds)} if seconds else None


class CallRecorder(SpanProcessor):
    def __init__(self) -> None:
        self._spans: SimpleQueue[ReadableSpan] = SimpleQueue()

    def on_end(self, span: ReadableSpan) -> None:
        self._spans.put(span)

    def pop_call(self) -> MeasuredCall | None:
        """Return the call that just ended, or None if the client failed before it started a request."""
        try:
            attributes: dict[str, Any] = dict(self._spans.get(timeout=2).attributes or {})
        except Empty:
            return None
        return MeasuredCall(
            upstream=attributes.get(names.UPSTREAM),
            outcome=attributes.get(names.OUTCOME),
            cause=attributes.get(names.MISS_CAUSE),
            input_tokens=attributes.get(names.INPUT_TOKENS),
            cached_tokens=attributes.get(names.CACHE_READ_TOKENS),
            cost_usd=attributes.get(names.COST),
            first_token=attributes.get(names.TIME_TO_FIRST_TOKEN),
            error=attributes.get(names.ERROR_TYPE),
        )


@contextmanager
def record_calls(*, export: bool, **settings: Any) -> Iterator[CallRecorder]:
    """Instrument with `settings` only, ignoring variables that would drop spans or change measurements."""
    export_traces, export_metrics = (export and is_export_enabled(name) for name in ("traces", "metrics"))
    recorder = CallRecorder()
    with override_environment(_IGNORED_VARIABLES):
        tracer_provider = export_traces and get_private_provider("traces", None)
        tracer_provider = tracer_provider or TracerProvider(shutdown_on_exit=False)
        meter_provider = (export_metrics and get_private_provider("metrics", None)) or NoOpMeterProvider()
        tracer_provider.add_span_processor(recorder)
        provider_drift.instrument(
            tracer_provider=tracer_provider, meter_provider=meter_provider, history_store="memory", **settings
        )
    try:
        yield recorder
    finally:
        provider_drift.uninstrument()
