"""Seeded property tests of the response parsers."""

import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from provider_drift._formats import sse
from provider_drift._formats.buffer import BodyReader
from provider_drift._formats.openai import payloads as structs
from provider_drift._formats.openai.response import ResponseAccumulator
from provider_drift._formats.openai.usage_filter import UsageFilter
from provider_drift._gateways.headers import GatewayHeaders
from provider_drift._records import RequestInfo
from tests.support.analysis import SERVER, seeded_settings
from tests.support.payloads import (
    build_completion,
    build_event,
    build_events,
    build_response,
    build_usage,
    encode_events,
)

PAYLOAD_TYPES = (
    structs.Payload,
    structs.Choice,
    structs.UsagePayload,
    structs.TokenDetails,
    structs.CostDetails,
    structs.Timings,
)
KEYS = st.sampled_from(
    sorted({name for payload_type in PAYLOAD_TYPES for name in payload_type.__struct_fields__})
)
SPECIAL_STRINGS = st.sampled_from(
    ["error", "response.completed", "completed", "failed", "stop", "[DONE]", "\ud800"]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | SPECIAL_STRINGS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=12,
)
ARBITRARY_OBJECTS = st.dictionaries(KEYS, VALUES, max_size=5)
EVENTS = st.lists(
    st.sampled_from(
        [
            *build_events(1),
            build_event({"content": 'the "usage": {"error": 1}' * 300}),
            build_event({"content": "x"}, usage=build_usage(5, 1, 2)),
            {"error": {"code": "overloaded"}},
            {"type": "response.output_text.delta", "delta": "é"},
            {"type": "response.completed", "response": build_response()},
        ]
    )
    | ARBITRARY_OBJECTS,
    max_size=14,
)
SPLIT_FRACTIONS = st.lists(st.floats(0, 1), max_size=12)


def split_bytes(data, fractions):
    offsets = [0, *sorted(int(fraction * len(data)) for fraction in fractions), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(offsets)]


def parse_chunks(chunks, api="chat", streamed=True):
    request = RequestInfo(api=api, operation="chat", server=SERVER, model="m", is_streamed=streamed)
    accumulator = ResponseAccumulator(request=request, headers=GatewayHeaders())
    reader = sse.EventReader(accumulator=accumulator) if streamed else BodyReader(accumulator)
    for chunk in chunks:
        reader.add_chunk(chunk, 1.0)
    return reader.build_response_info(True), reader.first_chunk_time, reader.first_token_time


@seeded_settings
@given(
    EVENTS,
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    SPLIT_FRACTIONS,
    st.sampled_from(["chat", "responses"]),
    st.booleans(),
)
def test_result_is_independent_of_chunking_and_line_ending(payloads, line_ending, fractions, api, done):
    data = b": keep-alive\n\n".join(encode_events(payloads, done))
    assert parse_chunks(split_bytes(data.replace(b"\n", line_ending), fractions), api) == parse_chunks(
        [data], api
    )


@seeded_settings
@given(st.lists(st.sampled_from([":", ": ", " : ", ":  ", ":\t"]), min_size=5, max_size=5), SPLIT_FRACTIONS)
def test_non_null_value_is_found_with_any_json_whitespace(colons, fractions):
    content_event = build_event({"content": "a"}, usage=None, error=None)
    payloads = [
        content_event,
        content_event,
        build_event({}, "length", usage=build_usage(7, 0), error=None),
        content_event,
        content_event,
    ]
    texts = [
        json.dumps(payload, separators=(",", colon)) for payload, colon in zip(payloads, colons, strict=True)
    ]
    data = "".join(f"data: {text}\n\n" for text in texts).encode()
    response_info, *_ = parse_chunks(split_bytes(data, fractions))
    assert (response_info.finish_reasons, response_info.usage.input_tokens, response_info.error_type) == (
        ("length",),
        7,
        None,
    )


def test_single_byte_chunks_are_parsed():
    data = b"".join(encode_events(build_events(200))).replace(b"\n", b"\r\n")
    response_info, *_ = parse_chunks([data[offset : offset + 1] for offset in range(len(data))])
    assert (response_info.usage.input_tokens, response_info.finish_reasons, response_info.is_complete) == (
        2000,
        ("stop",),
        True,
    )


@seeded_settings
@given(
    st.binary(max_size=200) | ARBITRARY_OBJECTS.map(lambda payload: json.dumps(payload).encode()),
    SPLIT_FRACTIONS,
    st.booleans(),
)
def test_arbitrary_body_never_raises_or_gives_a_negative_count(data, fractions, streamed):
    data = b"data: " + data + b"\n\n" if streamed else data
    response_info, *_ = parse_chunks(split_bytes(data, fractions), streamed=streamed)
    assert response_info == parse_chunks([data], streamed=streamed)[0]
    assert (response_info.cost_usd or 0) >= 0
    assert response_info.usage is None or (response_info.usage.input_tokens or 0) >= 0


def test_truncated_body_never_gives_usage():
    data = json.dumps(build_completion(usage=build_usage(1234, 1100))).encode()
    response_infos = [parse_chunks([data[:end]], streamed=False)[0] for end in range(len(data))]
    assert not any(response_info.usage or response_info.is_complete for response_info in response_infos)
    assert {response_info.model for response_info in response_infos} == {None, "m"}


def test_deeply_nested_json_is_ignored():
    nested_json = b'{"error":' + b"[" * 100_000
    assert parse_chunks([nested_json], streamed=False)[0].usage is None
    assert parse_chunks([b"data: " + nested_json + b"\n\n"])[0].usage is None


def test_oversized_event_is_skipped(monkeypatch):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 20_000)
    first_chunk, *other_chunks = encode_events(build_events()[1:])
    assert (
        parse_chunks([first_chunk, b"data: ", *[b"x" * 5000] * 20, b"\n\n", *other_chunks])[
            0
        ].usage.input_tokens
        == 2000
    )


@seeded_settings
@given(st.sampled_from([b"\n", b"\r\n"]), SPLIT_FRACTIONS)
def test_usage_filter_removes_only_the_usage_event(line_ending, fractions):
    kept_events = [
        build_event({"content": "a"}, usage=build_usage()),
        build_event({}, "stop", usage=build_usage()),
        build_event(usage=None),
    ]
    expected, data = (
        b"".join(encode_events(event_list)).replace(b"\n", line_ending)
        for event_list in (kept_events, [*kept_events, build_event(usage=build_usage())])
    )
    usage_filter = UsageFilter()
    assert (
        b"".join(map(usage_filter.filter_chunk, split_bytes(data, fractions))) + usage_filter.flush_buffer()
        == expected
    )


TRAILER_EVENTS = st.lists(
    st.sampled_from(
        [
            build_event({}, content_filter_results={"hate": "safe" * 200}),
            build_event(citations=["source"] * 2000),
            build_event(usage=build_usage(7, 0), cost={"usd": 0.5}),
            build_event(
                openrouter_metadata={"endpoints": {"available": [{"provider": "P", "selected": True}]}}
            ),
        ]
    ),
    max_size=8,
)


@seeded_settings
@given(
    st.integers(1, 200),
    st.sampled_from([[], [build_event({"content": "x" * 5000})]]),
    TRAILER_EVENTS,
    st.sampled_from([None, {"error": {"code": "overloaded"}}, build_event(usage=build_usage(5, 0))]),
    SPLIT_FRACTIONS,
)
def test_search_of_a_long_stream_equals_parsing_each_event(
    token_count, late_token, trailer, early, fractions
):
    tokens = [build_event({"content": " word"})] * token_count
    payloads = [*tokens, *filter(None, [early]), *tokens, build_event({}, "length"), *late_token, *trailer]
    request = RequestInfo(api="chat", operation="chat", server=SERVER, model="m", is_streamed=True)
    expected = ResponseAccumulator(request=request, headers=GatewayHeaders())
    for payload in payloads:
        expected.add_event(json.dumps(payload).encode())
    response_info, *_ = parse_chunks(split_bytes(b"".join(encode_events(payloads, False)), fractions))
    assert response_info == expected.build_response_info(True)
