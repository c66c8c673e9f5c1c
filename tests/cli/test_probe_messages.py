"""`probe --messages` against the simulated gateway."""

import sys

import pytest

from provider_drift.simulator import Upstream
from tests.cli.server import MockResponse, build_error, build_json, build_stream
from tests.support.client_libraries import requires_anthropic

pytestmark = requires_anthropic


@pytest.mark.parametrize(("suffix", "options"), [("", []), ("/", ["--no-stream"]), ("/v1/", [])])
def test_measures_marked_prefix(run_probe, start_gateway, suffix, options):
    gateway = start_gateway(Upstream("Alder", needs_marker=True))
    result = run_probe(gateway.anthropic_base_url + suffix, "--messages", "--marker", "--json", *options)
    arm = result.default_arm
    assert (result.status, arm["hits"], arm["empty_answers"]) == (0, 3, 0)
    assert arm["cached_tokens"] == sum(call.read_tokens for call in gateway.log)
    assert arm["cost_usd"] == pytest.approx(sum(call.cost for call in gateway.log))


def test_sticky_and_pinned_arms_remove_drift(run_probe, start_gateway):
    gateway = start_gateway(Upstream("Alder"), Upstream("Birch"), schedule=["Alder", "Birch"])
    arms = run_probe(gateway, "--messages", "--json").arms
    assert {name: arm["hits"] for name, arm in arms.items()} == {"default": 2, "sticky": 3, "pinned": 3}


@pytest.mark.parametrize(("in_stream", "expected"), [(True, "under HTTP 200"), (False, "HTTP 502")])
def test_reports_redacted_error(run_probe, start_gateway, in_stream, expected):
    gateway = start_gateway(Upstream("Alder"))
    gateway.fail_next(times=3, message="overloaded for sk-0123456789", in_stream=in_stream)
    line = run_probe(gateway, "--messages", "--api-key", "sk-0123456789").error_line
    assert expected in line
    assert "overloaded for [hidden]" in line


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_sends_environment_key_only_to_its_url(run_probe, start_gateway, monkeypatch, variable):
    gateway = start_gateway(Upstream("Alder"), api_key="secret")
    monkeypatch.setenv(variable, "secret")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-api-key: secret")
    assert f"{variable} is for another URL" in run_probe(gateway, "--messages").error_line
    monkeypatch.setenv("ANTHROPIC_BASE_URL", gateway.anthropic_base_url)
    assert run_probe(gateway, "--messages").status == 0


def test_stops_at_max_cost(run_probe, start_gateway):
    result = run_probe(start_gateway(Upstream("Alder")), "--messages", "--max-cost", 0.003)
    assert "--max-cost" in result.error_line


def test_names_missing_package(run_probe, start_gateway, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    assert "pip install anthropic" in run_probe(start_gateway(Upstream("Alder")), "--messages").error_line


def test_excludes_responses_option(run_probe, start_gateway):
    assert (
        "not allowed with" in run_probe(start_gateway(Upstream("Alder")), "--messages", "--responses").stderr
    )


def test_redirect_is_not_followed(run_probe, start_server):
    destination = start_server()
    server = start_server(lambda _: MockResponse(status=307, headers={"location": destination.base_url}))
    assert "redirects" in run_probe(server, "--messages").error_line
    assert not destination.requests
    assert not {"authorization", "x-api-key"} & set(map(str.lower, server.requests[0].headers))


@pytest.mark.parametrize("options", [[], ["--no-stream"]])
@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (build_error(200, "busy"), "under HTTP 200: busy"),
        (build_error(400, "malformed"), "rejected the request"),
        (build_json({"status": "ok"}), "Anthropic-compatible"),
        (build_stream(), "Anthropic-compatible"),
    ],
)
def test_reports_unusable_response(run_probe, start_server, response, expected, options):
    assert expected in run_probe(start_server(lambda _: response), "--messages", *options).error_line


def test_slow_stream_times_out(run_probe, start_gateway):
    gateway = start_gateway(Upstream("Alder", latency=0.5))
    assert "timed out" in run_probe(gateway, "--messages", "--timeout", 0.1).error_line
