"""`request_details=True`, and the warnings that recommend it."""

import asyncio
import json

import pytest

from tests.support.clients import build_json_response, build_stream_response, create_client, httpx, send_chat
from tests.support.payloads import MESSAGES, build_events, build_response, encode_events


def get_added_options(request):
    return json.loads(request.content).get("stream_options"), request.headers.get("x-openrouter-metadata")


@pytest.fixture
def detailed_telemetry(telemetry):
    telemetry.instrument(request_details=True)
    return telemetry


@pytest.mark.parametrize("is_buffered", [False, True])
def test_usage_is_requested_and_its_event_is_removed(detailed_telemetry, is_buffered):
    chunks = encode_events(build_events())
    client = create_client(
        httpx.Response(200, content=b"".join(chunks)) if is_buffered else build_stream_response(chunks)
    )
    options = {"include_obfuscation": False}
    events = send_chat(client, stream=True, stream_options=options)
    assert get_added_options(client.requests[0]) == (
        {"include_obfuscation": False, "include_usage": True},
        "enabled",
    )
    assert options == {"include_obfuscation": False}
    assert [len(event.choices) for event in events] == [1] * (len(build_events()) - 1)
    assert detailed_telemetry.last_attributes["gen_ai.usage.input_tokens"] == 2000


def test_usage_event_is_removed_from_an_async_stream(detailed_telemetry):
    async def read_async_stream():
        client = create_client(build_stream_response(encode_events(build_events())), is_async=True)
        return [
            event
            async for event in await client.chat.completions.create(model="m", messages=MESSAGES, stream=True)
        ]

    assert all(event.choices for event in asyncio.run(read_async_stream()))
    assert detailed_telemetry.last_attributes["gen_ai.usage.input_tokens"] == 2000


@pytest.mark.parametrize(
    ("url", "headers", "arguments"),
    [
        ("http://x.test", {}, {"stream_options": {"include_usage": True}}),
        ("http://x.test", {}, {"extra_body": {"stream_options": {"include_usage": True}}}),
        ("http://x.test", {"x-generation-id": "gen-1"}, {}),
        ("https://openrouter.ai/api/v1", {}, {}),
    ],
)
def test_usage_event_is_kept_if_the_app_would_have_received_it(detailed_telemetry, url, headers, arguments):
    events = send_chat(
        create_client(build_stream_response(encode_events(build_events()), headers), base_url=url),
        stream=True,
        **arguments,
    )
    assert events[-1].usage.prompt_tokens == 2000


def test_known_service_that_needs_no_option_gets_none(detailed_telemetry):
    client = create_client(
        build_stream_response(encode_events(build_events())), base_url="https://api.mistral.ai/v1"
    )
    send_chat(client, stream=True)
    assert get_added_options(client.requests[0]) == (None, None)


def test_rejected_option_is_not_sent_again(detailed_telemetry):
    rejection = build_json_response({"error": {"message": "Unknown field stream_options"}}, 400)
    client = create_client(
        rejection,
        *[build_stream_response(encode_events(build_events()[:-1])) for _ in range(2)],
        base_url="http://strict.test",
    )
    assert send_chat(client, stream=True) == send_chat(client, stream=True)
    assert [get_added_options(request)[0] for request in client.requests] == [
        {"include_usage": True},
        None,
        None,
    ]
    assert [span.status.is_ok for span in detailed_telemetry.spans] == [True, True]


def test_missing_details_give_no_usage_and_one_warning_each(telemetry, caplog):
    for _ in range(2):
        send_chat(create_client(build_stream_response(encode_events(build_events()[:-1]))), stream=True)
        assert telemetry.last_attributes["provider_drift.cache.outcome"] == "no_usage"
        create_client(
            build_json_response(build_response(), headers={"x-generation-id": "1"})
        ).responses.create(model="m", input="x")
    assert ["request_details=True" in record.getMessage() for record in caplog.records] == [True, True]


def test_stream_closed_early_logs_no_warning(telemetry, caplog):
    with create_client(build_stream_response(encode_events(build_events()))).chat.completions.create(
        model="m", messages=MESSAGES, stream=True
    ) as stream:
        for _ in build_events()[:-2]:
            next(stream)
    assert caplog.records == []
    assert "provider_drift.cache.outcome" not in telemetry.last_attributes
