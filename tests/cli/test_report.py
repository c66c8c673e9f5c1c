"""`provider-drift report` against a mock server. tests/deploy/test_totals.py uses the real Prometheus."""

import base64
import re
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs

import pytest
from hypothesis import given, settings, strategies
from markdown_it import MarkdownIt

from provider_drift.cli.display import print_report
from provider_drift.cli.errors import CommandError
from provider_drift.cli.report.document import Table
from provider_drift.cli.report.increases import sum_sample_increases
from provider_drift.cli.report.period import parse_time
from provider_drift.cli.report.rendering import render_text
from tests.cli.commands import run_in_process
from tests.cli.server import MockResponse, build_json
from tests.support import processes

NOW = int(datetime(2027, 1, 7, 12, tzinfo=UTC).timestamp())
SECRET = "s3cret-t0ken-value"
SERVER_LABELS = {"gen_ai_request_model": "m", "server_address": "openrouter.ai"}


def build_counters(version, hit_count, miss_count, upstream="Birch"):
    """Return (counter, labels, value) for calls of 1,000 tokens: hits on Alder, and misses on `upstream`."""
    common = SERVER_LABELS | {"service_version": version}
    source = {"provider_drift_cost_source": "reported"}
    hit = common | {"provider_drift_upstream": "Alder", "provider_drift_cache_outcome": "hit"}
    miss = common | {"provider_drift_upstream": upstream, "provider_drift_cache_outcome": "miss"}
    cause = common | {"provider_drift_upstream": upstream, "provider_drift_miss_cause": "upstream_changed"}
    return [
        ("calls", hit, hit_count),
        ("calls", miss | cause, miss_count),
        ("input_tokens", hit | source, 1000 * hit_count),
        ("input_tokens", miss | source, 1000 * miss_count),
        ("cache_read_tokens", hit | source, 1000 * hit_count),
        ("cost", hit | source, 0.001 * hit_count),
        ("cost", miss | source, 0.01 * miss_count),
        ("missed_tokens", cause | source, 1000 * miss_count),
        ("waste", cause | source, 0.009 * miss_count),
    ]


def build_handler(counters, **response_fields):
    """Return a handler for which every series of `counters` began in the default period."""

    def respond(request):
        if request.path.endswith("/series"):
            return build_json({"status": "success", "data": []})
        form = parse_qs(request.body.decode())
        is_period_query = int(form["time"][0]) > time.time() - 600
        match = re.match(r"last_over_time\(provider_drift_(\w+)_total", form["query"][0])
        result = [
            {"metric": labels, "value": [0, str(value)]}
            for counter, labels, value in counters
            if is_period_query and match and match[1] == counter
        ]
        if "timestamp(" in form["query"][0]:
            result = [{"metric": {}, "value": [0, "0"]}]
        return build_json({"status": "success", "data": {"result": result}} | response_fields)

    return respond


@pytest.fixture(autouse=True)
def clear_prometheus_variables(monkeypatch):
    for name in ("URL", "BEARER_TOKEN", "USERNAME", "PASSWORD"):
        monkeypatch.delenv(f"PROMETHEUS_{name}", raising=False)


@pytest.fixture
def server(start_server):
    return start_server(build_handler(build_counters("1", 200, 800) + build_counters("2", 900, 100)))


@pytest.fixture
def run_report(capsys):
    def run_report(server, *arguments):
        return run_in_process(
            capsys, "report", "--prometheus-url", getattr(server, "origin", server), *arguments
        )

    return run_report


def split_rows(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def test_text_has_totals_and_the_gateway_specific_fix(server, run_report):
    result = run_report(server)
    rows = split_rows(result.stdout)
    assert result.status == 0
    assert ["spend", "$10.10"] in rows
    assert ["cached share", "55%"] in rows
    assert ["upstream_changed", "$8.10", "900,000", "100%", "900"] in rows
    assert [row[0] for row in rows if row[0] in ("Alder", "Birch")] == ["Birch", "Alder"]
    assert "$8.10: upstream_changed on m at openrouter.ai. Pass extra_body={'session_id'" in result.stdout
    assert "'order': ['Alder']" in result.stdout


def test_overcharge_is_shown_in_the_totals_and_for_its_upstream(start_server, server, run_report):
    assert re.search(r"overcharge +none found", run_report(server).stdout)
    overcharge = ("overcharge", SERVER_LABELS | {"provider_drift_upstream": "Alder"}, 2.5)
    text = run_report(start_server(build_handler([*build_counters("1", 1, 1), overcharge]))).stdout
    assert re.search(r"overcharge +\$2.50", text)
    assert [row[-1] for row in split_rows(text) if row[0] in ("Alder", "Birch")] == ["none found", "$2.50"]


def test_comparison_begins_with_cached_share_and_cost_per_million_input_tokens(server, run_report):
    rows = [
        row for row in split_rows(run_report(server, "--compare-versions", "1", "2").stdout) if len(row) == 4
    ]
    assert rows[1:3] == [
        ["cached share", "20%", "90%", "+70.0 points"],
        ["cost per 1M input tokens", "$8.20", "$1.90", "-76.8%"],
    ]


@pytest.mark.parametrize("name", ["model", " Upstream ", "cause", "VERSION", "workload", "service.version"])
@pytest.mark.parametrize("output_format", [(), ("--markdown",), ("--json",)])
def test_every_grouping_renders_in_every_format(server, run_report, name, output_format):
    result = run_report(server, "--by", name, "--compare-versions", "1", "2", *output_format)
    assert (result.status, result.stderr) == (0, "")
    assert "upstream_changed" in result.stdout


def test_label_values_remain_text(start_server, run_report):
    name = "a|b `c` [x](y) <b>@team</b> [red]\x1b[2J"
    expected = name.replace("\x1b", r"\x1b")
    server = start_server(build_handler(build_counters("1", 1, 1, upstream=name)))
    assert expected in run_report(server).stdout
    tokens = MarkdownIt().enable("table").parse(run_report(server, "--markdown").stdout)
    inline_tokens = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline_tokens} == {"text", "code_inline"}
    assert expected in [token.content for token in inline_tokens if token.type == "code_inline"]


def test_long_table_is_truncated_except_in_json(start_server, run_report):
    server = start_server(build_handler([c for index in range(25) for c in build_counters(str(index), 1, 1)]))
    assert "5 smaller rows omitted" in run_report(server, "--by", "version").stdout
    assert len(run_report(server, "--by", "version", "--json").json["groups"]) == 25


def test_server_warning_becomes_a_note(start_server, run_report):
    server = start_server(build_handler(build_counters("1", 1, 1), warnings=["partial response"]))
    assert run_report(server, "--json").json["notes"] == ["Prometheus warns: partial response"]


@pytest.mark.parametrize("suffix", ["", "/", "/api/v1", "/api/v1/query", "/graph?g0.expr=up", "/query \r\n"])
def test_url_variants_reach_the_query_endpoint(server, run_report, suffix):
    assert run_report(f"{server.origin}/prefix{suffix}").status == 0
    assert {request.path for request in server.requests} == {"/prefix/api/v1/query", "/prefix/api/v1/series"}


@pytest.mark.parametrize(
    ("variables", "user_info", "expected_header"),
    [
        ({"PROMETHEUS_BEARER_TOKEN": f"{SECRET}\n"}, "", f"Bearer {SECRET}"),
        ({"PROMETHEUS_BEARER_TOKEN": f"bearer {SECRET}"}, "", f"Bearer {SECRET}"),
        ({"PROMETHEUS_USERNAME": "me", "PROMETHEUS_PASSWORD": SECRET}, "", None),
        ({}, f"me:{SECRET}@", None),
    ],
)
@pytest.mark.parametrize("status", [401, 422])
def test_credentials_are_sent_and_never_printed(
    start_server, run_report, monkeypatch, variables, user_info, expected_header, status
):
    expected_header = expected_header or f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    body = {"status": "error", "error": f"echo of {expected_header} and {SECRET}"}
    server = start_server(lambda _: build_json(body, status))
    result = run_report(server.origin.replace("//", f"//{user_info}"))
    assert server.requests[0].headers["authorization"] == expected_header
    assert f"HTTP {status}" in result.error_line
    assert SECRET not in result.stdout + result.stderr
    assert expected_header.split()[1] not in result.stderr


def test_redirect_is_not_followed(start_server, run_report):
    server = start_server(lambda _: MockResponse(status=302, headers={"location": "/login"}))
    assert "redirects the query (HTTP 302)" in run_report(server).error_line
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("response", "expected_text"),
    [
        (MockResponse(status=401), "requires credentials (HTTP 401): set PROMETHEUS_BEARER_TOKEN"),
        (MockResponse([b"<html>"]), "has no Prometheus API at this URL (HTTP 200)"),
        (MockResponse(status=404), "has no Prometheus API at this URL (HTTP 404)"),
        (MockResponse([b"\xff"], status=503), "refused a query (HTTP 503)."),
        (
            build_json({"status": "error", "error": "too many\nsamples"}, 422),
            r"(HTTP 422): too many\nsamples",
        ),
        (MockResponse([b"{"], headers={"content-length": "9"}), "IncompleteRead"),
    ],
)
def test_failed_query_error_names_the_cause(start_server, run_report, response, expected_text):
    result = run_report(start_server(lambda _: response))
    assert (result.status, result.stdout) == (2, "")
    assert expected_text in result.error_line


def test_period_without_calls_is_an_error(start_server, run_report):
    assert "has no calls from " in run_report(start_server(build_handler([]))).error_line


def test_unreachable_server_error_names_the_cause(start_server, run_report):
    assert "Connection refused" in run_report(processes.reserve_address()).error_line
    slow_server = start_server(lambda _: time.sleep(0.5) or MockResponse())
    assert "did not respond within 0.05 s" in run_report(slow_server, "--timeout", "0.05").error_line


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (("--since", "7"), "--since must be a duration"),
        (("--since", "1M"), "--since must be a duration"),
        (("--since", "9999w"), "more than 3650 days ago"),
        (("--since", "1h", "--until", "2h"), "--since must be before"),
        (("--compare-at", "2d"), "--compare-at must be inside the period"),
        (("--compare-versions", "1", "1"), "two different versions"),
        (("--json", "--markdown"), "not allowed with"),
        (("--prometheus-url", ""), "pass --prometheus-url"),
        (("--prometheus-url", "ftp://127.0.0.1"), "not an http or https URL"),
    ],
)
def test_invalid_option_error_names_the_cause(server, run_report, arguments, expected_text):
    result = run_report(server, *arguments)
    assert result.status == 2
    assert expected_text in result.error_line


@pytest.mark.parametrize(
    ("text", "expected_age_seconds"),
    [
        *((text, 7 * 86_400) for text in ("7d", " 7D ", "7 days ago", "1w", "now-7d", "2026-12-31T12:00Z")),
        *((text, 5400) for text in ("1h30m", "1.5h", "90min", "2027-01-07 11:30+01:00", str(NOW - 5400))),
        ("2027-01-07 10:30 utc", 5400),
    ],
)
def test_time_formats(text, expected_age_seconds):
    assert parse_time(text, "--since", NOW) == NOW - expected_age_seconds


def test_yesterday_begins_at_local_midnight():
    start = datetime.fromtimestamp(parse_time("Yesterday", "--since", NOW))
    assert (start.hour, start.minute, (datetime.fromtimestamp(NOW).date() - start.date()).days) == (0, 0, 1)


@settings(derandomize=True, database=None, max_examples=200)
@given(strategies.text("0123456789.:+- TZdhmsw") | strategies.text())
def test_any_text_is_a_time_or_a_command_error(text):
    try:
        result = parse_time(text, "--since", NOW)
    except CommandError as error:
        result = str(error)
    assert isinstance(result, int) or result.startswith("--since ")


@pytest.mark.parametrize(
    ("start_time", "skip_first", "expected"), [(0, False, 16), (0, True, 11), (1, False, 11), (2, False, 7)]
)
def test_sample_increases_are_summed_across_resets(start_time, skip_first, expected):
    samples = enumerate([5, 9, 2, 6, 1], start=1)
    assert sum_sample_increases(samples, start_time, skip_first) == expected


def test_narrow_terminal_folds_no_number(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    headings = ["model", "spend", "waste", "cached share", "coverage", "calls", "overcharge", "upstreams"]
    numbers = ["$12,345.67", "$1,234.56", "81%", "100%", "1,234,567", "$12.34", "9"]
    print_report(render_text([Table(headings=headings, rows=[["anthropic/claude-sonnet-4.5", *numbers]])]))
    assert {*numbers, "overcharge", "upstreams"} <= set(capsys.readouterr().out.split())
