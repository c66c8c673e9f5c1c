"""Credentials, prompts and outputs are never exported or logged."""

import contextlib

import openai
import pytest

import provider_drift
from tests.support.clients import build_json_response, build_stream_response, create_client, send_chat
from tests.support.payloads import build_completion, encode_events

API_KEY, PASSWORD, PROMPT, OUTPUT = "sk-key-81f3", "pw-55d1", "prompt 4471", "output 9921"
ECHOED_SECRETS = f"{API_KEY} {PASSWORD} {PROMPT}"
ERROR_BODY = {
    "error": {
        "message": ECHOED_SECRETS,
        "code": ECHOED_SECRETS,
        "type": API_KEY,
        "metadata": {"raw": ECHOED_SECRETS},
    }
}
RESPONSE_BUILDERS = {
    "success": lambda: build_json_response(
        build_completion(choices=[{"finish_reason": "stop", "message": {"content": OUTPUT}}])
    ),
    "HTTP 401": lambda: build_json_response(ERROR_BODY, 401),
    "error with HTTP 200": lambda: build_json_response(ERROR_BODY),
    "error event": lambda: build_stream_response(encode_events([ERROR_BODY])),
    "not JSON": lambda: build_json_response(ECHOED_SECRETS.encode()),
}


@pytest.mark.parametrize("response_type", RESPONSE_BUILDERS)
def test_telemetry_and_logs_contain_no_secret_or_content(telemetry, caplog, response_type):
    client = create_client(
        RESPONSE_BUILDERS[response_type](),
        base_url=f"http://user:{PASSWORD}@x.test/v1?key={API_KEY}",
        api_key=API_KEY,
    )
    with contextlib.suppress(openai.APIError, ValueError):
        send_chat(
            client, messages=[{"role": "user", "content": PROMPT}], stream=response_type == "error event"
        )
    provider_drift.uninstrument()
    (span,) = telemetry.spans
    exported = (
        f"{span.to_json()} {telemetry.get_points('calls')} {provider_drift.summary().to_dict()} {caplog.text}"
    )
    assert [secret for secret in (API_KEY, PASSWORD, PROMPT, OUTPUT) if secret in exported] == []
    assert span.status.is_ok == (response_type == "success")
