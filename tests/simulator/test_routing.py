import pytest

from provider_drift.simulator import Upstream, published

UPSTREAMS = Upstream("Alder"), Upstream("Birch Cloud"), Upstream("Cedar AI", slug="cedar")


def collect_upstreams(app, call_count=20, **body):
    return [app.send_question("Hi", extra_body=body).upstream for _ in range(call_count)]


def test_load_balancing_is_determined_by_seed(start_app):
    first, same_seed, other_seed = (collect_upstreams(start_app(*UPSTREAMS, seed=seed)) for seed in (1, 1, 2))
    assert first == same_seed != other_seed
    assert len(set(first)) == 3


def test_schedule_repeats(start_app):
    assert collect_upstreams(start_app(*UPSTREAMS, schedule=["cedar", "Alder"]), 3) == [
        "Cedar AI",
        "Alder",
        "Cedar AI",
    ]


def test_session_id_binds_upstream(start_app):
    app = start_app(*UPSTREAMS, schedule=["Alder", "Birch Cloud", "Cedar AI"])
    assert [collect_upstreams(app, 1, session_id=name)[0][0] for name in "xyxyx"] == list("ABABA")


@pytest.mark.parametrize(
    "provider", [{"only": ["cedar"]}, {"only": ["Cedar AI"]}, {"order": ["oak", "cedar"]}]
)
def test_provider_preferences_accept_slug_or_display_name(start_app, provider):
    assert set(collect_upstreams(start_app(*UPSTREAMS), 5, provider=provider)) == {"Cedar AI"}


def run_arm(app, arm, **body):
    return [app.send_messages(history, extra_body=body) for history in published.build_conversations(arm)]


def count_hits(calls):
    return sum(call.read_tokens > 0 for call in calls)


def test_published_experiment_figures_are_reproduced(start_app):
    app = start_app(*published.UPSTREAMS, seed=published.SEED, time_scale=0)
    default = run_arm(app, "default")
    sticky = run_arm(app, "sticky", session_id="one")
    pinned = run_arm(app, "pinned", provider={"only": [published.BEST_UPSTREAM.slug]})

    assert (len({call.upstream for call in default}), count_hits(default)) == (9, 4)
    assert {call.cause for call in default} == {None, "cold", "upstream_changed", "unexplained"}
    assert sum(call.cost for call in default) == pytest.approx(0.0102, rel=0.03)
    delays = [call.delay_seconds for call in default]
    assert (min(delays), max(delays)) == pytest.approx((1.0, 4.5), abs=0.1)
    for arm in (sticky, pinned):
        assert (len({call.upstream for call in arm}), count_hits(arm)) == (1, 19)
        assert sum(call.cost for call in arm) == pytest.approx(0.0026, rel=0.03)
