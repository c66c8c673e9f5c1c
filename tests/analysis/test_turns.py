"""A conversation that continues under another API key or model, or through `previous_response_id`."""

import pytest

from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import SYSTEM_PROMPT, build_system_message, build_turns
from tests.support.payloads import build_completion, build_response, build_usage


def get_miss(telemetry, *names):
    return tuple(telemetry.last_attributes.get(f"provider_drift.miss.{name}") for name in names)


def send_turn(telemetry, turn_count, api_key="a", model="m", seed="turns", cached_tokens=0):
    usage = build_usage(3000 + 400 * turn_count, cached_tokens)
    client = create_client(build_json_response(build_completion(usage=usage)), api_key=api_key)
    send_chat(client, model=model, messages=[build_system_message(), *build_turns(turn_count, seed)])
    return get_miss(telemetry, "cause")[0]


@pytest.mark.parametrize(
    ("change", "changed_at"),
    [
        ({"api_key": "b"}, "api_key"),
        ({"model": "n"}, "model"),
        ({"api_key": "b", "model": "n"}, "api_key, model"),
    ],
)
def test_conversation_that_changes_identity(telemetry, change, changed_at):
    send_turn(telemetry, 3)
    assert send_turn(telemetry, 5, **change) == "settings_changed"
    assert get_miss(telemetry, "changed_at", "tokens") == (changed_at, pytest.approx(4200, rel=0.05))


def test_key_with_a_warm_system_prompt_misses_only_the_conversation(telemetry):
    send_turn(telemetry, 1, "b", seed="other")
    send_turn(telemetry, 9)
    assert send_turn(telemetry, 11, "b", cached_tokens=3000) == "settings_changed"
    assert get_miss(telemetry, "tokens") == (pytest.approx(3600, rel=0.1),)


def test_expired_conversation_is_not_blamed_on_its_new_key(telemetry, advance_clock):
    send_turn(telemetry, 3)
    advance_clock(400)
    assert send_turn(telemetry, 5, "b") == "cold"


@pytest.mark.parametrize("order", ["by turn", "by model", "last turn only"])
def test_evaluation_across_models_is_healthy(telemetry, order):
    calls = [(count, model) for count in (1, 3, 5) for model in "mno"]
    if order == "by model":
        calls.sort(key=lambda call: call[1])
    elif order == "last turn only":
        calls = [call for call in calls if call[1] == "m" or call[0] == 5]
    causes = {
        send_turn(
            telemetry,
            count,
            model=model,
            cached_tokens=2200 + 400 * count if (count - 2, model) in calls else 0,
        )
        for count, model in calls
    }
    assert causes == {"cold", None}


def send_response(index, cached_tokens=0, provider="A", api_key="a", **arguments):
    usage = {
        "input_tokens": 3000 + 500 * index,
        "output_tokens": 9,
        "input_tokens_details": {"cached_tokens": cached_tokens},
    }
    client = create_client(
        build_json_response(build_response(id=f"resp_{index}", provider=provider, usage=usage)),
        api_key=api_key,
    )
    if index:
        arguments["previous_response_id"] = f"resp_{index - 1}"
    client.responses.create(**{"model": "m", "instructions": SYSTEM_PROMPT, "input": f"Q{index}"} | arguments)


@pytest.mark.parametrize(
    ("delay_seconds", "options", "expected"),
    [
        (0, {"cached_tokens": 3500}, (None, None, None)),
        (0, {}, ("unexplained", None, 3500)),
        (0, {"provider": "B"}, ("upstream_changed", None, 3500)),
        (0, {"provider": "B", "cached_tokens": 2000}, ("upstream_changed", None, 1500)),
        (400, {}, ("expired", None, 3500)),
        (0, {"model": "n"}, ("settings_changed", "model", 3500)),
        (0, {"reasoning": {"effort": "high"}}, ("settings_changed", "reasoning", 3500)),
        (0, {"instructions": "Other rules"}, ("prefix_changed", "instructions", 3500)),
        (0, {"tools": [{"type": "function", "name": "f"}]}, ("prefix_changed", "tools", 3500)),
    ],
)
def test_chain_of_responses_gets_causes(telemetry, advance_clock, delay_seconds, options, expected):
    send_response(0)
    send_response(1, 3000)
    assert get_miss(telemetry, "cause") == (None,)
    advance_clock(delay_seconds)
    send_response(2, **options)
    assert get_miss(telemetry, "cause", "changed_at", "tokens") == expected
