"""Built-in rules follow the model or a provider's real host, never an alias or a proxy's name."""

import pytest

import provider_drift
from provider_drift import CacheRule
from provider_drift.simulator import generate_text
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import build_system_message
from tests.support.payloads import build_completion, build_usage


def build_litellm_headers(model):
    return {"x-litellm-call-id": "1", "x-litellm-model-name": model}


@pytest.mark.parametrize(
    ("host", "model", "options", "input_tokens", "cause"),
    [
        ("my-claude-relay.test", "llama-4", {}, 3000, "unexplained"),
        ("gateway.test", "claude-sonnet-4-5", {}, 3000, "marker_missing"),
        ("deepseek-proxy.test", "m", {}, 500, "too_short"),
        ("api.deepseek.com", "m", {}, 500, "unexplained"),
        ("gateway.test", "m", {"provider": "DeepSeek"}, 500, "unexplained"),
        ("gateway.test", "m", {"system_fingerprint": "vllm-0.21.0-abcdef12"}, 500, "unexplained"),
        (
            "gateway.test",
            "smart",
            {"headers": build_litellm_headers("anthropic/claude-sonnet-4-5")},
            3000,
            "marker_missing",
        ),
        (
            "gateway.test",
            "claude-sonnet-4-5",
            {"headers": build_litellm_headers("openai/llama-4")},
            3000,
            "unexplained",
        ),
    ],
)
def test_repeated_miss_follows_the_matching_rule(telemetry, host, model, options, input_tokens, cause):
    fields = {name: value for name, value in options.items() if name != "headers"}
    for _ in range(2):
        body = build_completion(model=model, usage=build_usage(input_tokens), **fields)
        client = create_client(
            build_json_response(body, headers=options.get("headers")), base_url=f"https://{host}/v1"
        )
        send_chat(client, model=model, messages=[build_system_message(generate_text(input_tokens))])
    assert telemetry.last_attributes["provider_drift.miss.cause"] == cause


def test_unknown_setting_name_is_rejected_by_name():
    with pytest.raises(ValueError, match=r"cache_rules\['m'\].settings has unknown names \['temperatur'\]"):
        provider_drift.instrument(cache_rules={"m": CacheRule(settings={" Tool_Choice", "temperatur"})})
