"""No output of the probe contains a key from the base URL's path, or prompt text."""

import json
from urllib.parse import quote

import pytest

from tests.cli.commands import run_in_process, run_in_subprocess
from tests.cli.server import MockResponse, build_error, build_json, respond_with_cache

PROMPT = "Patient Zebulon Quartz\nhas record 078-05-1120.\n患者の秘密 Müller"
PRIVATE_FRAGMENTS = ("zebul", "quartz", "1120", "秘密", "79d8", "%e7", "ller")


@pytest.mark.parametrize("key", ["sk-0123456-abcdefgh", "qzjx", "k%2B0123456%3D"])
@pytest.mark.parametrize(
    "handler",
    [
        respond_with_cache,
        lambda request: build_error(404, f"Cannot POST {request.path}"),
        lambda request: build_error(401, "No"),
        lambda request: build_json({"status": "ok"}),
        lambda request: MockResponse(status=308, headers={"location": request.path}),
        lambda request: build_error(500, request.path) if request.index == 1 else respond_with_cache(request),
    ],
)
def test_key_in_the_url_path_is_hidden(run_probe, start_server, tmp_path, key, handler):
    server, image_path = start_server(handler), tmp_path / "report.svg"
    result = run_probe(f"{server.origin}/{key}/v1", "--svg", image_path)
    assert server.requests[0].path == f"/{key}/v1/chat/completions"
    assert f"{server.origin}/[hidden]/v1" in result.stderr
    assert key not in result.stdout + result.stderr + (image_path.read_text() if image_path.exists() else "")


@pytest.mark.parametrize("arguments", [["probe", "--model", "m", "--base-url"], ["--base-url"]])
def test_key_in_a_rejected_url_is_hidden(capsys, arguments):
    result = run_in_process(capsys, *arguments, "http://127.0.0.1/qzjx/v1/chat/completions")
    assert result.status == 2
    assert "qzjx" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "encode",
    [str, json.dumps, quote, str.upper, lambda text: repr(text.encode()), lambda text: text[25:31]],
)
def test_echoed_prompt_text_is_hidden(run_probe, start_server, tmp_path, encode):
    (prompt_path := tmp_path / "prompt.txt").write_text(PROMPT, encoding="utf-8")
    server = start_server(
        lambda request: build_error(403, f"Flagged: {encode(request.body['messages'][0]['content'])}")
    )
    result = run_probe(server, "--prompt-file", prompt_path, "--api-key", "unused", "--json")
    assert "Flagged: " in result.error_line
    output = (result.stderr + result.json["errors"][0]).lower().replace(server.origin, "")
    assert [fragment for fragment in PRIVATE_FRAGMENTS if fragment in output] == []


def test_client_debug_log_is_disabled(start_server, tmp_path):
    (prompt_path := tmp_path / "prompt.txt").write_text(PROMPT, encoding="utf-8")
    options = ("--base-url", f"{start_server().origin}/qzjx/v1", "--model", "m", "--calls", "2")
    result = run_in_subprocess("probe", *options, "--prompt-file", prompt_path, OPENAI_LOG="debug")
    assert result.status == 0
    assert "qzjx" not in result.stderr
    assert "Zebulon" not in result.stderr
