"""The session ID, the hint that carries it, and the holdout."""

import json
import subprocess
import sys

import pytest

from provider_drift import _state
from provider_drift._rewrite.conversation import identify_conversation
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import add_cache_marker, build_system_message, build_turns, build_user_message
from tests.support.payloads import build_completion, build_response

OPENING = [build_system_message(), build_user_message("é" * 512)]
GROUP, APPLIED = "provider_drift.autofix.group", "provider_drift.autofix.applied"


@pytest.fixture(autouse=True)
def enable_affinity(telemetry):
    telemetry.instrument(autofix=["affinity"])


def capture_request(client_options=None, **arguments):
    client = create_client(build_json_response(build_completion()), **client_options or {})
    send_chat(client, **{"messages": OPENING} | arguments)
    return client.requests[0]


def capture_session_id(messages=OPENING, **client_options):
    return capture_request(client_options, messages=messages).headers["x-session-id"]


def test_id_is_constant_within_a_conversation():
    variants = [
        OPENING,
        [*OPENING, *build_turns(5)[1:]],
        list(map(add_cache_marker, OPENING)),
        [OPENING[0], build_user_message("é" * 512 + " after the first kilobyte")],
    ]
    assert len(set(map(capture_session_id, variants))) == 1


def test_id_depends_on_the_system_prompt_the_first_message_and_the_key():
    images = [[{"type": "image_url", "image_url": {"url": "A" * 2000 + end}}] for end in "ab"]
    session_ids = [
        capture_session_id(),
        capture_session_id(api_key="another key"),
        capture_session_id([build_system_message("other"), OPENING[1]]),
        *(capture_session_id([OPENING[0], build_user_message(each)]) for each in ("é" * 511 + "e", *images)),
    ]
    assert len(set(session_ids)) == len(session_ids)


def test_id_and_group_are_equal_in_another_process():
    body = {"messages": [build_user_message("question")]}
    script = (
        "from provider_drift._rewrite.conversation import identify_conversation\n"
        f"conversation = identify_conversation('chat', {body})\n"
        "print(conversation.derive_session_id(b'key'), conversation.assign_group(0.5))"
    )
    conversation = identify_conversation("chat", body)
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == [conversation.derive_session_id(b"key"), conversation.assign_group(0.5)]


@pytest.mark.parametrize(
    ("host", "model", "expected_names"),
    [
        ("gateway.test", "gpt-4o", ["x-session-id"]),
        ("openrouter.ai", "m", ["x-session-id"]),
        ("ai-gateway.vercel.sh", "m", ["x-session-id"]),
        ("api.portkey.ai", "m", ["x-portkey-metadata"]),
        ("router.requesty.ai", "m", ["requesty"]),
        ("api.x.ai", "m", ["x-grok-conv-id"]),
        ("api.openai.com", "gpt-4o", ["prompt_cache_key"]),
        ("api.openai.com", "gpt-5.6", []),
        ("api.groq.com", "m", []),
        ("gateway.ai.cloudflare.com", "claude-sonnet-5", []),
    ],
)
def test_hint_depends_on_the_host(telemetry, host, model, expected_names):
    request = capture_request({"base_url": f"https://{host}/v1"}, model=model)
    fields = {**request.headers, **json.loads(request.content)}
    assert [name for name, value in fields.items() if "pd-" in str(value)] == expected_names
    assert telemetry.last_attributes.get(APPLIED) == (("affinity",) if expected_names else None)


def test_hint_is_merged_with_the_apps_other_fields():
    options = {
        "base_url": "https://api.portkey.ai/v1",
        "default_headers": {"X-Portkey-Metadata": '{"a": "b"}'},
    }
    assert json.loads(capture_request(options).headers["x-portkey-metadata"]).keys() == {"a", "session_id"}
    request = capture_request(
        {"base_url": "https://router.requesty.ai/v1"}, extra_body={"requesty": {"tags": []}}
    )
    assert json.loads(request.content)["requesty"].keys() == {"tags", "trace_id"}


@pytest.mark.parametrize(
    ("client_options", "arguments"),
    [
        ({}, {"extra_headers": {"X-Session-Id": "mine"}}),
        ({"default_headers": {"x-litellm-session-id": "mine"}}, {}),
        (
            {"base_url": "https://api.portkey.ai"},
            {"extra_headers": {"x-portkey-metadata": '{"session_id": "a"}'}},
        ),
        ({"base_url": "https://api.portkey.ai"}, {"extra_headers": {"x-portkey-metadata": "not JSON"}}),
        ({}, {"extra_body": {"session_id": "mine"}}),
        ({}, {"extra_body": {"prompt_cache_key": "mine"}}),
        ({}, {"extra_body": {"provider": {"order": ["Alder"]}}}),
        ({}, {"extra_body": {"providerOptions": {"gateway": {"order": ["Alder"]}}}}),
    ],
)
def test_routing_of_the_app_wins(telemetry, client_options, arguments):
    request = capture_request(client_options, **arguments)
    assert "pd-" not in f"{dict(request.headers)} {request.content}"
    assert APPLIED not in telemetry.last_attributes


def test_cache_key_is_withheld_from_single_calls_that_share_a_system_prompt():
    def has_key(messages):
        request = capture_request(
            {"base_url": "https://api.openai.com/v1"}, model="gpt-4o", messages=messages
        )
        return b"prompt_cache_key" in request.content

    questions = [[OPENING[0], build_user_message(f"question {index}")] for index in range(12)]
    assert not any(list(map(has_key, questions))[6:])
    assert has_key([*OPENING, *build_turns(3)[1:]])


def test_chained_response_keeps_the_id_and_an_unknown_chain_gets_none(telemetry):
    client = create_client(*(build_json_response(build_response()) for _ in range(3)))
    response = client.responses.create(model="m", input="first")
    client.responses.create(model="m", input="second", previous_response_id=response.id)
    client.responses.create(model="m", input="third", previous_response_id="from another worker")
    first, second, third = (request.headers.get("x-session-id") for request in client.requests)
    assert first == second != third is None
    assert GROUP not in telemetry.last_attributes


def test_holdout_has_its_share_and_is_stable_across_turns_and_keys(telemetry):
    openings = [[build_user_message(f"question {index}")] for index in range(2000)]
    groups = [identify_conversation("chat", {"messages": each}).assign_group(0.1) for each in openings]
    assert groups.count("holdout") == pytest.approx(200, abs=40)
    telemetry.instrument(autofix=True, autofix_holdout=0.1)
    for group in ("holdout", "treatment"):
        opening = openings[groups.index(group)]
        for api_key, messages in (("a", opening), ("b", [*opening, *build_turns(3)[1:]])):
            request = capture_request({"api_key": api_key}, messages=messages)
            assert telemetry.last_attributes[GROUP] == group
            assert ("x-session-id" in request.headers) == (group == "treatment")


def test_conversation_starts_once(monkeypatch):
    calls = []
    capture_request(messages=[build_user_message("creates the recorder")])
    monkeypatch.setattr(_state.active.providers.recorder, "record_call", calls.append)
    for messages in (OPENING, OPENING, [*OPENING, *build_turns(3)[1:]], build_turns(3)):
        capture_request(messages=messages)
    assert [call.autofix.starts_conversation for call in calls] == [True, False, False, False]


def test_cache_key_is_withheld_if_chains_cross_workers():
    responses = [build_json_response(build_response()) for _ in range(3)]
    client = create_client(*responses, base_url="https://api.openai.com/v1")
    for arguments in ({}, {"previous_response_id": "from another worker"}, {}):
        client.responses.create(model="gpt-4o", input="question", **arguments)
    assert [b"prompt_cache_key" in request.content for request in client.requests] == [True, False, False]
