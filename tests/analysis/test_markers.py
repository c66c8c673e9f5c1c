"""Waste from cache markers, and the correct uses that resemble it, against the simulated gateway."""

import pytest

from provider_drift.simulator import Upstream, generate_text
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import (
    DOCUMENT,
    add_cache_marker,
    build_system_message,
    build_turns,
    build_user_message,
)
from tests.support.payloads import build_completion, build_usage

CLAUDE = "anthropic/claude-sonnet-4.5"
SYSTEM = add_cache_marker(build_system_message())
DOCUMENTS = [generate_text(2000, index) for index in range(12)]


def build_marked_text(text):
    return add_cache_marker(build_user_message(text))


def mark_last(messages):
    return [*messages[:-1], add_cache_marker(messages[-1])]


def build_short_turns(count):
    return [{"role": ("assistant", "user")[index % 2], "content": f"Step {index}"} for index in range(count)]


@pytest.fixture
def send_prompts(start_app):
    app = start_app(Upstream("A", needs_marker=True))
    return lambda prompts: ([app.send_messages(*messages, model=CLAUDE) for messages in prompts], app)


@pytest.mark.parametrize(
    ("build_messages", "changed_at", "missed_tokens", "fix"),
    [
        (lambda index: [SYSTEM, *build_turns(5 + 2 * index)], "messages[9]", 3600, "marker"),
        (
            lambda index: [SYSTEM, *build_turns(6 + 2 * index), build_marked_text(f"Now {index}")],
            "messages[10]",
            4000,
            "marker",
        ),
        (
            lambda index: [
                build_system_message(),
                *build_turns(6 + 2 * index),
                build_marked_text(f"Now {index}"),
            ],
            "messages[10]",
            7000,
            "marker",
        ),
        (
            lambda index: [SYSTEM, build_user_message(DOCUMENT), build_user_message(f"Q{index}")],
            "messages[1]",
            3000,
            "marker",
        ),
        (
            lambda index: [SYSTEM, build_marked_text(DOCUMENT + " ".join(DOCUMENTS[:index]))],
            "messages[1]",
            7000,
            "part",
        ),
    ],
    ids=["history", "transient message", "only marker is transient", "constant document", "appended text"],
)
def test_misplaced_marker_names_the_message_to_mark(
    send_prompts, build_messages, changed_at, missed_tokens, fix
):
    causes, app = send_prompts(map(build_messages, range(4)))
    assert (causes[0], causes[2:]) == ("cold", ["marker_misplaced"] * 2)
    assert app.get_miss_attribute("changed_at") == changed_at
    assert app.get_miss_attribute("tokens") == pytest.approx(missed_tokens, rel=0.15)
    assert all(text in app.get_miss_attribute("fix") for text in (changed_at, fix))


@pytest.mark.parametrize(("added_count", "cause"), [(20, None), (22, "marker_misplaced")])
def test_entry_is_found_only_within_20_blocks_of_a_marker(send_prompts, added_count, cause):
    history = [SYSTEM, *build_turns(9)]
    causes, _ = send_prompts([mark_last(history), mark_last([*history, *build_short_turns(added_count)])])
    assert causes == ["cold", cause]


HEALTHY_PROMPTS = {
    "rolling marker": lambda index: mark_last([SYSTEM, *build_turns(1 + 2 * index)]),
    "marker before a transient message": lambda index: [
        *mark_last([SYSTEM, *build_turns(2 + 2 * index)]),
        build_user_message(f"Now {index}"),
    ],
    "new documents": lambda index: [SYSTEM, build_user_message(generate_text(2000, f"new {index}"))],
    "documents repeated by chance": lambda index: [SYSTEM, build_user_message(DOCUMENTS[index * 5 % 7])],
    "log in separate parts": lambda index: mark_last(
        [SYSTEM, *map(build_user_message, DOCUMENTS[: index + 1])]
    ),
}


@pytest.mark.parametrize("name", HEALTHY_PROMPTS)
def test_correct_markers_get_no_cause(send_prompts, name):
    causes, _ = send_prompts(HEALTHY_PROMPTS[name](index) for index in range(10))
    assert causes == ["cold", *[None] * 9]


def send_with_usage(
    telemetry, messages, model=CLAUDE, cached_tokens=0, base_url="http://gateway.test", body=None, **usage
):
    """Make one call whose response has `usage`, and return its cause and fix."""
    response = build_completion(
        model=model, usage=build_usage(len(str(messages)) // 6, cached_tokens, **usage)
    )
    send_chat(
        create_client(build_json_response(response), base_url=base_url),
        model=model,
        messages=messages,
        extra_body=body,
    )
    return [telemetry.last_attributes.get(f"provider_drift.miss.{name}") for name in ("cause", "fix")]


@pytest.mark.parametrize(
    ("written_tokens", "cause"), [(0, "marker_missing"), (3000, "unexplained"), (None, "unexplained")]
)
def test_marked_prompt_without_a_write_shows_that_markers_are_dropped(telemetry, written_tokens, cause):
    for _ in range(2):
        actual, fix = send_with_usage(telemetry, [SYSTEM], cache_creation_input_tokens=written_tokens)
    assert (actual, "drop" in fix) == (cause, written_tokens == 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "gpt-5.6", "body": {"prompt_cache_options": {"mode": "explicit"}}}, "marker_missing"),
        ({"model": "gpt-5.6"}, "unexplained"),
        (
            {"model": "qwen3-max", "base_url": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"},
            "marker_missing",
        ),
        ({"model": "qwen3-max"}, "unexplained"),
    ],
)
def test_request_without_a_required_marker(telemetry, options, cause):
    assert [send_with_usage(telemetry, [build_system_message()], **options)[0] for _ in range(2)] == [
        "cold",
        cause,
    ]


@pytest.mark.parametrize(
    ("build_messages", "cause"),
    [
        (
            lambda index: [
                build_system_message(),
                *build_turns(6 + 2 * index),
                build_user_message(f"Now {index}"),
            ],
            "marker_misplaced",
        ),
        (
            lambda index: [build_system_message(), build_user_message(f"{DOCUMENT} Q{index}")],
            "marker_misplaced",
        ),
        (lambda index: [build_system_message(), build_user_message(DOCUMENTS[index])], None),
    ],
)
def test_automatic_breakpoint_after_a_changing_message(telemetry, build_messages, cause):
    for index in range(3):
        actual, _ = send_with_usage(telemetry, build_messages(index), "gpt-5.6", 3030 if index else 0)
    assert actual == cause


@pytest.mark.parametrize(("long_write_tokens", "cause"), [(0, "expired"), (3000, "unexplained")])
def test_usage_decides_whether_the_long_ttl_was_applied(telemetry, advance_clock, long_write_tokens, cause):
    part = SYSTEM["content"][0] | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    writes = {
        "ephemeral_5m_input_tokens": 3000 - long_write_tokens,
        "ephemeral_1h_input_tokens": long_write_tokens,
    }
    for _ in range(2):
        advance_clock(600)
        actual, fix = send_with_usage(
            telemetry, [SYSTEM | {"content": [part]}], cache_creation_input_tokens=3000, cache_creation=writes
        )
    assert (actual, "drop" in fix) == (cause, cause == "expired")


def test_output_config_is_part_of_the_cache_key_of_claude(telemetry):
    for effort in ("high", "low"):
        send_with_usage(telemetry, [SYSTEM], body={"output_config": {"effort": effort}})
    assert telemetry.last_attributes["provider_drift.miss.changed_at"] == "output_config"


def test_usage_of_several_passes_is_no_evidence(telemetry):
    messages = [build_system_message(generate_text(600))]
    usage = build_usage(30_000, 200, server_tool_use={"web_search_requests": 3})
    send_chat(create_client(build_json_response(build_completion(usage=usage))), messages=messages)
    assert "provider_drift.miss.cause" not in telemetry.last_attributes
    assert send_with_usage(telemetry, messages, "m")[0] == "too_short"
