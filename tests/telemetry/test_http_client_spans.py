"""Spans of the httpx instrumentor."""

import asyncio

import openai
import pytest
from opentelemetry import trace

from provider_drift.simulator import Gateway
from tests.support.clients import httpx, send_chat
from tests.support.payloads import MESSAGES


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_each_http_attempt_is_a_child_of_the_call_span(telemetry, is_async, stream):
    instrumentation = pytest.importorskip("opentelemetry.instrumentation.httpx")
    instrumentor = getattr(instrumentation, f"{httpx.__name__.upper()}ClientInstrumentor")()

    async def send_async_chat(**options):
        async with openai.AsyncOpenAI(**options) as client:
            result = await client.chat.completions.create(model="m", messages=MESSAGES, stream=stream)
            assert not trace.get_current_span().is_recording()
            return [event async for event in result] if stream else result

    instrumentor.instrument(
        tracer_provider=telemetry.tracer_provider, meter_provider=telemetry.meter_provider
    )
    try:
        with Gateway() as gateway:
            gateway.fail_next()
            options = {"base_url": gateway.base_url, "api_key": "unused"}
            if is_async:
                asyncio.run(send_async_chat(**options))
            else:
                with openai.OpenAI(**options) as client:
                    send_chat(client, stream=stream)
    finally:
        instrumentor.uninstrument()
    *attempt_spans, call_span = telemetry.spans
    assert call_span.name == "chat m"
    assert [attempt.parent.span_id for attempt in attempt_spans] == [call_span.context.span_id] * 2
