"""One call, from its start to its `CallRecord`. Shared by all clients, sync and async."""

import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar, Token
from typing import Any

from msgspec.structs import replace
from opentelemetry import context
lazy from anyio import to_thread

from provider_drift import _state
from provider_drift._analysis.in_flight import InFlightRequest
from provider_drift._call_site import find_call_site
from provider_drift._errors import suppress_errors
from provider_drift._export import shutdown
from provider_drift._formats import registry as formats
from provider_drift._formats.buffer import ResponseBuffer, parse_body
from provider_drift._formats.openai.response import MAX_CHOICE_COUNT
from provider_drift._gateways.headers import GatewayHeaders
from provider_drift._pricing import catalog
from provider_drift._pricing.preload import preload_catalog
from provider_drift._prompts.segments import ParsedPrompt
from provider_drift._records import (
    AnalysisResult,
    AutofixInfo,
    CallRecord,
    CallSite,
    RequestInfo,
    ResponseInfo,
    Route,
)
from provider_drift._rewrite.usage import warn_if_details_missing, warn_usage_unread
from provider_drift._telemetry.spans import CallSpan, is_suppressed

current_invocation: ContextVar[Invocation | None] = ContextVar("provider_drift.invocation", default=None)
prompt_observers: list[Callable[[ParsedPrompt, InFlightRequest], Callable[[CallRecord], None] | None]] = []
"""For opt-in tools that retain prompt text. Each may return a function that receives the call's record."""


def start_invocation(request: RequestInfo, earlier_start_counter: float | None = None) -> Invocation | None:
    """Start the span. Return None if instrumentation is off or suppressed.

    `earlier_start_counter` makes this a follow-up: a further response to the call that started then.
    """
    state, parent = _state.active, context.get_current()
    if state is None or (parent and is_suppressed(parent)):
        return None
    invocation = Invocation(state, request, parent, earlier_start_counter)
    state.open_invocations.add(invocation)
    return invocation


class Invocation:
    """References neither the HTTP request nor the response, so that the app controls their lifetimes."""

    # Set by the client module.
    request_ids: tuple[int, ...] = ()
    path = ""
    """With `request_ids`, distinguishes the call's request from nested ones."""
    retry_count = 0
    error_status_code: int | None = None
    """The status of an error response, if the client has no exception type for it."""
    hides_usage = False
    """The usage event was added to the stream, so the app must not receive it."""
    has_reusable_prompt = True
    """If False, the call gets no cause and adds nothing to the history."""
    routing_headers: tuple[tuple[bytes, bytes], ...] = ()
    """Describe a deployment that the client selected, as a gateway's response headers would."""
    should_record: Callable[[Invocation, ResponseInfo], bool | None] | None = None
    """Called once, at the end. If its result is false, a follow-up leaves no span and no count."""

    autofix: AutofixInfo | None = None
    on_record: Callable[[CallRecord], None] | None = None

    _call_site: CallSite | None = None
    _record_observers: tuple[Callable[[CallRecord], None] | None, ...] = ()
    _in_flight: InFlightRequest | None = None
    _buffer: ResponseBuffer | None = None
    _response: ResponseInfo | None = None
    _record: CallRecord | None = None
    _max_choice_count = 1
    _invocation_token: Token[Invocation | None] | None = None
    _span_token: Token[context.Context] | None = None

    def __init__(
        self,
        state: _state.InstrumentationState,
        request: RequestInfo,
        parent: context.Context,
        earlier_start_counter: float | None,
    ) -> None:
        self.state, self.request = state, request
        self.start_counter, self._is_followup, start_time_ns = time.perf_counter(), False, None
        if earlier_start_counter is not None:
            start_time_ns = time.time_ns() - int((self.start_counter - earlier_start_counter) * 1e9)
            self.start_counter, self._is_followup = earlier_start_counter, True
        self.span = CallSpan(state.providers.get_tracer(), request, parent, start_time_ns)

    @property
    def is_open(self) -> bool:
        return self in self.state.open_invocations

    @property
    def is_streaming(self) -> bool:
        """Whether the app will read the rest of the response after the client's method returns."""
        return self._buffer is not None and not self._buffer.is_at_end

    @suppress_errors
    def analyze_request(self, body: Mapping[str, Any], credential_hash: bytes) -> None:
        """Start the history lookup, and the loading of list prices."""
        request, settings = self.request, self.state.settings
        if not catalog.providers and (request.model or "").lower() not in settings.prices:
            preload_catalog()
        if request.is_streamed and (body.get("n", 1) != 1 or type(body.get("prompt")) is list):
            self._max_choice_count = MAX_CHOICE_COUNT
        if not (settings.history_bytes and self.has_reusable_prompt):
            return
        try:
            prompt = formats.parse_prompt(request.api, body)
        except TypeError, ValueError, OverflowError, RecursionError:
            return  # the body is not JSON, which the client reports
        if prompt:
            self._in_flight = self.state.analyzer.start_request(request, credential_hash, prompt, time.time())
        if prompt and (in_flight := self._in_flight):
            if prompt_observers:
                self._record_observers = tuple(observe(prompt, in_flight) for observe in prompt_observers)
            if request.is_streamed:  # the caller's frame is gone when a stream ends
                self._call_site = find_call_site()

    @suppress_errors
    def discard_analysis(self) -> None:
        """Undo `analyze_request`, for a request that the server has rejected."""
        in_flight, self._in_flight, self._record_observers = self._in_flight, None, ()
        if in_flight:
            self.state.analyzer.finish_request(self.request, ResponseInfo(), in_flight, False, time.time())

    def attach_context(self) -> None:
        self._invocation_token = current_invocation.set(self)
        if span_context := self.span.context:
            self._span_token = context.attach(span_context)

    def detach_context(self) -> None:
        """Undo `attach_context`, even if an exception interrupted it."""
        try:
            if span_token := self._span_token:
                self._span_token = None
                context.detach(span_token)
        finally:
            if invocation_token := self._invocation_token:
                self._invocation_token = None
                current_invocation.reset(invocation_token)

    def parse_response(self, headers: GatewayHeaders, body: bytes) -> None:
        """Parse a response that has been received in full."""
        self._response = parse_body(formats.create_accumulator(self.request, headers), body)

    def create_buffer(self, headers: GatewayHeaders) -> ResponseBuffer:
        """Return the buffer for the chunks of a response that the app reads incrementally."""
        self._buffer = formats.create_buffer(
            self.request, headers, self._max_choice_count, self._record_first_token
        )
        return self._buffer

    @property
    def has_response(self) -> bool:
        return self._response is not None or self._buffer is not None

    def get_response_id(self) -> str | None:
        """Return the ID of a response that the app is still reading."""
        reader = self._buffer.reader if self._buffer else None
        return reader.accumulator.build_response_info(False).id if reader else None

    def is_usage_pending(self) -> bool:
        """Return whether the stream has been read to a finish reason, and its usage may follow."""
        response = self._get_response()
        if response is None or response.is_complete or response.error_type or not response.finish_reasons:
            return False
        self._response = None  # the caller may add chunks
        return True

    def _record_first_token(self, route: Route) -> None:
        if self._in_flight:
            self.state.analyzer.record_first_token(self._in_flight, route, time.time())

    async def load_prices(self) -> None:
        """Load the price catalog on a thread if this call needs it, so that the event loop keeps running."""
        if not catalog.providers and self.is_open and self._needs_catalog():
            await to_thread.run_sync(suppress_errors(catalog.load_catalog))

    @suppress_errors
    def _needs_catalog(self) -> bool:
        response = self._get_response()
        return response is not None and self.state.analyzer.calculator.may_load_catalog(
            self.request, response
        )

    def _get_response(self) -> ResponseInfo | None:
        if self._response is None and self._buffer:
            self._response = self._buffer.build_response_info() or ResponseInfo()
        return self._response

    def finish(self, error: BaseException | None = None) -> None:
        """Record the call, at most once. Any thread may call this.

        An exception from the app's signal handler can pass through any step; the later steps still run.
        """
        try:
            self.state.open_invocations.remove(self)
        except KeyError:
            return
        if self.should_record and not self.should_record(self, self._get_response() or ResponseInfo()):
            if self._is_followup:
                return
        try:
            self._build_record(error)
        finally:
            call, self._record = self._record, None
            try:
                if call and (recorder := self.state.providers.recorder):
                    recorder.record_call(call)
            finally:
                self.span.end_span(call)
        if shutdown.is_shutting_down:
            shutdown.flush_after_call()

    @suppress_errors
    def _build_record(self, error: BaseException | None) -> None:
        """Set `_record`."""
        end_counter, end_time = time.perf_counter(), time.time()
        response = self._get_response() or ResponseInfo()
        first_chunk_time = first_token_time = None
        is_fully_received = response.is_complete
        if (buffer := self._buffer) and (reader := buffer.reader):
            buffer.reader, is_fully_received = None, reader.accumulator.has_final_event
            if not self._is_followup:
                first_chunk_time, first_token_time = reader.first_chunk_time, reader.first_token_time
            if response.is_complete or error is None:  # excludes the time for which the app held the stream
                end_counter = buffer.last_chunk_time
        self._buffer, error_type, status_code = None, response.error_type, self.error_status_code
        if status_code:
            error_type = str(status_code)
        # `CancelledError` is no error. An exception after a complete response comes from the caller's parser.
        elif isinstance(error, Exception) and (not is_fully_received or hasattr(error, "status_code")):
            error_type, status_code = _format_error_type(error), getattr(error, "status_code", None)
        if error_type is None:
            response = self._check_usage(response)
        is_served = error_type is None and (response.is_complete or first_token_time is not None)
        analysis = None
        try:
            analysis = self._analyze_response(response, is_served, end_time)
        finally:
            self._record = CallRecord(
                request=self.request,
                response=response,
                analysis=analysis or AnalysisResult(),
                error_type=error_type,
                error_status_code=status_code if type(status_code) is int else None,
                is_served=is_served,
                retry_count=self.retry_count,
                duration_seconds=end_counter - self.start_counter,
                first_chunk_seconds=first_chunk_time and first_chunk_time - self.start_counter,
                first_token_seconds=first_token_time and first_token_time - self.start_counter,
                end_time=end_time,
                autofix=self.autofix,
                call_site=self._get_call_site()
                if analysis and analysis.miss and analysis.miss.missed_tokens
                else None,
            )
        if self.on_record:
            self.on_record(self._record)
        for observe in filter(None, self._record_observers):
            observe(self._record)

    def _get_call_site(self) -> CallSite | None:
        return self._call_site if self.request.is_streamed else find_call_site()

    def _check_usage(self, response: ResponseInfo) -> ResponseInfo:
        """Warn about missing details. A stream that the app left at its finish reason counts as complete."""
        if response.is_complete:
            if not self.state.settings.request_details:
                warn_if_details_missing(self.request, response)
        elif response.finish_reasons and self.request.is_streamed:
            if not response.is_replayed:
                warn_usage_unread(self.request)
            return replace(response, is_complete=True)
        return response

    @suppress_errors
    def _analyze_response(self, response: ResponseInfo, is_served: bool, now: float) -> AnalysisResult:
        result = self.state.analyzer.finish_request(self.request, response, self._in_flight, is_served, now)
        if self.has_reusable_prompt:
            return result
        return replace(result, miss=None, waste_usd=None, waste_source=None)


def _format_error_type(error: Exception) -> str:
    public_type = next(each for each in type(error).__mro__ if not each.__name__.startswith("_"))
    package = public_type.__module__.partition(".")[0]
    return f"{package}.{public_type.__qualname__}".removeprefix("builtins.")
