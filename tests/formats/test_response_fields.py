"""The fields of `ResponseInfo` that only the analysis reads, and errors inside a stream."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provider_drift._formats.openai.response import ResponseAccumulator
from provider_drift._gateways.headers import GatewayHeaderParser
from provider_drift._gateways.registry import identify_server
from provider_drift._records import RequestInfo
from tests.support.clients import build_stream_response, create_client, send_chat
from tests.support.payloads import build_completion, build_event, build_response, build_usage, encode_events


def create_accumulator(api="chat", headers=(), *, is_streamed=False):
    server = identify_server("http", "gateway.test", None, "/v1")
    request = RequestInfo(api=api, operation="chat", server=server, model="m", is_streamed=is_streamed)
    return ResponseAccumulator(request=request, headers=GatewayHeaderParser(None).parse_headers(headers))


def parse_body(body, api="chat", headers=()):
    accumulator = create_accumulator(api, headers)
    return accumulator.build_response_info(accumulator.add_body(json.dumps(body).encode()))


@pytest.mark.parametrize(
    ("details", "expected_tokens"),
    [
        ({}, None),
        (
            {
                "cache_creation_token_details": {
                    "ephemeral_5m_input_tokens": 0,
                    "ephemeral_1h_input_tokens": 0,
                }
            },
            None,
        ),
        ({"cache_creation_token_details": {"ephemeral_5m_input_tokens": 900}}, 0),
        ({"cache_write_details": {"write_5m_tokens": 300, "write_1h_tokens": 600}}, 600),
        ({"cached_write_token_details": {"cached_write_tokens_1h": 900}}, 900),
    ],
)
def test_one_hour_writes_are_parsed(details, expected_tokens):
    usage = build_usage(prompt_tokens_details={"cache_write_tokens": 900} | details)
    assert parse_body(build_completion(usage=usage)).usage.long_cache_write_tokens == expected_tokens


@pytest.mark.parametrize(
    ("fields", "is_multi_pass", "has_extra_charges"),
    [
        ({"server_tool_use": {"web_search_requests": 2}}, True, True),
        ({"server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 1}}, True, False),
        ({"server_tool_use": {"web_search_requests": 0, "tool_search_requests": None}}, False, False),
        ({"server_tool_use_details": {"tool_calls_executed": 1}}, True, True),
        ({"prompt_tokens_details": {"web_search_requests": 1}}, True, True),
        ({"num_sources_used": 0}, False, False),
        ({"iterations": [{}, {}]}, True, False),
    ],
)
def test_hosted_tools_are_detected_in_usage(fields, is_multi_pass, has_extra_charges):
    usage = parse_body(build_completion(usage=build_usage(**fields))).usage
    assert (usage.is_multi_pass, usage.has_extra_charges) == (is_multi_pass, has_extra_charges)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"type": "web_search_call"}, True),
        ({"type": "mcp_call"}, True),
        ({"type": "tool_search_call", "execution": "server"}, True),
        ({"type": "tool_search_call", "execution": "client"}, False),
        ({"type": "function_call"}, False),
    ],
)
def test_hosted_tools_are_detected_in_output_items(item, expected):
    assert parse_body(build_response(output=[item]), "responses").usage.is_multi_pass is expected


def test_underlying_model_server_software_and_speed_are_parsed():
    body = build_completion(system_fingerprint="vllm-0.24.0-tp2-1a2b", usage=build_usage(speed="fast"))
    response = parse_body(body, headers=[(b"X-LiteLLM-Model-Name", b"hosted_vllm/llama")])
    assert (response.underlying_model, response.server_software) == ("hosted_vllm/llama", "vllm")
    assert response.usage.speed == "fast"


def test_compaction_body_is_complete_without_status_or_model():
    body = {"id": "r", "object": "response.compaction", "output": [], "usage": build_response()["usage"]}
    response = parse_body(body, "responses")
    assert (response.is_complete, response.usage.input_tokens) == (True, 2000)


def test_retrieved_stream_can_start_at_any_event():
    accumulator = create_accumulator("responses", is_streamed=True)
    accumulator.add_event(b'{"type": "response.output_text.delta", "delta": "x"}')
    accumulator.add_event(json.dumps({"type": "response.completed", "response": build_response()}).encode())
    response = accumulator.build_response_info(True)
    assert (response.is_complete, response.id, response.usage.input_tokens) == (True, "resp_1", 2000)


@pytest.mark.parametrize(
    ("event", "error_type"),
    [
        (build_event({}, "rate_limit_error"), "rate_limit_error"),
        (build_event({}, "error"), "_OTHER"),
        (build_event(x_groq={"error": "over_capacity"}), "over_capacity"),
        (build_event({}, "stop", x_groq={"error": None}), None),
        (build_event({}, "content_filter"), None),
    ],
)
def test_error_after_the_first_token_is_recorded(telemetry, event, error_type):
    events = [build_event({"content": "x"}), event]
    send_chat(create_client(build_stream_response(encode_events(events))), stream=True)
    assert telemetry.last_attributes.get("error.type") == error_type


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.tuples(*[st.integers(0, 40)] * 5))
def test_input_total_is_never_less_than_a_cache_count(counts):
    input_tokens, output_tokens, total_tokens, read_tokens, write_tokens = counts
    details = {"cached_tokens": read_tokens, "cache_write_tokens": write_tokens}
    fields = build_usage(
        input_tokens, 0, output_tokens, total_tokens=total_tokens, prompt_tokens_details=details
    )
    usage = parse_body(build_completion(usage=fields)).usage
    assert usage.input_tokens is None or usage.input_tokens >= max(1, input_tokens, read_tokens, write_tokens)
