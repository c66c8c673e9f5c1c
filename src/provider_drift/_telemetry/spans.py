"""A call's span and its attributes. The span is either new, or another instrumentor's for the same call."""

import time
from functools import lru_cache
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

from provider_drift._analysis.advice import format_fix
from provider_drift._errors import suppress_errors
from provider_drift._records import CallRecord, RequestInfo
from provider_drift._telemetry import external_spans, names

type Attributes = dict[str, Any]


def is_suppressed(context: Context) -> bool:
    """Negate `is_instrumentation_enabled()`, whose module is slow to import."""
    return bool(context.get(_SUPPRESS_INSTRUMENTATION_KEY) or context.get("suppress_instrumentation"))


class CallSpan:
    def __init__(
        self, tracer: Tracer, request: RequestInfo, parent: Context, start_time_ns: int | None = None
    ) -> None:
        """With a past `start_time_ns`, no span exists until `end_span`, which need not be called."""
        self.context: Context | None = None
        """To attach during the request, so that the HTTP client's span is a child of this one."""
        self._tracer, self._request, self._parent = tracer, request, parent
        self._start_time_ns, self._is_deferred = start_time_ns or time.time_ns(), start_time_ns is not None
        self._span: Span | None = None
        self._external_span: Span | None = None
        self._shared_span: external_spans.SharedSpan | None = None
        self._includes_tokens = True
        if start_time_ns is None:
            self._start_or_join()

    def share_span(self, client_span: Span) -> Span:
        """Return the object that the client must use as `client_span`, so that it stays open if joined."""
        if client_span is not self._external_span:
            return client_span
        self._shared_span = external_spans.SharedSpan(client_span)
        return cast(Span, self._shared_span)

    @suppress_errors
    def _start_or_join(self) -> None:
        outer = self._parent and trace.get_current_span(self._parent)
        if outer and outer.is_recording() and external_spans.try_join_span(outer, self._request):
            self._external_span = outer
            return
        self._includes_tokens = not external_spans.will_record_usage(self._request)
        self._span = self._start_span()
        self.context = trace.set_span_in_context(self._span, self._parent)

    def _start_span(self) -> Span:
        name, attributes = build_start_attributes(self._request)
        return self._tracer.start_span(
            name, self._parent, SpanKind.CLIENT, attributes.copy(), start_time=self._start_time_ns
        )

    @suppress_errors
    def end_span(self, call: CallRecord | None) -> None:
        """End the span. `call` is None after an internal error."""
        if self._is_deferred:
            self._start_or_join()
        if shared := self._shared_span:
            try:
                if call:
                    self._update_external_span(shared.__wrapped__, call)
            finally:
                shared.release()
            return
        span = self._span
        if (external := self._external_span) and call:
            if external.is_recording():
                self._update_external_span(external, call)
                return
            # It ended before the app had read the response.
            self._includes_tokens, span = not external_spans.has_usage(external), self._start_span()
        if span is None:
            return
        try:
            if call and span.is_recording():
                _set_result(span, call, build_result_attributes(call, self._includes_tokens))
        finally:
            span.end(self._start_time_ns + int(call.duration_seconds * 1e9) if call else None)

    def _update_external_span(self, span: Span, call: CallRecord) -> None:
        attributes = build_result_attributes(call, includes_tokens=True)
        attributes |= _remove_unknown(_build_workload_attributes(call.request))
        _set_result(span, call, attributes)
        if (shared := external_spans.get_shared_attributes(self._parent, call.request)) is not None:
            shared.update(attributes)  # otherwise the other instrumentor overwrites them


def _set_result(span: Span, call: CallRecord, attributes: Attributes) -> None:
    span.set_attributes(attributes)
    if call.error_type:
        span.set_status(StatusCode.ERROR)


def _remove_unknown(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _build_workload_attributes(request: RequestInfo) -> Attributes:
    return {
        names.WORKLOAD: request.workload,
        **{names.LABEL_PREFIX + key: value for key, value in request.labels},
    }


@lru_cache(maxsize=512)
def build_start_attributes(request: RequestInfo) -> tuple[str, Attributes]:
    """Return the span's name and its initial attributes."""
    attributes = {
        names.OPERATION: request.operation,
        names.PROVIDER: request.server.provider,
        names.SERVER_ADDRESS: request.server.host,
        names.SERVER_PORT: request.server.port,
        names.REQUEST_MODEL: request.model,
        names.REQUEST_STREAM: request.is_streamed or None,
        **_build_workload_attributes(request),
        names.REQUEST_SERVICE_TIER: None if request.service_tier == "auto" else request.service_tier,
    }
    name = f"{request.operation} {request.model}" if request.model else request.operation
    return name, _remove_unknown(attributes)


def build_result_attributes(call: CallRecord, includes_tokens: bool) -> Attributes:
    response, analysis = call.response, call.analysis
    attributes: Attributes = {
        names.UPSTREAM: response.upstream,
        names.GATEWAY: response.gateway,
        names.OUTCOME: analysis.outcome,
        names.RESPONSE_MODEL: response.model,
        names.RESPONSE_ID: response.id,
        names.FINISH_REASONS: response.finish_reasons,
        names.RESPONSE_SERVICE_TIER: response.service_tier,
        names.COST: analysis.cost_usd,
        names.COST_SOURCE: analysis.cost_source,
        names.TIME_TO_FIRST_CHUNK: call.first_chunk_seconds,
        names.TIME_TO_FIRST_TOKEN: call.first_token_seconds,
        names.ERROR_TYPE: call.error_type,
        names.STATUS_CODE: call.error_status_code,
        names.OVERCHARGE: analysis.overcharge_usd or None,
        names.RESEND_COUNT: call.retry_count or None,
    }
    if call.request.api == "messages":
        attributes[names.RESPONSE_SERVICE_TIER] = None  # the name is specific to OpenAI's APIs
    if includes_tokens and (usage := response.usage):
        attributes[names.INPUT_TOKENS] = usage.input_tokens
        attributes[names.OUTPUT_TOKENS] = usage.output_tokens
        attributes[names.REASONING_TOKENS] = usage.reasoning_tokens
        attributes[names.CACHE_READ_TOKENS] = usage.cache_read_tokens
        attributes[names.CACHE_WRITE_TOKENS] = usage.cache_write_tokens
    if autofix := call.autofix:
        attributes[names.AUTOFIX_GROUP], attributes[names.AUTOFIX_APPLIED] = (
            autofix.group,
            autofix.applied or None,
        )
    if site := call.call_site:
        attributes[names.CODE_FILE_PATH], attributes[names.CODE_LINE_NUMBER] = (
            site.file_path,
            site.line_number,
        )
    if miss := analysis.miss:
        attributes[names.MISS_CAUSE] = miss.cause
        attributes[names.MISS_CHANGED_AT] = miss.changed_at
        attributes[names.MISS_CHANGED_OFFSET] = miss.changed_offset
        attributes[names.MISS_CHANGE_KIND] = miss.change_kind
        attributes[names.MISS_TOKENS] = miss.missed_tokens
        attributes[names.MISS_WASTE] = analysis.waste_usd
        attributes[names.MISS_FIX] = format_fix(miss, call.request, response)
    return _remove_unknown(attributes)
