import threading

import pytest

from provider_drift.simulator import Prices, Upstream, generate_text

from .conftest import build_messages

PREFIX = generate_text(3000)
MARKER = {"type": "ephemeral"}
MARKER_UPSTREAM = Upstream(
    "Alder", needs_marker=True, prices=Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
)


def build_marked_content(text):
    return [{"type": "text", "text": text, "cache_control": MARKER}]


def test_hit_ends_on_block_boundary_and_has_no_cause(start_app):
    app = start_app(Upstream("Alder", block_tokens=256))
    first, second = app.send_question(PREFIX), app.send_question(PREFIX, generate_text(2000, 1))
    assert (first.cause, first.waste) == ("cold", 0)
    assert (second.cause, second.waste, second.read_tokens) == (None, 0, 2816)


def test_cache_is_separate_per_model(start_app):
    app = start_app()
    assert [app.send_question(PREFIX, model=model).cause for model in "aba"] == ["cold", "cold", None]


def test_prompt_below_minimum_tokens_is_too_short(start_app):
    app = start_app(Upstream("Alder", minimum_tokens=4096))
    calls = [app.send_question(PREFIX), app.send_question(PREFIX)]
    assert {(call.cause, call.waste) for call in calls} == {("too_short", 0)}


def test_waste_uses_prices_and_block_size_of_serving_upstream(start_app):
    expensive_upstream = Upstream(
        "Birch", block_tokens=1000, prices=Prices(input=4, output=8, cache_read=1, cache_write=5)
    )
    app = start_app(Upstream("Alder"), expensive_upstream, schedule=["Alder", "Birch"])
    app.send_question(PREFIX[:-2000])
    call = app.send_question(PREFIX)
    assert (call.cause, call.read_tokens, call.readable_tokens) == ("upstream_changed", 0, 2000)
    assert call.waste == pytest.approx(2000 * (5 - 1) / 1e6)


def test_partial_hit_has_cause(start_app):
    app = start_app(Upstream("Alder"), Upstream("Birch"), schedule=["Alder", "Birch", "Alder"])
    app.send_question(PREFIX)
    app.send_question(PREFIX, generate_text(2000, 1))
    call = app.send_question(PREFIX, generate_text(2000, 1))
    assert call.cause == "upstream_changed"
    assert (call.read_tokens, call.missed_tokens) == pytest.approx((3000, 2000), abs=64)


def test_entry_expires_after_ttl_since_last_use(start_app):
    app = start_app()
    causes = []
    for app.now in (0, 200, 400, 701):
        causes.append(app.send_question(PREFIX).cause)
    assert causes == ["cold", None, None, "expired"]


def test_each_replica_misses_once(start_app):
    app = start_app(Upstream("Alder", replicas=3))
    misses = [call for call in (app.send_question(PREFIX) for _ in range(20)) if call.cause]
    assert [call.cause for call in misses] == ["cold", "unexplained", "unexplained"]
    assert {call.replica_index for call in misses} == {0, 1, 2}


def test_miss_on_upstream_without_cache_is_unexplained(start_app):
    app = start_app(Upstream("Alder", caches=False))
    assert [app.send_question(PREFIX).cause for _ in range(3)] == ["cold", "unexplained", "unexplained"]


def test_entry_is_readable_only_after_first_token(start_app):
    arrival_barrier = threading.Barrier(2)
    app = start_app(sleep=lambda _: arrival_barrier.wait(60))

    def send_concurrent_pair():
        create = app.client.chat.completions.create
        streams = [create(model="m", messages=build_messages(PREFIX), stream=True) for _ in range(2)]
        return [app.gateway.get_ground_truth(list(stream)[-1].id).cause for stream in streams]

    assert send_concurrent_pair() == ["cold", "concurrent"]
    assert send_concurrent_pair() == [None, None]


def test_repeated_prefix_without_required_marker_is_marker_missing(start_app):
    app = start_app(MARKER_UPSTREAM)
    first, second = app.send_question(PREFIX), app.send_question(PREFIX, "How?")
    assert (first.cause, second.cause, second.written_tokens) == ("cold", "marker_missing", 0)
    assert second.waste == pytest.approx(3000 * 2.7 / 1e6, rel=0.01)
    assert app.send_question(build_marked_content(PREFIX)).cause == "cold"


def test_later_marker_reads_prefix_written_at_earlier_marker(start_app):
    app = start_app(MARKER_UPSTREAM)
    first = app.send_question(PREFIX, build_marked_content("Why?"))
    history = [
        *build_messages(PREFIX),
        {"role": "assistant", "content": "So."},
        {"role": "user", "content": "And?"},
    ]
    second = app.send_messages(history, extra_body={"cache_control": MARKER})
    assert second.read_tokens == first.written_tokens == first.input_tokens
    assert second.written_tokens == second.input_tokens - second.read_tokens
    assert app.send_question(PREFIX, build_marked_content("How?")).cause == "cold"


@pytest.mark.parametrize(
    "setting",
    [{"reasoning_effort": "low"}, {"tool_choice": "none"}, {"response_format": {"type": "json_object"}}],
)
def test_cache_key_includes_setting(start_app, setting):
    app = start_app()
    causes = [
        app.send_question(PREFIX, **options).cause for options in ({}, {"temperature": 0}, setting, setting)
    ]
    assert causes == ["cold", None, "settings_changed", None]


def test_prefix_changed_requires_registered_baseline(start_app):
    app = start_app()
    headers = app.gateway.register_baseline({"model": "m", "messages": build_messages(PREFIX)})
    first, second = (
        app.send_question(f"It is 10:0{minute}. {PREFIX}", extra_headers=headers) for minute in (1, 2)
    )
    assert (first.cause, second.cause) == ("cold", "prefix_changed")
    assert second.missed_tokens == pytest.approx(3000, abs=64)
    assert app.send_question(f"It is 10:03. {PREFIX}").cause == "cold"
