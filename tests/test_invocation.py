"""Each call produces one span and one count, however it ends."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from opentelemetry import trace
from opentelemetry.instrumentation.utils import suppress_instrumentation

import provider_drift
from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._invocation import current_invocation
from provider_drift._pricing import catalog, preload
from tests.support.assertions import assert_call_abandoned, join_finalizer_threads
from tests.support.clients import (
    ChunkedBody,
    build_json_response,
    build_stream_response,
    create_client,
    httpx,
    open_stream,
    send_chat,
)
from tests.support.payloads import (
    MESSAGES,
    build_completion,
    build_event,
    build_events,
    build_usage,
    encode_events,
)


@pytest.mark.parametrize("stream", [False, True])
def test_cancelled_call_is_not_an_error(telemetry, stream):
    class HangingBody(ChunkedBody):
        async def __aiter__(self):
            yield encode_events(build_events())[0]
            await asyncio.Event().wait()

    async def run_call():
        client = create_client(httpx.Response(200, stream=HangingBody([])), is_async=True)
        async for _ in await client.chat.completions.create(model="m", messages=MESSAGES, stream=stream):
            pass

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(run_call(), 0.2))
    assert_call_abandoned(telemetry)


def test_stream_finished_in_another_thread_keeps_its_parent_and_workload(telemetry):
    with (
        telemetry.tracer_provider.get_tracer("app").start_as_current_span("app") as parent_span,
        provider_drift.workload("triage"),
    ):
        stream = open_stream()
        assert trace.get_current_span() is parent_span
    with ThreadPoolExecutor() as pool:
        pool.submit(list, stream).result()
    assert telemetry.spans[-1].parent.span_id == parent_span.get_span_context().span_id
    assert telemetry.last_attributes["provider_drift.workload"] == "triage"


def test_read_error_sets_error_type(telemetry):
    with pytest.raises((openai.APIConnectionError, httpx.ReadError)):
        list(open_stream([*encode_events(build_events())[:2], httpx.ReadError("connection reset")]))
    assert telemetry.last_attributes["error.type"].endswith(".ReadError")
    assert telemetry.get_points("duration") == []


def test_truncated_stream_is_neither_complete_nor_failed(telemetry):
    list(open_stream(encode_events(build_events())[:2]))
    assert_call_abandoned(telemetry)


def test_error_event_ends_the_span_and_keeps_the_cost(telemetry):
    stream = open_stream(
        encode_events([{"provider": "A", "error": {"code": 502}, "usage": build_usage(cost=0.1)}])
    )
    with pytest.raises(openai.APIError):
        list(stream)
    join_finalizer_threads()
    assert (
        telemetry.last_attributes["error.type"],
        telemetry.last_attributes["provider_drift.upstream"],
    ) == ("502", "A")
    assert telemetry.get_total("cost") == 0.1


def test_retries_count_as_one_call(telemetry):
    def build_rate_limit_response():
        return build_json_response({}, 429, {"retry-after-ms": "1"})

    send_chat(
        create_client(build_rate_limit_response(), build_json_response(build_completion()), max_retries=2)
    )
    with pytest.raises(openai.RateLimitError):
        send_chat(
            create_client(
                build_rate_limit_response(),
                build_rate_limit_response(),
                build_rate_limit_response(),
                max_retries=2,
            )
        )
    assert [span.attributes["http.request.resend_count"] for span in telemetry.spans] == [1, 2]
    assert (
        telemetry.last_attributes["error.type"],
        telemetry.last_attributes["http.response.status_code"],
    ) == (
        "openai.RateLimitError",
        429,
    )
    assert (telemetry.get_total("calls"), telemetry.get_points("duration")) == (2, [])


def test_truncated_body_keeps_the_parsed_fields(telemetry):
    body = json.dumps({"provider": "A"} | build_completion()).encode()[:-20]
    with pytest.raises(json.JSONDecodeError):
        send_chat(create_client(build_json_response(body)))
    assert (
        telemetry.last_attributes["provider_drift.upstream"],
        telemetry.last_attributes["error.type"],
    ) == (
        "A",
        "json.JSONDecodeError",
    )
    assert "gen_ai.usage.input_tokens" not in telemetry.last_attributes


def test_suppressed_instrumentation_records_nothing(telemetry):
    with suppress_instrumentation():
        send_chat(create_client(build_json_response(build_completion())))
    assert (telemetry.spans, telemetry.get_total("calls")) == ((), 0)


def test_concurrent_threads_lose_no_count(telemetry):
    client = create_client(*[build_stream_response(encode_events(build_events())) for _ in range(400)])
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: send_chat(client, stream=True), range(400)))
    assert (len(telemetry.spans), telemetry.get_total("input_tokens")) == (400, 400 * 2000)
    assert sum(point.count for point in telemetry.get_points("duration")) == 400


def test_nested_call_gets_its_own_span(telemetry):
    inner_client = create_client(
        build_json_response({"data": []}), build_json_response(build_completion(id="inner"))
    )

    def handle_request(request):
        inner_client.models.list()
        send_chat(inner_client)
        return build_json_response(build_completion(id="outer"))

    send_chat(
        openai.OpenAI(
            api_key="k",
            base_url="http://x.test",
            http_client=httpx.Client(transport=httpx.MockTransport(handle_request)),
        )
    )
    assert [span.attributes["gen_ai.response.id"] for span in telemetry.spans] == ["inner", "outer"]


@pytest.mark.parametrize(
    "delta",
    [
        {"content": " "},
        {"reasoning_content": "x"},
        {"reasoning": "x"},
        {"refusal": "x"},
        {"audio": {"data": "x"}},
        {"tool_calls": [{"index": 0}]},
    ],
)
def test_time_to_first_token_ignores_events_without_content(telemetry, monkeypatch, delta):
    clock = [100.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    empty_event = build_event({"role": "assistant", "content": "", "tool_calls": [], "audio": {"id": "a"}})

    def generate_chunks():
        for elapsed_seconds, chunk in zip(
            (0.01, 0.05, 0.25, 0.9),
            [b": hi\n\n", *encode_events([empty_event, build_event(delta)])],
            strict=True,
        ):
            clock[0] = 100 + elapsed_seconds
            yield chunk

    send_chat(create_client(build_stream_response(generate_chunks())), stream=True)
    assert telemetry.last_attributes["gen_ai.response.time_to_first_chunk"] == pytest.approx(0.05)
    assert telemetry.last_attributes["provider_drift.time_to_first_token"] == pytest.approx(0.25)
    assert telemetry.get_points("time_to_first_token")[0].sum == pytest.approx(0.25)


@pytest.mark.parametrize("event_count", [0, 3])
@pytest.mark.parametrize("is_one_chunk", [False, True])
@pytest.mark.parametrize(
    ("value", "expected"), [(b'{"code":500,"message":"x"}', "500"), (b"failed", "_OTHER")]
)
def test_sse_error_field_is_an_error(telemetry, event_count, is_one_chunk, value, expected):
    chunks = [*encode_events(build_events())[:event_count], b"error: %b\r\n\r\n" % value, b"data: [DONE]\n\n"]
    list(open_stream([b"".join(chunks)] if is_one_chunk else chunks))
    assert telemetry.last_attributes["error.type"] == expected


@pytest.mark.parametrize("method_name", ["start_request", "finish_request"])
def test_interrupt_inside_the_analysis_ends_the_call_and_detaches_its_context(
    telemetry, monkeypatch, method_name
):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(CacheAnalyzer, method_name, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        send_chat(create_client(build_json_response(build_completion())))
    assert (len(telemetry.spans), telemetry.get_total("calls")) == (1, 1)
    assert (trace.get_current_span(), current_invocation.get()) == (trace.INVALID_SPAN, None)


def test_prices_load_while_the_first_request_is_in_flight(telemetry, monkeypatch):
    is_loading = threading.Event()
    monkeypatch.setattr(preload, "_is_started", False)
    monkeypatch.setattr(catalog, "providers", [])
    monkeypatch.setattr(catalog, "load_catalog", is_loading.set)

    def generate_body():
        assert is_loading.wait(10)
        yield json.dumps(build_completion()).encode()

    response = httpx.Response(
        200, headers={"content-type": "application/json"}, stream=ChunkedBody(generate_body())
    )
    assert send_chat(create_client(response)).id == "c-1"
