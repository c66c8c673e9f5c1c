"""Every entry point of the `openai` client."""

import asyncio
import gzip
import itertools
import json

import openai
import pydantic
import pytest

import provider_drift
from provider_drift.simulator import Gateway, Upstream, generate_text
from tests.support.clients import (
    ChunkedBody,
    await_if_needed,
    build_json_response,
    build_stream_response,
    create_client,
    httpx,
    send_chat,
)
from tests.support.payloads import MESSAGES, build_completion, build_events, build_response, encode_events

APIS = {
    "chat": (lambda client: client.chat.completions, {"messages": MESSAGES}, "chat"),
    "responses": (lambda client: client.responses, {"input": "Hello"}, "chat"),
    "completions": (lambda client: client.completions, {"prompt": "Hello"}, "text_completion"),
    "embeddings": (lambda client: client.embeddings, {"input": "Hello"}, "embeddings"),
}
API_STREAM_PAIRS = [
    (api, stream) for api in APIS for stream in (False, True) if not (stream and api == "embeddings")
]


class Location(pydantic.BaseModel):
    city: str


@pytest.fixture(scope="module")
def gateway():
    with Gateway([Upstream("Alder")], answer='{"city": "Cádiz"}') as gateway:
        yield gateway


async def consume_stream(value):
    if isinstance(value, openai.AsyncStream):
        return [item async for item in value]
    return list(value) if isinstance(value, openai.Stream) else value


async def call_resource(resource, style, arguments):
    if style == "create":
        return await consume_stream(await await_if_needed(resource.create(**arguments)))
    if style == "raw":
        return await consume_stream(
            (await await_if_needed(resource.with_raw_response.create(**arguments))).parse()
        )
    context_manager = resource.with_streaming_response.create(**arguments)
    if hasattr(context_manager, "__enter__"):
        with context_manager as raw_response:
            return await consume_stream(raw_response.parse())
    async with context_manager as raw_response:
        return await consume_stream(await raw_response.parse())


@pytest.mark.parametrize("client_class", [openai.OpenAI, openai.AsyncOpenAI])
@pytest.mark.parametrize("style", ["create", "raw", "streaming"])
@pytest.mark.parametrize(("api", "stream"), API_STREAM_PAIRS)
def test_call_records_one_span_with_the_gateway_usage(telemetry, gateway, api, stream, style, client_class):
    get_resource, arguments, operation = APIS[api]

    async def run_call():
        client = client_class(base_url=gateway.base_url, api_key="key")
        await call_resource(
            get_resource(client), style, {"model": "m", **arguments} | ({"stream": True} if stream else {})
        )
        await await_if_needed(client.close())

    asyncio.run(run_call())
    (span,), expected = telemetry.spans, gateway.log[-1]
    assert (span.name, span.kind.name, span.status.is_ok) == (f"{operation} m", "CLIENT", True)
    assert span.attributes["gen_ai.usage.input_tokens"] == expected.input_tokens
    assert span.attributes["gen_ai.usage.cost"] == pytest.approx(expected.cost)
    assert span.attributes.get("provider_drift.upstream") == (None if api == "responses" else "Alder")
    assert ("provider_drift.time_to_first_token" in span.attributes) == stream
    assert telemetry.get_total("calls") == telemetry.get_points("duration")[0].count == 1


def test_parse_and_stream_helpers_are_recorded(telemetry, gateway):
    client = openai.OpenAI(base_url=gateway.base_url, api_key="key")
    helpers = (
        client.chat.completions if hasattr(client.chat.completions, "parse") else client.beta.chat.completions
    )
    assert (
        helpers.parse(model="m", messages=MESSAGES, response_format=Location).choices[0].message.parsed.city
        == "Cádiz"
    )
    with helpers.stream(model="m", messages=MESSAGES) as stream:
        stream.get_final_completion()
    assert client.responses.parse(model="m", input="x", text_format=Location).output_parsed.city == "Cádiz"
    with client.responses.stream(model="m", input="x") as stream:
        stream.get_final_response()
    assert [span.attributes["gen_ai.response.id"] for span in telemetry.spans] == [
        entry.id for entry in gateway.log[-4:]
    ]


def test_azure_client_is_recorded(telemetry):
    transport = httpx.MockTransport(
        lambda _: build_json_response(build_completion(), headers={"x-ms-served-model": "gpt-dated"})
    )
    client = openai.AzureOpenAI(
        azure_endpoint="https://team.openai.azure.com",
        api_key="k",
        api_version="1",
        http_client=httpx.Client(transport=transport),
    )
    send_chat(client, model="deployment")
    assert telemetry.last_attributes["gen_ai.provider.name"] == "azure.ai.openai"
    assert telemetry.last_attributes["gen_ai.response.model"] == "gpt-dated"
    assert (telemetry.last_attributes["server.address"], telemetry.last_attributes["server.port"]) == (
        "team.openai.azure.com",
        443,
    )


def test_other_endpoints_are_not_recorded(telemetry):
    client = create_client(
        build_json_response({"data": []}),
        build_json_response(build_response()),
        build_json_response({"data": []}),
    )
    client.models.list()
    client.responses.retrieve("resp_1")
    client.chat.completions.list()
    assert (len(client.requests), telemetry.spans) == (3, ())


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_compressed_body_is_parsed(telemetry, stream, is_async):
    compressed = gzip.compress(
        b"".join(encode_events(build_events(50))) if stream else json.dumps(build_completion()).encode()
    )
    headers = {"content-encoding": "gzip", "content-type": "application/json"}
    response = httpx.Response(
        200,
        headers=headers,
        stream=ChunkedBody(compressed[offset : offset + 9] for offset in range(0, len(compressed), 9)),
    )
    resource = create_client(response, is_async=is_async).chat.completions
    asyncio.run(call_resource(resource, "streaming", {"model": "m", "messages": MESSAGES, "stream": stream}))
    assert telemetry.last_attributes["gen_ai.usage.input_tokens"] == 2000


def test_request_bytes_and_arguments_are_unchanged(telemetry):
    def capture_request():
        part = {"type": "text", "text": "é" * 20_000, "cache_control": {"type": "ephemeral"}}
        messages = [{"role": "user", "content": [part]}]
        original_json = json.dumps(messages)
        client = create_client(build_stream_response(encode_events(build_events())))
        send_chat(client, messages=iter(messages), stream=True, extra_body={"tools": [{"cache_control": {}}]})
        assert json.dumps(messages) == original_json
        return client.requests[0].content, client.requests[0].headers

    instrumented = capture_request()
    provider_drift.uninstrument()
    assert capture_request() == instrumented


@pytest.mark.parametrize("is_azure", [False, True])
def test_changing_tokens_of_one_provider_share_a_history(telemetry, is_azure):
    get_token = map(str, itertools.count()).__next__
    transport = httpx.MockTransport(lambda _: build_json_response(build_completion(provider=next(upstreams))))
    upstreams, options = (
        iter("AAB"),
        {"base_url": "http://x.test", "http_client": httpx.Client(transport=transport)},
    )
    if is_azure:
        client = openai.AzureOpenAI(azure_ad_token_provider=get_token, api_version="1", **options)
    else:
        client = openai.OpenAI(api_key=get_token, **options)
    for _ in range(3):
        send_chat(client, messages=[{"role": "user", "content": generate_text(2000)}])
    assert telemetry.last_attributes["provider_drift.miss.cause"] == "upstream_changed"
