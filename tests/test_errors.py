"""An exception in the library or in a span processor never reaches the app."""

import functools
import signal

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import provider_drift
from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._errors import suppress_errors
from provider_drift._formats.sse import EventReader
from provider_drift._telemetry import aggregation
from tests.support.app import record_call
from tests.support.clients import build_json_response, create_client, open_stream, send_chat
from tests.support.payloads import build_completion, build_events
from tests.support.telemetry import InMemoryTelemetry


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_span_processor_error_affects_neither_call_nor_counter(internal_errors, caplog, hook):
    def raise_error(*args, **kwargs):
        raise RuntimeError("a secret")

    telemetry = InMemoryTelemetry()
    telemetry.tracer_provider = TracerProvider(
        active_span_processor=type("FailingProcessor", (SpanProcessor,), {hook: raise_error})(),
        shutdown_on_exit=False,
    )
    telemetry.instrument()
    for _ in range(3):
        assert send_chat(create_client(build_json_response(build_completion()))).id == "c-1"
    assert (telemetry.get_total("calls"), len(internal_errors), len(caplog.records)) == (3, 3, 1)
    internal_errors.clear()


@pytest.mark.parametrize(
    ("target_class", "method_name"),
    [
        (CacheAnalyzer, "start_request"),
        (CacheAnalyzer, "finish_request"),
        (EventReader, "add_chunk"),
        (EventReader, "build_response_info"),
    ],
)
def test_internal_error_does_not_propagate_to_the_app(
    telemetry, internal_errors, monkeypatch, target_class, method_name
):
    monkeypatch.setattr(target_class, method_name, lambda *args: 1 / 0)
    assert len(list(open_stream())) == len(build_events())
    assert (len(telemetry.spans), telemetry.get_total("calls"), len(internal_errors)) == (1, 1, 1)
    internal_errors.clear()


class JobTimeoutError(Exception):
    pass


def raise_timeout(signal_number, frame, unused=None):
    del signal_number, frame
    raise JobTimeoutError


def uninstall_and_raise(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise JobTimeoutError


class CallableHandler:
    def __call__(self, signal_number, frame):
        raise_timeout(signal_number, frame)


@pytest.fixture
def set_handler():
    previous_handler = signal.getsignal(signal.SIGUSR1)
    yield functools.partial(signal.signal, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous_handler)


@pytest.mark.parametrize(
    "handler",
    [raise_timeout, functools.partial(raise_timeout, unused=1), uninstall_and_raise, CallableHandler()],
    ids=["function", "partial", "uninstalled", "callable"],
)
def test_signal_handler_exception_propagates(set_handler, handler):
    set_handler(handler)
    with pytest.raises(JobTimeoutError):
        suppress_errors(suppress_errors(signal.raise_signal))(signal.SIGUSR1)


@pytest.mark.parametrize("is_after_update", [False, True])
def test_interrupted_aggregation_counts_each_call_once(telemetry, set_handler, monkeypatch, is_after_update):
    add_to_series = aggregation._add_to_series

    def interrupt_update(*arguments):
        monkeypatch.setattr(aggregation, "_add_to_series", add_to_series)
        if is_after_update:
            add_to_series(*arguments)
        signal.raise_signal(signal.SIGUSR1)

    set_handler(raise_timeout)
    for _ in range(3):
        record_call()
    monkeypatch.setattr(aggregation, "_add_to_series", interrupt_update)
    with pytest.raises(JobTimeoutError):
        provider_drift.summary()
    assert provider_drift.summary().models[0].calls == telemetry.get_total("calls") == 3
