"""Markers are valid for each API, and change nothing else."""

import copy
import json
import random

import pytest

from provider_drift._formats.registry import parse_prompt
from provider_drift._gateways.hints import CACHE_CONTROL_MARKER
from provider_drift._rewrite.markers import MarkerWriter
from provider_drift.simulator import Gateway, Prices, Upstream
from tests.rewrite.workloads import MODEL, UPSTREAM, build_chat
from tests.support.client_libraries import import_client, requires_current_responses_types
from tests.support.clients import build_json_response, create_client, openai, send_chat
from tests.support.messages import MARKER, SYSTEM_PROMPT, build_system_message, build_turns
from tests.support.payloads import build_completion, build_message

LONG_MARKER = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
TEXT = {"type": "text", "text": "text"}
BLOCKS = [
    TEXT,
    {"type": "text", "text": " "},
    {"type": "thinking", "thinking": "text", "signature": "s"},
    {"type": "image", "source": {"type": "url", "url": "u"}},
    {"type": "tool_use", "id": "1", "name": "f", "input": {}},
    {"type": "tool_result", "tool_use_id": "1", "content": "text"},
    {"type": "tool_result", "tool_use_id": "1", "content": [TEXT, TEXT, TEXT]},
]
CONVERSATION = [build_system_message(), *build_turns(3)]


def list_marked_blocks(body):
    contents = [body["tools"], body["system"], *(message["content"] for message in body["messages"])]
    blocks = [block for content in contents if type(content) is list for block in content]
    return [block for block in (*blocks, body) if "cache_control" in block]


def build_random_body(generator):
    def build_content():
        return generator.choice(["text", "", [dict(each) for each in generator.choices(BLOCKS, k=3)]])

    messages = [{"role": ("user", "assistant")[index % 2], "content": build_content()} for index in range(7)]
    body = {"tools": [{"name": "a"}, {"name": "b"}], "system": "text", "messages": messages}
    blocks = [
        block for message in messages if type(message["content"]) is list for block in message["content"]
    ]
    candidates = [body["tools"][1], *(block for block in blocks if block == TEXT), body]
    marked_indexes = sorted(
        generator.sample(range(len(candidates)), min(generator.randrange(5), len(candidates)))
    )
    long_count = generator.randrange(3)
    for order, index in enumerate(marked_indexes):
        candidates[index] |= LONG_MARKER if order < long_count else MARKER
    return body


@pytest.mark.parametrize("seed", range(4))
def test_random_positions_give_a_valid_request_with_the_same_prompt(seed):
    generator, added_count = random.Random(seed), 0
    for _ in range(200):
        body = build_random_body(generator)
        original, prompt = copy.deepcopy(body), parse_prompt("messages", body)
        writer = MarkerWriter("messages", body, prompt, CACHE_CONTROL_MARKER)
        positions = writer.add_markers(generator.choices(range(1, len(prompt.segments) + 1), k=5), 1)
        sent = body | writer.build_additions().body
        sent_prompt, blocks = parse_prompt("messages", sent), list_marked_blocks(sent)
        assert body == original
        assert [each.data for each in sent_prompt.segments] == [each.data for each in prompt.segments]
        assert sorted(sent_prompt.marker_segment_counts) == sorted(
            [*prompt.marker_segment_counts, *positions]
        )
        assert len(blocks) <= 4
        assert not any(block.get("type") == "thinking" or block.get("text") in ("", " ") for block in blocks)
        has_long_ttl = ["ttl" in block["cache_control"] for block in blocks]
        assert has_long_ttl == sorted(has_long_ttl, reverse=True)
        added_count += len(positions)
    assert added_count > 200


def test_nested_marker_of_the_app_prevents_additions():
    document = {"type": "document", "source": {"type": "content", "content": [TEXT | LONG_MARKER]}}
    body = {"system": "text", "messages": [{"role": "user", "content": [document]}]}
    assert (
        MarkerWriter("messages", body, parse_prompt("messages", body), CACHE_CONTROL_MARKER).add_markers(
            [1], 1
        )
        == []
    )


@pytest.mark.parametrize(
    ("arguments", "is_marked"),
    [
        ({}, True),
        ({"model": "gpt-4o"}, False),
        ({"model": "gpt-5.6"}, False),
        ({"messages": [build_system_message("short"), *build_turns(1)]}, False),
        ({"extra_body": {"providerOptions": {"gateway": {"caching": "auto"}}}}, False),
    ],
)
def test_markers_are_added_only_where_they_are_needed(telemetry, arguments, is_marked):
    telemetry.instrument(autofix=["markers"])
    client = create_client(build_json_response(build_completion()))
    send_chat(client, **{"model": MODEL, "messages": CONVERSATION} | arguments)
    assert (b"cache_control" in client.requests[0].content) == is_marked
    assert "x-session-id" not in client.requests[0].headers


def test_alias_gets_markers_once_its_model_is_known(telemetry):
    telemetry.instrument(autofix=["markers"])
    headers = {"x-litellm-model-name": MODEL}
    client = create_client(
        *(build_json_response(build_completion(model="alias"), headers=headers) for _ in "ab")
    )
    for _ in range(2):
        send_chat(client, model="alias", messages=CONVERSATION)
    assert [b"cache_control" in request.content for request in client.requests] == [False, True]


@requires_current_responses_types
def test_responses_agent_loop_reads_each_previous_turn(telemetry):
    telemetry.instrument(autofix=True)
    items = [{"role": "user", "content": "task"}]
    with Gateway([UPSTREAM]) as gateway, openai.OpenAI(base_url=gateway.base_url, api_key="key") as client:
        for index in range(4):
            tools = [{"type": "function", "name": "search"}]
            client.responses.create(model=MODEL, instructions=SYSTEM_PROMPT, input=items, tools=tools)
            items += [
                {"type": "function_call", "call_id": f"{index}", "name": "search", "arguments": "{}"},
                {"type": "function_call_output", "call_id": f"{index}", "output": "result " * 300},
            ]
    assert [call.read_tokens for call in gateway.log] == [
        0,
        *(call.input_tokens for call in gateway.log[:-1]),
    ]
    assert "cache" not in json.dumps(items)


def test_history_records_the_added_markers(telemetry):
    """Without them, the miss on the second upstream would read `marker_missing`."""
    telemetry.instrument(autofix=["markers"])
    upstreams = [Upstream(name, needs_marker=True, prices=Prices(cache_write=1.25)) for name in "AB"]
    with (
        Gateway(upstreams, schedule="AAAB") as gateway,
        openai.OpenAI(base_url=gateway.base_url, api_key="key") as client,
    ):
        for body in build_chat(0):
            client.chat.completions.create(model=MODEL, **body)
    attributes = telemetry.last_attributes
    assert attributes["provider_drift.miss.cause"] == gateway.log[-1].cause == "upstream_changed"
    assert attributes["provider_drift.miss.tokens"] == pytest.approx(
        gateway.log[-1].readable_tokens, rel=0.02
    )


def test_history_omits_the_markers_of_a_rejected_request(telemetry):
    telemetry.instrument(autofix=["markers"])
    with Gateway([UPSTREAM]) as gateway, openai.OpenAI(base_url=gateway.base_url, api_key="key") as client:
        gateway.fail_next(400, message="cache_control is not supported")
        for _ in range(2):
            client.chat.completions.create(model=MODEL, messages=CONVERSATION)
    causes = [span.attributes["provider_drift.miss.cause"] for span in telemetry.spans]
    assert causes == [call.cause for call in gateway.log] == ["cold", "marker_missing"]


@pytest.mark.parametrize("client_name", ["Anthropic", "AnthropicBedrock"])
def test_messages_tool_result_and_tools_are_marked(telemetry, client_name):
    def handle_request(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(200, json=build_message())

    httpx, bodies = import_client("httpx2"), []
    client = getattr(import_client("anthropic"), client_name)(
        api_key="key",
        base_url="http://gateway.test",
        http_client=httpx.Client(transport=httpx.MockTransport(handle_request)),
        **{"aws_region": "us-east-1"} if client_name == "AnthropicBedrock" else {},
    )
    telemetry.instrument(autofix=["markers"])
    tools = [{"name": "f", "description": SYSTEM_PROMPT, "input_schema": {"type": "object"}}]
    messages = [
        {"role": "user", "content": "task"},
        {"role": "assistant", "content": [BLOCKS[2], BLOCKS[4]]},
        {"role": "user", "content": [BLOCKS[6]]},
    ]
    client.messages.create(model="claude-sonnet-5", max_tokens=1, tools=tools, messages=messages)
    blocks = list_marked_blocks(bodies[0] | {"system": None})
    assert blocks == [each | MARKER for each in (tools[0], BLOCKS[4], BLOCKS[6])]
