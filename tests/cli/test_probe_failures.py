"""Each failure prints one error line, which contains no API key."""

import itertools
import json
import socket
import threading

import pytest

from provider_drift.simulator import Upstream
from tests.cli.server import SSE_HEADERS, MockResponse, build_error, build_json, respond_with_cache
from tests.support import payloads

API_KEY = "sk-or-v1-0123456789abcdef"


def get_error_line(result):
    assert result.status == 2
    assert result.stderr.count("\n") == 2  # the plan, then the error
    assert "0123456" not in result.stdout + result.stderr
    return result.error_line


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (build_error(401, f"Incorrect API key: {API_KEY}"), "refused the key (HTTP 401)"),
        (build_error(402, "Pay up"), "out of credit (HTTP 402): Pay up"),
        (
            build_error(403, f"key={API_KEY[:18]}*** is blocked"),
            "not allowed to call m (HTTP 403): [hidden] is blocked",
        ),
        (build_error(404, "The model `m` does not exist"), "does not serve the model m"),
        (
            build_error(400, f"Bad\n\x1b[0m {API_KEY}"),
            "rejected the request (HTTP 400): Bad \\x1b[0m [hidden]",
        ),
        (build_json({"detail": [{"loc": ["body", "x"], "msg": "missing"}]}, 422), "x: missing"),
        (build_error(429, "Slow down", {"retry-after": "0"}), "rate limit (HTTP 429): Slow down"),
        (build_error(429, "Slow down", {"retry-after": "3600"}), "rate limit"),
        (MockResponse(chunks=[b"<html>Bad Gateway</html>"], status=502), "the gateway failed (HTTP 502)."),
        (
            MockResponse(chunks=[b"<html>Welcome</html>"], headers={"content-type": "text/html"}),
            "OpenAI-compatible",
        ),
        (build_json({"status": "ok"}), "OpenAI-compatible"),
        (build_json({"error": {"message": f"No: {API_KEY}"}}), "under HTTP 200: No: [hidden]"),
        (
            MockResponse(
                chunks=payloads.encode_events([{"error": {"message": API_KEY}}]), headers=SSE_HEADERS
            ),
            "under HTTP 200: [hidden]",
        ),
        (MockResponse(chunks=[b"data: {broken\n\n"], headers=SSE_HEADERS), "could not be read"),
    ],
)
def test_failed_response_prints_one_redacted_error(run_probe, start_server, response, expected_message):
    result = run_probe(start_server(lambda request: response), "--api-key", API_KEY, "--json")
    assert expected_message in get_error_line(result)
    assert result.json["results"] == []


def test_redacts_keys_from_headers_and_extra_body(run_probe, start_server):
    config = json.dumps({"targets": [{"provider": "openai", "api_key": "first-0123456"}]})
    server = start_server(
        lambda request: build_error(400, f"provider {config} or 'k3y' or {request.body['api_key']}")
    )
    result = run_probe(
        server,
        "-H",
        f"x-portkey-config: {config}",
        "-H",
        "api-key: k3y",
        "--extra-body",
        '{"api_key": "x0123456"}',
    )
    assert get_error_line(result).count("[hidden]") == 3


def test_reports_invalid_key_model_and_url(run_probe, start_gateway, monkeypatch):
    gateway = start_gateway(Upstream("Alder"), api_key=API_KEY, models=["right"])
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    assert "OPENAI_API_KEY is for another URL" in get_error_line(run_probe(gateway))
    monkeypatch.setenv("GW_KEY", API_KEY)
    assert "does not serve the model m" in get_error_line(run_probe(gateway))
    assert f"try {gateway.base_url}" in get_error_line(run_probe(gateway.base_url.removesuffix("/v1")))
    result = run_probe(gateway, "--model", "right", "--json")
    assert (result.status, result.default_arm["model"]) == (2, "right")


def test_redirect_is_not_followed(run_probe, start_server):
    redirect_target = start_server()
    server = start_server(
        lambda request: MockResponse(
            status=307, headers={"location": f"{redirect_target.base_url}/chat/completions"}
        )
    )
    assert "redirects" in get_error_line(run_probe(server, "--api-key", API_KEY))
    assert not redirect_target.requests


def test_reports_refused_connection(run_probe):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        assert "refused" in get_error_line(run_probe(f"127.0.0.1:{bound_socket.getsockname()[1]}/v1"))


def test_unresponsive_server_times_out(run_probe, start_server):
    release_event = threading.Event()
    server = start_server(lambda request: release_event.wait(60) and respond_with_cache(request))
    assert "timed out" in get_error_line(run_probe(server, "--timeout", 0.1))
    release_event.set()


@pytest.mark.parametrize("stream_options", [[], ["--no-stream"]])
def test_keep_alive_comments_do_not_reset_timeout(run_probe, start_server, stream_options):
    server = start_server(
        lambda request: MockResponse(chunks=itertools.repeat(b": processing\n\n"), headers=SSE_HEADERS)
    )
    assert "timed out" in get_error_line(run_probe(server, "--timeout", 0.1, *stream_options))


def test_consecutive_failures_abort_with_partial_report(run_probe, start_server):
    server = start_server(
        lambda request: respond_with_cache(request) if request.index < 2 else build_error(503, "Down")
    )
    result = run_probe(server, "--calls", 20, "--json")
    assert (result.status, result.default_arm["calls"], result.default_arm["errors"]) == (2, 7, 5)
    assert "HTTP 503" in result.error_line


@pytest.mark.parametrize("api_options", [[], ["--responses"]])
def test_single_stream_error_does_not_abort_audit(run_probe, start_gateway, api_options):
    gateway = start_gateway(Upstream("Alder"))
    gateway.fail_next(in_stream=True)
    result = run_probe(gateway, "--json", *api_options)
    assert (result.status, result.default_arm["errors"], result.default_arm["hits"]) == (0, 1, 2)


@pytest.mark.parametrize(
    ("failed_indexes", "min_hit_rate", "expected_status"),
    [({3}, 0.3, 0), ({1, 3, 5, 7, 9}, 0.3, 2), ({1, 3, 5, 7, 9}, 0.9, 1)],
)
def test_min_hit_rate_does_not_pass_with_many_failures(
    run_probe, start_server, failed_indexes, min_hit_rate, expected_status
):
    server = start_server(
        lambda request: (
            build_error(503, "Down") if request.index in failed_indexes else respond_with_cache(request)
        )
    )
    result = run_probe(server, "--calls", 10, "--min-hit-rate", min_hit_rate)
    assert result.status == expected_status
    assert ("5 of 10 calls failed" in result.stdout) == (expected_status == 2)
