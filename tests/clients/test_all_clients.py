"""The safety promises, through each client library, sync and async, on real connections."""

import asyncio
import gc
import json
import threading
import time

import pytest
from opentelemetry import trace

import provider_drift
from provider_drift.simulator import Gateway, Upstream, generate_text
from tests.support.assertions import join_finalizer_threads
from tests.support.client_libraries import CLIENT_LIBRARIES
from tests.support.clients import await_if_needed, httpx
from tests.support.scripted_server import DISCONNECT, HOLD

pytestmark = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
all_libraries = pytest.mark.parametrize("library", CLIENT_LIBRARIES.values(), ids=CLIENT_LIBRARIES)


def select_libraries(*names):
    return pytest.mark.parametrize("library", [CLIENT_LIBRARIES[name] for name in names], ids=names)


async def read_events(stream, is_async, should_stop=lambda event: False):
    events = []
    while (event := await anext(stream, None) if is_async else next(stream, None)) is not None:
        events.append(event)
        if should_stop(event):
            break
    return events


async def make_call(library, url, is_async, **arguments):
    result = await await_if_needed(library.send_request(url, is_async, **arguments))
    return await read_events(result, is_async) if arguments.get("stream") else [result]


async def wait_for_span(telemetry):
    """Let the garbage collector and the event loop finalize a dropped stream."""
    for _ in range(50):
        await asyncio.sleep(0.005)
        join_finalizer_threads()
        if telemetry.spans:
            return
        gc.collect()


@all_libraries
@pytest.mark.parametrize("stream", [False, True])
def test_request_and_result_are_unchanged(telemetry, server, library, is_async, stream):
    def capture_call():
        server.add_stream(library.build_chunks()) if stream else server.add_json(library.build_body())
        results = asyncio.run(make_call(library, server.url, is_async, stream=stream))
        assert not trace.get_current_span().get_span_context().is_valid
        return server.requests[-1], [
            (type(each), each.model_dump(exclude={"id", "created"})) for each in results
        ]

    instrumented = capture_call()
    join_finalizer_threads()
    (span,) = telemetry.spans
    assert (span.attributes["gen_ai.usage.input_tokens"], span.attributes["gen_ai.usage.output_tokens"]) == (
        2000,
        10,
    )
    assert ("provider_drift.time_to_first_token" in span.attributes) == stream
    provider_drift.uninstrument()
    assert capture_call() == instrumented
    assert (len(telemetry.spans), telemetry.get_total("calls")) == (1, 1)


@all_libraries
@pytest.mark.parametrize("stream", [False, True])
def test_http_error_is_unchanged_and_exports_no_secret(telemetry, server, caplog, library, is_async, stream):
    secret = "sk-secret-71c2"

    def capture_error():
        server.add_json({"error": {"code": 401, "type": secret, "message": secret}}, 401)
        messages = [{"role": "user", "content": secret}]
        with pytest.raises(Exception, match=secret) as raised:
            asyncio.run(
                make_call(library, server.url, is_async, api_key=secret, messages=messages, stream=stream)
            )
        return raised.type

    error_type = capture_error()
    provider_drift.uninstrument()
    assert capture_error() is error_type
    (span,) = telemetry.spans
    assert (span.attributes["http.response.status_code"], span.status.is_ok) == (401, False)
    logs = [record.getMessage() for record in caplog.records if record.name == "provider_drift"]
    assert secret not in f"{span.to_json()} {telemetry.get_points('calls')} {logs}"


@all_libraries
def test_lost_connection_is_an_error(telemetry, server, library, is_async):
    server.add_stream([*library.build_chunks()[:3], DISCONNECT])
    with pytest.raises(Exception, match=r"(?i)connection|payload|incomplete"):
        asyncio.run(make_call(library, server.url, is_async, stream=True))
    (span,) = telemetry.spans
    assert "error.type" in span.attributes


@all_libraries
@pytest.mark.parametrize("ending", ["drop unread", "drop", "uninstrument", "cancel"])
def test_abandoned_stream_is_recorded_once(telemetry, server, library, is_async, ending):
    async def abandon_stream():
        stream = await await_if_needed(library.send_request(server.url, is_async, stream=True))
        if ending != "drop unread":
            await read_events(stream, is_async, lambda event: True)
        if ending == "uninstrument":
            provider_drift.uninstrument()
        elif ending == "cancel" and is_async:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(read_events(stream, is_async), 0.05)
        del stream
        await wait_for_span(telemetry)
        return telemetry.spans

    server.add_stream([*library.build_chunks()[:3], HOLD])
    (span,) = asyncio.run(abandon_stream())
    assert not {"error.type", "gen_ai.usage.output_tokens", "gen_ai.usage.cost"} & set(span.attributes)
    assert (telemetry.get_total("calls"), telemetry.get_points("duration")) == (1, [])


@select_libraries("openai", "openrouter")
@pytest.mark.parametrize("ending", ["close", "drop"])
@pytest.mark.parametrize("arrival", ["with finish_reason", "before closing", "never"])
def test_stream_left_at_finish_reason_uses_only_received_bytes(
    telemetry, server, caplog, library, is_async, ending, arrival
):
    async def leave_stream():
        stream = await await_if_needed(library.send_request(server.url, is_async, stream=True))
        await read_events(stream, is_async, lambda event: event.choices[0].finish_reason)
        has_left.set()
        await asyncio.sleep(0.05)
        closing_time_ns = time.time_ns()
        if ending == "close":
            await await_if_needed(stream.close())
        del stream
        await wait_for_span(telemetry)
        assert telemetry.spans[0].end_time < closing_time_ns

    if ending == "drop" and httpx.__name__ == "httpx":
        pytest.skip("an old openai stream is in a reference cycle, which is finalized in any order")
    chunks, has_left, has_usage_arrived = library.build_chunks(), threading.Event(), arrival != "never"
    if arrival == "before closing":
        chunks.insert(-2, has_left.wait)
    server.add_stream([*chunks[: None if has_usage_arrived else -2], HOLD])
    asyncio.run(leave_stream())
    attributes = telemetry.last_attributes
    assert (attributes["provider_drift.cache.outcome"], attributes.get("gen_ai.usage.input_tokens")) == (
        ("miss", 2000) if has_usage_arrived else ("no_usage", None)
    )
    assert ["finish_reason" in record.getMessage() for record in caplog.records] == [True] * (
        not has_usage_arrived
    )


@select_libraries("openai", "openrouter", "litellm-openai", "litellm-openrouter")
@pytest.mark.parametrize("is_rejected", [False, True])
def test_modified_request_is_sent_and_the_original_after_a_rejection(
    telemetry, server, library, is_async, is_rejected
):
    telemetry.instrument(request_details=True)
    if is_rejected:
        server.add_json({"error": {"code": 400, "message": "Unknown field stream_options"}}, 400)
    server.add_stream(library.build_chunks())
    arguments = {"stream": True, "stream_options": {"include_usage": False}}
    assert asyncio.run(make_call(library, server.url, is_async, **arguments))
    sent = [
        (json.loads(body)["stream_options"]["include_usage"], headers.get("x-openrouter-metadata"))
        for headers, body in server.requests
    ]
    assert sent == [(True, "enabled"), *[(False, None)] * is_rejected]
    join_finalizer_threads()
    (span,) = telemetry.spans
    assert (span.status.is_ok, span.attributes["gen_ai.usage.input_tokens"]) == (True, 2000)


@all_libraries
def test_drift_has_the_simulated_cause_and_cost(telemetry, library, is_async):
    messages = [{"role": "user", "content": generate_text(3000)}]
    with Gateway([Upstream("Alder"), Upstream("Birch")], schedule=["Alder", "Alder", "Birch"]) as gateway:
        for _ in range(3):
            asyncio.run(
                make_call(library, gateway.anthropic_base_url, is_async, messages=messages, stream=True)
            )
    join_finalizer_threads()
    names = ("provider_drift.upstream", "gen_ai.usage.input_tokens", "gen_ai.usage.cost")
    assert [tuple(map(span.attributes.get, names)) for span in telemetry.spans] == [
        (call.upstream, call.input_tokens, pytest.approx(call.cost)) for call in gateway.log
    ]
    assert (
        telemetry.last_attributes["provider_drift.miss.cause"] == gateway.log[-1].cause == "upstream_changed"
    )
