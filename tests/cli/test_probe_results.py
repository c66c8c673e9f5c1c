"""The probe's measurements, verdicts, recommendations and exit status."""

import ast
import itertools
import json
import re
import signal
import subprocess
import threading
from functools import partial
from xml.etree import ElementTree

import openai
import pytest

import provider_drift
from provider_drift._gateways.hints import SESSION_PLACEHOLDER
from provider_drift.simulator import Upstream, published
from tests.cli.commands import COMMAND, run_in_process
from tests.cli.server import build_error, build_stream, respond_with_cache

OPENROUTER_HEADERS = {"x-generation-id": "gen-1"}


def test_detects_drift_and_recommended_code_removes_it(capsys, telemetry):
    provider_drift.uninstrument()
    with published.create_gateway(time_scale=0) as gateway:
        result = run_in_process(
            capsys, "probe", "--base-url", gateway.base_url, "--model", published.MODEL, "--json"
        )
        assert result.status == 1
        counts = {
            name: (arm["calls"], len(arm["upstreams"]), arm["hits"]) for name, arm in result.arms.items()
        }
        assert counts == {"default": (20, 9, 4), "sticky": (20, 1, 19), "pinned": (20, 1, 19)}
        for arm, start in zip(result.arms.values(), (0, 20, 40), strict=True):
            expected_calls = gateway.log[start : start + 20]
            assert arm["cost_usd"] == pytest.approx(sum(call.cost for call in expected_calls))
            assert arm["cached_tokens"] == sum(call.read_tokens for call in expected_calls)
            assert expected_calls[0].input_tokens == pytest.approx(8000, rel=0.05)
        assert result.default_arm["cost_multiple"] == pytest.approx(3.9, abs=0.1)

        code = ast.parse(f"f({result.first_model['recommendation']['code']})", mode="eval")
        routing = {keyword.arg: ast.literal_eval(keyword.value) for keyword in code.body.keywords}
        assert routing == result.first_model["recommendation"]["arguments"]
        assert routing == {"extra_body": {"session_id": SESSION_PLACEHOLDER}}
        telemetry.instrument()
        with openai.OpenAI(base_url=gateway.base_url, api_key="unused") as client:
            for name, arguments in (("sticky", routing), ("pinned", result.arms["pinned"]["arguments"])):
                for messages in published.build_conversations(f"the app, {name}"):
                    with provider_drift.workload(name):
                        client.chat.completions.create(model=published.MODEL, messages=messages, **arguments)
    [sticky], [pinned] = (provider_drift.summary(workload=name).models for name in ("sticky", "pinned"))
    assert (len(sticky.upstreams), len(pinned.upstreams), pinned.hits) == (1, 1, 19)


@pytest.mark.parametrize(
    "api_options", [[], ["--responses"], ["--no-stream"], ["--responses", "--no-stream"]]
)
def test_single_upstream_reports_no_drift_and_claude_uses_marker(run_probe, start_gateway, api_options):
    gateway = start_gateway(Upstream("Alder", needs_marker=True))
    result = run_probe(gateway, "--json", *api_options, model="Anthropic/Claude-Sonnet-5")
    assert (result.status, list(result.arms)) == (0, ["default"])
    assert (result.default_arm["upstreams"], result.default_arm["hits"]) == ({"Alder": 4}, 3)
    assert result.default_arm["empty_answers"] == 0


def test_marker_option_forces_cache_control(run_probe, start_gateway):
    gateway = start_gateway(Upstream("Alder", needs_marker=True))
    assert "pass --marker" in run_probe(gateway).stdout
    assert run_probe(gateway, "--marker", "--json").default_arm["hits"] == 3


def test_recommends_pin_when_sticky_upstream_has_no_cache(run_probe, start_gateway):
    schedule = ["Good", "Bad", "Good", "Bad", "Bad"]
    result = run_probe(start_gateway(Upstream("Good"), Upstream("Bad", caches=False), schedule=schedule))
    assert "  extra_body={'provider': {'order': ['Good'], 'allow_fallbacks': False}}\n" in result.stdout
    assert "The sticky arm is not recommended" in result.stdout


def test_pin_without_hits_is_not_recommended(run_probe, start_gateway):
    gateway = start_gateway(Upstream("A", caches=False), Upstream("B", caches=False), schedule="AB")
    result = run_probe(gateway)
    assert "The pinned upstream A still missed 3 of the 3 calls after the first" in result.stdout
    assert "extra_body" not in result.stdout


def test_marginal_hits_count_as_misses_for_recommendation_and_min_hit_rate(run_probe, start_server):
    def handle_request(request):
        has_routing = "provider" in request.body or "session_id" in request.body
        return build_stream(
            3 * has_routing,
            upstream="A" if has_routing else "AB"[request.index % 2],
            headers=OPENROUTER_HEADERS,
        )

    result = run_probe(start_server(handle_request), "--json")
    assert (result.arms["pinned"]["hit_rate"], result.arms["pinned"]["hits_in_name"]) == (1, 4)
    assert result.first_model["recommendation"] is None
    threshold_result = run_probe(start_server(lambda request: build_stream(3)), "--min-hit-rate", "50%")
    assert threshold_result.status == 1
    assert "4 of them only in name (cached share <1%)" in threshold_result.stdout


def test_ignored_or_rejected_routing_is_not_recommended(run_probe, start_server):
    def handle_request(request):
        if "provider" in request.body:
            return build_error(404, "No allowed providers")
        cached_tokens = 1920 * ("session_id" in request.body)
        return build_stream(cached_tokens, upstream="AB"[request.index % 2], headers=OPENROUTER_HEADERS)

    result = run_probe(start_server(handle_request), "--json")
    assert (result.status, list(result.arms)) == (1, ["default", "sticky"])
    assert result.first_model["recommendation"] is None
    notes = " ".join(result.first_model["notes"])
    assert "still went to 2 upstreams" in notes
    assert "The pinned arm got no answer" in notes


def test_arm_with_higher_cost_is_not_recommended(run_probe, start_server):
    def handle_request(request):
        if request.index < 4:
            return build_stream(0, upstream="AB"[request.index % 2], headers=OPENROUTER_HEADERS, cost=0.001)
        return build_stream(1920, headers=OPENROUTER_HEADERS, cost=0.002)

    assert "The pinned arm is not recommended: it cost more" in run_probe(start_server(handle_request)).stdout


def test_no_compare_runs_only_default_arm_of_each_model(run_probe, start_gateway):
    gateway = start_gateway(Upstream("A"), Upstream("B"), schedule="ABABAAAA")
    result = run_probe(gateway, "--model", "n", "--model", " m ", "--no-compare", "--json")
    assert [(arm["model"], arm["arm"], arm["upstreams"]) for arm in result.json["results"]] == [
        ("m", "default", {"A": 2, "B": 2}),
        ("n", "default", {"A": 4}),
    ]
    assert result.status == 1


@pytest.mark.parametrize("include_usage", [True, False])
def test_unreported_values_are_null(run_probe, start_server, include_usage):
    server = start_server(lambda request: build_stream(None, upstream=None, include_usage=include_usage))
    result = run_probe(server, "--json")
    assert result.status == 2
    assert {
        result.default_arm[key] for key in ("hits", "hit_rate", "upstreams", "cost_usd", "cached_share")
    } == {None}
    text = run_probe(server).stdout
    assert "Could not tell" in text
    assert not re.search(r"(?i)no drift|0%|\$0", text)


@pytest.mark.parametrize(
    ("handler", "options", "expected_status"),
    [
        (respond_with_cache, ["--min-hit-rate", "0.75"], 0),
        (respond_with_cache, ["--min-hit-rate", "0.8"], 1),
        (partial(respond_with_cache, upstream=None), ["--min-hit-rate", "75%"], 0),
        (partial(respond_with_cache, upstream=None), ["--min-hit-rate", "80%"], 1),
        (partial(respond_with_cache, include_usage=False), ["--min-hit-rate", "0.1"], 2),
        (lambda request: respond_with_cache(request, upstream=request.index % 2 and "A"), [], 2),
    ],
)
def test_exit_status_reflects_hit_rate_and_upstreams(
    run_probe, start_server, handler, options, expected_status
):
    assert run_probe(start_server(handler), *options).status == expected_status


def test_errors_and_empty_responses_are_not_counted_as_misses(run_probe, start_server):
    responses = [
        build_stream(0),
        build_error(500, "Internal error"),
        build_stream(1920, word_count=0),
        build_stream(1920),
    ]
    default_arm = run_probe(start_server(lambda request: responses[request.index]), "--json").default_arm
    expected = {"calls": 4, "errors": 1, "empty_answers": 1, "hits": 2, "misses": 1}
    assert {key: default_arm[key] for key in expected} == expected


def test_stops_before_exceeding_max_cost(run_probe, start_server):
    server = start_server(lambda request: respond_with_cache(request, cost=0.3))
    result = run_probe(server, "--calls", 20, "--model", "n", "--json")
    assert (len(server.requests), result.default_arm["calls"], result.status) == (3, 3, 2)
    assert "--max-cost $1.00" in result.error_line


def test_prints_cost_estimate_before_first_call(run_probe, start_server, monkeypatch):
    monkeypatch.setenv("PROVIDER_DRIFT_PRICES", json.dumps({"m": {"input": 100, "output": 0}}))
    server = start_server()
    result = run_probe(server, "--max-cost", "$0.10")
    assert re.match(r"Sending 4 calls \(about 2,000 tokens each, 8,000 in all\).* \$0\.8000", result.stderr)
    assert (result.status, server.requests) == (2, [])


@pytest.mark.parametrize(("elapsed_seconds", "survived"), [(0, True), (1000, False)])
def test_idle_option_detects_cache_expiry(run_probe, start_gateway, elapsed_seconds, survived):
    gateway = start_gateway(Upstream("Alder"), clock=lambda: elapsed_seconds * next(clock_ticks))
    clock_ticks = itertools.chain([0] * 8, itertools.repeat(1))  # each call reads the clock twice
    result = run_probe(gateway, "--idle", "0.01s", "--json")
    assert result.first_model["idle"]["survived"] is survived
    assert (result.default_arm["calls"], result.default_arm["hits"]) == (4, 3)


def test_sigint_prints_partial_report(start_server):
    request_event, release_event = threading.Event(), threading.Event()

    def handle_request(request):
        if request.index == 3:
            request_event.set()
            release_event.wait(60)
        return respond_with_cache(request)

    server = start_server(handle_request)
    command = [*COMMAND, "probe", "--base-url", server.base_url, "--model", "m", "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        assert request_event.wait(60)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
    release_event.set()
    [result] = json.loads(stdout)["results"]
    assert (process.returncode, result["calls"], result["hits"], result["complete"]) == (2, 3, 2, False)
    assert stderr.endswith("default 3/20: hit on A\nprovider-drift: interrupted.\n")


def test_names_are_escaped_in_terminal_and_svg(run_probe, start_server, tmp_path):
    name = "[/red]:smile:<b>&\x1b[2J'"

    def handle_request(request):
        if request.index < 4:
            return build_stream(0, upstream=[name, "B"][request.index % 2], headers=OPENROUTER_HEADERS)
        return build_stream(1920 * ("provider" in request.body), upstream=name, headers=OPENROUTER_HEADERS)

    result = run_probe(
        start_server(handle_request), "--svg", tmp_path / "p.svg", "--title", "<Simulated>", model="[bold]m"
    )
    svg = (tmp_path / "p.svg").read_text(encoding="utf-8")
    svg_text = "".join(ElementTree.fromstring(svg).itertext())
    for text in (result.stdout, svg_text):
        assert "[/red]:smile:<b>&\\x1b[2J'" in text
        assert "[bold]m" in text
    assert "\x1b" not in result.stdout + result.stderr
    assert "<Simulated>" in svg_text
    assert re.findall(r"https?://(?!127)[^\"]*|@import|@font-face", svg) == ["http://www.w3.org/2000/svg"]
