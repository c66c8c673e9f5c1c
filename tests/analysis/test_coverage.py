"""`unattributed`: the causes of a process that does not see every call."""

import pytest

from provider_drift.simulator import generate_text
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import build_system_message, build_turns
from tests.support.payloads import build_completion, build_usage


@pytest.fixture
def get_cause(telemetry):
    def get_cause(seed, turn_count=1, cached_tokens=0, upstream="A"):
        usage = build_usage(2000 + 400 * turn_count, cached_tokens)
        client = create_client(build_json_response(build_completion(usage=usage, provider=upstream)))
        send_chat(
            client, messages=[build_system_message(generate_text(2000, seed)), *build_turns(turn_count, seed)]
        )
        return telemetry.last_attributes.get("provider_drift.miss.cause")

    return get_cause


def test_few_shot_prompt_is_cold_until_a_hit_shows_unseen_calls(get_cause, telemetry):
    assert get_cause("few-shot", 7) == "cold"
    assert get_cause("sent by another worker", cached_tokens=2000) is None
    assert get_cause("single turn") == "cold"
    assert get_cause("conversation", 7) == "unattributed"
    assert telemetry.last_attributes["provider_drift.miss.tokens"] == pytest.approx(4000, rel=0.05)
    assert "history_store" in telemetry.last_attributes["provider_drift.miss.fix"]


def test_expiry_is_not_claimed_where_another_worker_may_have_refreshed_the_entry(get_cause, advance_clock):
    get_cause("one")
    advance_clock(400)
    assert get_cause("one") == "expired"
    get_cause("sent by another worker", cached_tokens=2000)
    advance_clock(400)
    assert get_cause("one") == "unattributed"
    advance_clock(4000)
    assert get_cause("one") == "expired"


def test_upstreams_that_share_a_cache_do_not_hide_expiry(get_cause, advance_clock):
    assert [get_cause("one"), get_cause("one", 1, 2400, "B")] == ["cold", None]
    advance_clock(400)
    assert get_cause("one") == "expired"


@pytest.mark.parametrize(
    ("turn_count", "cached_tokens"), [(1, 128), (3, 2800)], ids=["hidden prefix", "cached response"]
)
def test_hit_that_the_provider_explains_is_no_evidence(get_cause, turn_count, cached_tokens):
    get_cause("one", cached_tokens=128)
    get_cause("one", turn_count, cached_tokens)
    assert get_cause("few-shot", 7) == "cold"


def test_history_is_complete_again_after_20_known_turns(get_cause):
    get_cause("one", cached_tokens=2000)
    for turn_count in range(3, 43, 2):
        get_cause("one", turn_count, 1200 + 400 * turn_count)
    assert get_cause("few-shot", 7) == "cold"
