"""The minimum cacheable size and the TTL are inferred from observed hits and misses."""

import pytest

from provider_drift import CacheRule
from provider_drift.simulator import Upstream, generate_text
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import build_system_message
from tests.support.payloads import build_completion, build_usage


def test_hit_lowers_the_minimum_cacheable_size(start_app):
    app = start_app(Upstream("A", minimum_tokens=64))
    assert [app.send_messages(build_system_message(generate_text(500, seed))) for seed in "aa"] == [
        "too_short",
        None,
    ]
    assert app.send_messages(build_system_message(generate_text(600, "b"))) == "cold"


@pytest.mark.parametrize(("upstream", "cause"), [("A", "unexplained"), ("B", "upstream_changed")])
def test_longer_ttl_is_inferred_from_a_hit(start_app, upstream, cause):
    app = start_app()
    for idle_seconds, provider, cached_tokens in ((0, "A", 0), (1000, "A", 2000), (900, upstream, 0)):
        app.advance_clock(idle_seconds)
        send_chat(
            create_client(
                build_json_response(
                    build_completion(provider=provider, usage=build_usage(2000, cached_tokens))
                )
            ),
            messages=[build_system_message()],
        )
    assert app.get_miss_attribute("cause") == cause


def test_shorter_ttl_is_inferred_or_configured(start_app):
    def iterate_causes(app):
        for idle_seconds in (0, 1, 1, 1, 100, 100, 100):
            app.advance_clock(idle_seconds)
            yield app.send_messages(build_system_message())

    assert list(iterate_causes(start_app(Upstream("A", lifetime=60))))[4:] == [
        "unexplained",
        "expired",
        "expired",
    ]
    app = start_app(Upstream("A", lifetime=60))
    app.telemetry.instrument(cache_rules={"M*": CacheRule(lifetime=60)})
    assert list(iterate_causes(app))[4:] == ["expired"] * 3
