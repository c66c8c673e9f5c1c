"""Billed calls outside the usual request and response: background responses and compaction."""

import contextlib

import openai
import pytest
from openai.resources.responses import Responses

from provider_drift.simulator import generate_text
from tests.support.clients import build_json_response, build_stream_response, create_client
from tests.support.payloads import build_response, encode_events

QUEUED, COMPLETED = build_response(status="queued", usage=None), build_response()
EVENTS = [
    {"type": "response.created", "response": QUEUED},
    {"type": "response.output_text.delta", "delta": "Hi"},
    {"type": "response.completed", "response": COMPLETED},
]
BACKGROUND = {"model": "m", "input": "x", "extra_body": {"background": True}}

pytestmark = pytest.mark.skipif(
    not hasattr(Responses, "compact"),
    reason="this version of openai lacks the methods",
)


def assert_usage_counted_once(telemetry):
    assert telemetry.get_total("input_tokens") == 2000
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in telemetry.spans) == 2000


def test_polling_counts_the_usage_once_and_other_polls_leave_no_span(telemetry):
    replies = [
        (QUEUED, 200),
        (QUEUED, 200),
        ({"error": {"code": "server_error"}}, 500),
        *[(COMPLETED, 200)] * 2,
    ]
    responses = create_client(*(build_json_response(*reply) for reply in replies)).responses
    responses.create(**BACKGROUND)
    for _ in replies[1:]:
        with contextlib.suppress(openai.InternalServerError):
            responses.retrieve("resp_1")
    assert_usage_counted_once(telemetry)
    assert [span.name for span in telemetry.spans] == ["chat m"] * 2


@pytest.mark.parametrize("first_stream", ["closed", "left open", "read to its end"])
def test_resumed_stream_counts_the_usage_once(telemetry, first_stream):
    responses = create_client(
        build_stream_response(encode_events(EVENTS)), build_stream_response(encode_events(EVENTS[1:]))
    ).responses
    stream = responses.create(**BACKGROUND, stream=True)
    next(stream)
    if first_stream == "closed":
        stream.close()
    elif first_stream == "read to its end":
        list(stream)
    assert len(list(responses.retrieve("resp_1", stream=True, starting_after=0))) == 2
    if first_stream == "left open":
        list(stream)
    assert_usage_counted_once(telemetry)


def test_foreground_response_is_not_counted_again(telemetry):
    responses = create_client(build_json_response(COMPLETED), build_json_response(COMPLETED)).responses
    responses.retrieve(responses.create(model="m", input="x").id)
    assert_usage_counted_once(telemetry)


def test_compaction_is_counted_without_a_cause_or_a_history_entry(telemetry):
    compaction = {"id": "resp_0", "object": "response.compaction", "output": [], "usage": COMPLETED["usage"]}
    responses = create_client(build_json_response(compaction), build_json_response(COMPLETED)).responses
    responses.compact(model="m", input=generate_text(2000))
    assert_usage_counted_once(telemetry)
    responses.create(model="m", input=generate_text(2000))
    assert [span.attributes.get("provider_drift.miss.cause") for span in telemetry.spans] == [None, "cold"]
