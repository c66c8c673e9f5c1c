"""The entry points of the `anthropic` client, its own span, and its middleware."""

import asyncio

import pytest

from provider_drift.simulator import Gateway, Prices, Upstream, generate_text
from tests.support.client_libraries import import_client
from tests.support.clients import await_if_needed
from tests.support.payloads import MESSAGES, build_message

anthropic = import_client("anthropic")
ARGUMENTS = {"model": "m", "max_tokens": 100, "messages": MESSAGES}


async def consume_result(value):
    value = await await_if_needed(value)
    if isinstance(value, anthropic.AsyncStream):
        return [event async for event in value]
    return list(value) if isinstance(value, anthropic.Stream) else value


async def call_in_style(messages, style, stream):
    if style == "create":
        return await consume_result(messages.create(**ARGUMENTS, stream=stream))
    if style == "raw":
        response = await await_if_needed(messages.with_raw_response.create(**ARGUMENTS, stream=stream))
        return await consume_result(response.parse())
    if style == "helper" and not stream:
        return await consume_result(messages.parse(**ARGUMENTS))
    if style == "helper":
        manager, method_name = messages.stream(**ARGUMENTS), "get_final_message"
    else:
        manager, method_name = messages.with_streaming_response.create(**ARGUMENTS, stream=stream), "parse"
    if hasattr(manager, "__enter__"):
        with manager as response:
            return await consume_result(getattr(response, method_name)())
    async with manager as response:
        return await consume_result(getattr(response, method_name)())


@pytest.fixture(scope="module")
def gateway():
    with Gateway(api_key="key") as gateway:
        yield gateway


@pytest.mark.parametrize("class_name", ["Anthropic", "AsyncAnthropic"])
@pytest.mark.parametrize("style", ["create", "raw", "streaming", "helper"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("has_own_span", [False, True])
def test_call_has_one_span_with_the_gateway_usage(
    telemetry, gateway, class_name, style, stream, has_own_span
):
    options = {"open_telemetry": {"tracer_provider": telemetry.tracer_provider}} if has_own_span else {}
    client = getattr(anthropic, class_name)(base_url=gateway.anthropic_base_url, api_key="key", **options)
    asyncio.run(call_in_style(client.messages, style, stream))
    (span,), expected = telemetry.spans, gateway.log[-1]
    names = (
        "gen_ai.provider.name",
        "provider_drift.upstream",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.cost",
    )
    assert [*map(span.attributes.get, names)] == [
        "anthropic",
        "Alder",
        expected.input_tokens,
        pytest.approx(expected.cost),
    ]
    assert ("provider_drift.joined" in span.attributes, telemetry.get_total("calls")) == (has_own_span, 1)


@pytest.mark.parametrize("ending", ["HTTP error", "error event", "close"])
def test_own_span_ends_once_however_the_call_ends(telemetry, gateway, ending):
    options = {"open_telemetry": {"tracer_provider": telemetry.tracer_provider}, "max_retries": 0}
    messages = anthropic.Anthropic(base_url=gateway.anthropic_base_url, api_key="key", **options).messages
    if ending == "close":
        messages.create(**ARGUMENTS, stream=True).close()
    else:
        gateway.fail_next(529, in_stream=ending == "error event")
        with pytest.raises(anthropic.APIStatusError):
            list(messages.create(**ARGUMENTS, stream=True))
    (span,) = telemetry.spans
    assert (span.status.is_ok, telemetry.get_total("calls")) == (ending == "close", 1)


def test_other_endpoints_are_not_recorded(telemetry, server):
    server.add_json({"input_tokens": 5})
    anthropic.Anthropic(base_url=server.url, api_key="key").messages.count_tokens(
        model="m", messages=MESSAGES
    )
    assert (len(server.requests), telemetry.spans) == (1, ())


def test_middleware_that_repeats_a_request_has_each_billed_response_counted(telemetry, server):
    def send_three_times(request, call_next):
        return [call_next(request) for _ in range(3)][-1]

    server.add_json({"type": "error", "error": {"type": "overloaded_error"}}, 529)
    server.add_json(build_message(id="refused"))
    server.add_json(build_message(id="answered"))
    client = anthropic.Anthropic(base_url=server.url, api_key="key", middleware=[send_three_times])
    assert client.messages.create(**ARGUMENTS).id == "answered"
    assert {span.attributes["gen_ai.response.id"] for span in telemetry.spans} == {"refused", "answered"}
    assert telemetry.get_total("input_tokens") == 4000


def test_changed_system_field_is_named(telemetry):
    upstream = Upstream("Alder", needs_marker=True, prices=Prices(cache_write=1.25))
    with Gateway([upstream]) as gateway:
        messages = anthropic.Anthropic(base_url=gateway.anthropic_base_url, api_key="key").messages
        for minute in range(2):
            text = f"It is 10:0{minute}. {generate_text(3000)}"
            system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
            messages.create(**ARGUMENTS | {"model": "anthropic/claude-sonnet-4.5"}, system=system)
    attributes = telemetry.last_attributes
    assert attributes["gen_ai.usage.cache_write.input_tokens"] == gateway.log[-1].written_tokens > 0
    assert (attributes["provider_drift.miss.cause"], attributes["provider_drift.miss.changed_at"]) == (
        "prefix_changed",
        "system",
    )
