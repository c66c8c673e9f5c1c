"""Each miss cause, against the simulated gateway."""

import pytest

from provider_drift.simulator import Prices, Upstream
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import (
    SYSTEM_PROMPT,
    add_cache_marker,
    build_system_message,
    build_turns,
    build_user_message,
)
from tests.support.payloads import build_completion, build_response, build_usage

MARKER_MODEL = "anthropic/claude-sonnet-4.5"


def test_upstream_changed(start_app):
    app = start_app(Upstream("A"), Upstream("B"), schedule="ABBAB")
    assert [
        app.send_messages(build_system_message(), build_user_message(f"Question {index}"))
        for index in range(4)
    ] == [
        "cold",
        "upstream_changed",
        None,
        None,
    ]
    miss_attributes = app.telemetry.spans[1].attributes
    assert miss_attributes["provider_drift.miss.tokens"] == pytest.approx(
        app.gateway.log[1].missed_tokens, rel=0.1
    )
    assert "session_id" in miss_attributes["provider_drift.miss.fix"]


def test_partial_hit_gets_cause_tokens_and_waste(start_app):
    app = start_app(Upstream("A"), Upstream("B"), schedule="ABBAB")
    for turn_count in (1, 1, 1, 7, 9):
        cause = app.send_messages(build_system_message(), *build_turns(turn_count))
    expected = app.gateway.log[-1]
    assert (app.telemetry.last_attributes["provider_drift.cache.outcome"], cause) == (
        "hit",
        "upstream_changed",
    )
    assert app.get_miss_attribute("tokens") == pytest.approx(expected.missed_tokens, rel=0.05)
    assert app.get_miss_attribute("waste") == pytest.approx(expected.waste, rel=0.05)


def test_expired(start_app):
    app = start_app()
    app.send_messages(build_system_message())
    app.advance_clock(301)
    assert app.send_messages(build_system_message()) == "expired"


def test_unexplained(start_app):
    app = start_app(Upstream("A", caches=False))
    assert [app.send_messages(build_system_message()) for _ in range(2)] == ["cold", "unexplained"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_concurrent_is_assigned_to_the_later_call_in_any_completion_order(start_app, order):
    app = start_app(Upstream("A", latency=0.3))
    streams = [
        app.client.chat.completions.create(model="m", messages=[build_system_message()], stream=True)
        for _ in range(2)
    ]
    response_ids = {index: list(streams[index])[0].id for index in order}  # noqa: RUF015
    causes = {
        span.attributes["gen_ai.response.id"]: span.attributes["provider_drift.miss.cause"]
        for span in app.telemetry.spans
    }
    assert (causes[response_ids[0]], causes[response_ids[1]]) == ("cold", "concurrent")


def test_settings_changed(start_app):
    app = start_app()
    app.send_messages(build_system_message(), reasoning_effort="low", temperature=0)
    assert app.send_messages(build_system_message(), reasoning_effort="low", temperature=1) is None
    assert (
        app.send_messages(build_system_message(), reasoning_effort="high"),
        app.get_miss_attribute("changed_at"),
    ) == (
        "settings_changed",
        "reasoning_effort",
    )


def test_marker_missing_stops_with_a_moving_marker(start_app):
    app = start_app(Upstream("A", needs_marker=True, prices=Prices(3, 15, 0.3, 3.75)))
    assert [
        app.send_messages(build_system_message(), build_user_message(f"Q{index}"), model=MARKER_MODEL)
        for index in range(2)
    ] == ["cold", "marker_missing"]
    causes = [
        app.send_messages(
            build_system_message(),
            *build_turns(index)[:-1],
            add_cache_marker(build_turns(index)[-1]),
            model=MARKER_MODEL,
        )
        for index in (1, 3, 5, 7)
    ]
    assert causes == ["cold", None, None, None]


def test_upstream_changed_with_a_moving_marker(start_app):
    app = start_app(*(Upstream(name, needs_marker=True) for name in "AB"), schedule="AB")
    causes = [
        app.send_messages(
            build_system_message(),
            *build_turns(index)[:-1],
            add_cache_marker(build_turns(index)[-1]),
            model=MARKER_MODEL,
        )
        for index in (1, 3)
    ]
    assert causes == ["cold", "upstream_changed"]


def test_marker_after_variable_content_is_marker_missing(start_app):
    app = start_app(Upstream("A", needs_marker=True))
    assert [
        app.send_messages(
            build_system_message(), add_cache_marker(build_user_message(f"Q{index}")), model=MARKER_MODEL
        )
        for index in range(2)
    ] == [
        "cold",
        "marker_missing",
    ]


@pytest.mark.parametrize(
    ("diagnostics", "expected"),
    [
        (
            {"type": "cache_miss", "reason": "tools_changed", "cache_missed_tokens": 1500},
            ("prefix_changed", "tools", 1500),
        ),
        (
            {"type": "cache_miss", "reason": "verbosity_changed", "cache_missed_tokens": 9},
            ("settings_changed", "text.verbosity", 9),
        ),
        ({"type": "cache_hit"}, (None, None, None)),
        ({"type": "unavailable"}, ("unexplained", None, 2000)),
    ],
)
def test_provider_diagnostics_override_the_inferred_cause(telemetry, diagnostics, expected):
    for fields in ({}, {"prompt_cache_diagnostics": diagnostics}):
        create_client(build_json_response(build_response(**fields))).responses.create(
            model="m", input=SYSTEM_PROMPT
        )
    assert (
        tuple(
            telemetry.last_attributes.get(f"provider_drift.miss.{key}")
            for key in ("cause", "changed_at", "tokens")
        )
        == expected
    )


def test_breakpoint_only_model_reports_marker_missing(telemetry):
    for index in range(2):
        send_chat(
            create_client(build_json_response(build_completion(usage=build_usage(3000)))),
            model="gpt-5.6",
            messages=[build_user_message(f"{SYSTEM_PROMPT} Q{index}")],
        )
    assert telemetry.last_attributes["provider_drift.miss.cause"] == "marker_missing"
