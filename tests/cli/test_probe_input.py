"""Parsing of options, environment variables and prompt files, and the resulting requests."""

import pytest

from provider_drift.cli.probe.request import MAX_PROMPT_CHARACTERS
from tests.cli.commands import run_in_process
from tests.cli.server import build_error, build_json, respond_with_cache
from tests.support import payloads


@pytest.mark.parametrize(
    ("variables", "use_url_option", "expected_authorization"),
    [
        ({"GW_BASE": "{url}", "GW_KEY": "gw", "OPENAI_API_KEY": "openai"}, False, "Bearer gw"),
        ({"GW_BASE": "{url}", "OPENAI_API_KEY": "openai"}, False, None),
        ({"OPENAI_BASE_URL": "{url}", "OPENAI_API_KEY": "openai", "GW_KEY": "gw"}, False, "Bearer openai"),
        ({"OPENAI_BASE_URL": "{url}/", "OPENAI_API_KEY": "openai"}, True, "Bearer openai"),
        ({"OPENAI_API_KEY": "openai", "OPENAI_CUSTOM_HEADERS": "Authorization: openai"}, True, None),
        ({"GW_BASE": "{url}/other", "GW_KEY": "gw"}, True, None),
        ({"GW_KEY": ' "Bearer gw"\r\n'}, True, "Bearer gw"),
    ],
)
def test_key_is_sent_only_to_its_configured_url(
    capsys, monkeypatch, start_server, variables, use_url_option, expected_authorization
):
    server = start_server()
    for name, value in (variables | {"GW_MODEL": "m\r"}).items():
        monkeypatch.setenv(name, value.format(url=server.base_url))
    assert (
        run_in_process(
            capsys, "probe", "--calls", 2, *["--base-url", server.base_url] * use_url_option
        ).status
        == 0
    )
    assert {(request.headers["authorization"], request.body["model"]) for request in server.requests} == {
        (expected_authorization, "m")
    }


@pytest.mark.parametrize(
    "url_template", ["http://{}/v1/", " HTTP://{}/v1\r\n", "{}/v1", "'http://{}/v1#top'"]
)
def test_base_url_is_normalized(run_probe, start_server, url_template):
    server = start_server()
    assert run_probe(url_template.format(server.origin.removeprefix("http://"))).status == 0
    assert server.requests[0].path == "/v1/chat/completions"


def test_basic_auth_and_query_are_sent_but_not_printed(run_probe, start_server):
    server = start_server()
    result = run_probe(server.base_url.replace("//", "//ann:hunter2@") + "?api-version=1&key=hunter3")
    assert server.requests[0].path == "/v1/chat/completions?api-version=1&key=hunter3"
    assert server.requests[0].headers["authorization"].startswith("Basic ")
    assert "hunter" not in result.stdout + result.stderr


def test_extra_headers_and_body_are_sent(run_probe, start_server):
    server = start_server(
        lambda request: respond_with_cache(request, upstream=None, headers={"X-Node": "n1"})
    )
    result = run_probe(
        server,
        *("-H", " x-team :  a: b ", "--header", "authorization=Token t", "--api-key", "replaced"),
        *("--extra-body", '{"max_completion_tokens": 5}', "--upstream-header", "x-NODE:", "--json"),
    )
    request = server.requests[0]
    assert (request.headers["x-team"], request.headers.get_all("authorization")) == ("a: b", ["Token t"])
    assert request.body.keys() == {"model", "messages", "stream", "stream_options", "max_completion_tokens"}
    assert result.default_arm["upstreams"] == {"n1": 4}


@pytest.mark.parametrize("content", ["Café\nrules".encode(), "\ufeffCafé\r\nrules\r\n\r\n".encode()])
def test_prompt_file_is_prefixed_with_nonce(run_probe, start_server, tmp_path, content):
    (tmp_path / "prompt.txt").write_bytes(content)
    server = start_server()
    for _ in range(2):
        run_probe(server, "--prompt-file", tmp_path / "prompt.txt")
    prefixes = {request.body["messages"][0]["content"] for request in server.requests}
    assert [prefix.partition("\n")[2] for prefix in prefixes] == ["Café\nrules"] * 2
    assert len({request.body["messages"][1]["content"] for request in server.requests}) == 4


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("rules".encode("utf-16"), "not UTF-8"),
        ("rules".encode("utf-16-le"), "not UTF-8"),
        ("Café".encode("cp1252"), "not UTF-8"),
        (b" \r\n", "is empty"),
        pytest.param(b"a" * (MAX_PROMPT_CHARACTERS + 1), "more than 4,000,000", id="too long"),
    ],
)
def test_invalid_prompt_file_is_rejected(run_probe, start_server, tmp_path, content, expected_message):
    (tmp_path / "prompt.txt").write_bytes(content)
    assert expected_message in run_probe(start_server(), "--prompt-file", tmp_path / "prompt.txt").error_line


def test_invalid_option_is_rejected_before_any_call(run_probe, start_server, tmp_path):
    server = start_server()
    for arguments, expected_message in [
        (["--calls", "0"], "--calls: must be an integer from 1 to 1000"),
        (["--calls", "1001"], "--calls"),
        (["--max-cost", "nan"], "--max-cost"),
        (["--min-hit-rate", "80"], "80%"),
        (["--idle", "-1"], "--idle"),
        (["--header", "SECRET"], "Name: value"),
        (["--header", "a: SECRET\nb: c"], "one line"),
        (["--extra-body", "{'api_key': 'SECRET'}"], "not JSON"),
        (["--extra-body", "[]"], "JSON object"),
        (["--extra-body", '{"stream": false}'], "must not set stream"),
        (["--upstream-header", "a b"], "one header"),
        (["--api-key", "SECRET\u2026"], "not ASCII"),
        (["--key=SECRET"], "unknown option --key."),
        (["SECRET"], "unexpected positional argument"),
        (["--model", " "], "no model"),
        (["--prompt-file", tmp_path / "missing"], "No such file"),
        (["--svg", tmp_path / "missing" / "p.svg"], "existing directory"),
        (["--base-url", ""], "no gateway"),
        (["--base-url", "ftp://127.0.0.1/v1"], "not an http or https URL"),
        (["--base-url", "http://127.0.0.1:port/v1"], "not an http or https URL"),
        (["--base-url", f"{server.base_url}/chat/completions/"], f"/chat/completions: use {server.base_url}"),
    ]:
        result = run_probe(server, *arguments)
        assert (result.status, result.stderr.count("\n")) == (2, 1)
        assert expected_message in result.error_line
        assert "SECRET" not in result.stderr
    assert not server.requests


@pytest.mark.parametrize("error_names_parameter", [True, False])
@pytest.mark.parametrize(
    "rejected",
    [
        ["max_tokens"],
        ["stream_options"],
        ["cache_control"],
        ["max_tokens", "max_completion_tokens", "stream_options"],
    ],
)
def test_omits_rejected_parameter(run_probe, start_server, rejected, error_names_parameter):
    def handle_request(request):
        if matches := [name for name in rejected if f"'{name}'" in str(request.body)]:
            return build_error(
                400,
                f"'{matches[0]}' is not supported with this model"
                if error_names_parameter
                else "Bad request",
            )
        return respond_with_cache(request)

    server = start_server(handle_request)
    result = run_probe(server, "--marker", "--json")
    assert (result.status, result.default_arm["calls"], result.default_arm["errors"]) == (0, 4, 0)
    assert result.default_arm["coverage"] == 1
    if rejected == ["max_tokens"]:
        assert server.requests[-1].body["max_completion_tokens"] == 32
        assert "stream_options" in server.requests[-1].body


def test_omits_unsupported_system_role(run_probe, start_server):
    def handle_request(request):
        is_system = request.body["messages"][0]["role"] == "system"
        return build_error(400, "System role not supported") if is_system else respond_with_cache(request)

    assert run_probe(start_server(handle_request)).status == 0


def test_falls_back_to_non_streaming_requests(run_probe, start_server):
    result = run_probe(
        start_server(lambda request: build_json(payloads.build_completion(provider="A"))), "--json"
    )
    assert (result.status, result.default_arm["calls"], result.default_arm["hits"]) == (0, 4, 0)
    assert result.default_arm["first_token"] == {"warm": None, "cold": None, "unreported": None}
