"""The Messages format: usage, diagnostics, Bedrock's frames and prompts."""

import base64
import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provider_drift._formats import registry
from provider_drift._formats.buffer import parse_body
from provider_drift._gateways.headers import GatewayHeaders
from provider_drift._records import ProviderDiagnostics, RequestInfo, ServerInfo, Usage
from tests.support.payloads import build_message, build_message_events, encode_events

SERVER = ServerInfo(url="http://x.test/", host="x.test", port=80)
USAGE = build_message()["usage"]
MARKER = {"cache_control": {"type": "ephemeral"}}
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def build_request(is_streamed):
    return RequestInfo(api="messages", operation="chat", server=SERVER, model="m", is_streamed=is_streamed)


def read_stream(data, chunk_bytes=2**20):
    buffer = registry.create_buffer(build_request(True), GatewayHeaders(), 1, lambda route: None)
    for offset in range(0, len(data), chunk_bytes):
        buffer.add_chunk(data[offset : offset + chunk_bytes])
    buffer.is_at_end = True
    return buffer.build_response_info()


def read_events(events):
    return read_stream(b"".join(encode_events(events, done=False)))


def read_message(**fields):
    """Return the result for a body, after asserting that its stream has the same one."""
    accumulator = registry.create_accumulator(build_request(False), GatewayHeaders())
    response = parse_body(accumulator, json.dumps(build_message(**fields)).encode())
    assert read_events(build_message_events(**fields)) == response
    return response


def encode_frame(payload, name=b":event-type", value=b"chunk"):
    headers = bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
    body = json.dumps(payload).encode()
    return struct.pack(">II4x", len(headers) + len(body) + 16, len(headers)) + headers + body + bytes(4)


def encode_frames(events):
    return b"".join(
        encode_frame({"bytes": base64.b64encode(json.dumps(each).encode()).decode()}) for each in events
    )


def test_input_total_includes_cache_reads_and_writes():
    response = read_message(usage=USAGE | {"speed": "fast", "cost": 0.5}, provider="Alder")
    assert response.usage == Usage(
        input_tokens=2000, output_tokens=10, cache_read_tokens=1500, cache_write_tokens=400, speed="fast"
    )
    assert (response.upstream, response.cost_usd, response.is_complete) == ("Alder", 0.5, True)


@pytest.mark.parametrize(
    ("short_tokens", "long_tokens", "expected"), [(400, 0, 0), (100, 300, 300), (0, 7, None)]
)
def test_split_of_writes_is_used_only_if_it_adds_up(short_tokens, long_tokens, expected):
    split = {"ephemeral_5m_input_tokens": short_tokens, "ephemeral_1h_input_tokens": long_tokens}
    assert read_message(usage=USAGE | {"cache_creation": split}).usage.long_cache_write_tokens == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"server_tool_use": {"web_search_requests": 0}, "iterations": [{"type": "message"}]},
            (False, False),
        ),
        ({"server_tool_use": {"web_search_requests": 1}}, (True, True)),
        ({"server_tool_use": {"web_fetch_requests": 1}}, (True, False)),
        ({"iterations": [{"type": "compaction"}, {"type": "message"}]}, (True, True)),
    ],
)
def test_hosted_tools_are_multi_pass_and_may_have_fees(fields, expected):
    usage = read_message(usage=USAGE | fields).usage
    assert (usage.is_multi_pass, usage.has_extra_charges) == expected


def test_hosted_tool_after_the_first_token_is_multi_pass():
    events = build_message_events()
    events.insert(-2, {"type": "content_block_start", "content_block": {"type": "mcp_tool_use"}})
    assert read_events(events).usage.is_multi_pass


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("system_changed", ProviderDiagnostics(reason="system_changed", missed_tokens=70)),
        ("unavailable", None),
    ],
)
def test_diagnostics_need_a_verdict(reason, expected):
    diagnostics = {"cache_miss_reason": {"type": reason, "cache_missed_input_tokens": 70}}
    assert read_message(diagnostics=diagnostics).diagnostics == expected


def test_placeholder_counts_of_an_unfinished_stream_are_unknown():
    response = read_events(build_message_events()[:-2])
    assert (response.usage.input_tokens, response.usage.output_tokens, response.is_complete) == (
        2000,
        None,
        False,
    )
    assert read_events(build_message_events(usage={"input_tokens": 0})[:-2]).usage is None


def test_bedrock_exception_frame_is_an_error():
    exception = encode_frame({"message": "secret"}, b":exception-type", b"throttlingException")
    assert (
        read_stream(encode_frames(build_message_events()[:3]) + exception).error_type
        == "throttling_exception"
    )


@seeded
@given(chunk_bytes=st.integers(1, 500), word_count=st.integers(0, 200), is_framed=st.booleans())
def test_result_is_independent_of_framing_and_chunk_size(chunk_bytes, word_count, is_framed):
    events = build_message_events(word_count)
    data = encode_frames(events) if is_framed else b"".join(encode_events(events, done=False))
    assert read_stream(data, chunk_bytes) == read_message()


@seeded
@given(offset=st.integers(0, 1500), noise=st.binary(min_size=1, max_size=8), is_framed=st.booleans())
def test_corrupt_stream_causes_no_internal_error(offset, noise, is_framed):
    events = build_message_events()
    data = encode_frames(events) if is_framed else b"".join(encode_events(events, done=False))
    assert read_stream(data[:offset] + noise + data[offset:], 64) is not None


def parse_messages(*messages, **fields):
    return registry.parse_prompt("messages", {"messages": list(messages), **fields})


def test_moving_a_marker_changes_no_segment():
    def build_tool_result(content, **fields):
        return {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": content, **fields}],
        }

    text = {"type": "text", "text": "Hello"}
    plain = parse_messages({"role": "user", "content": "Hello"}, build_tool_result("Hello"), system="Hello")
    marked = parse_messages(
        {"role": "user", "content": [text | MARKER]},
        build_tool_result([text], **MARKER),
        system=[text | MARKER],
    )
    assert marked.segments == plain.segments
    assert (plain.marker_segment_counts, marked.marker_segment_counts) == ((), (1, 2, 3))
    assert [*map(marked.get_field_path, range(3))] == ["system", "messages[0]", "messages[1]"]


def test_prompt_that_the_server_holds_or_replaces_is_not_parsed():
    assert parse_messages({"role": "user", "content": "x"}, thread={"type": "continue"}) is None
    assert parse_messages({"role": "assistant", "content": [{"type": "compaction"}]}) is None
