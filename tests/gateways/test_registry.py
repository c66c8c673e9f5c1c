"""Each gateway is detected from its response alone, under a neutral host name."""

import openai
import pytest

import provider_drift
from tests.support.client_libraries import requires_current_responses_types
from tests.support.clients import build_json_response, build_stream_response, create_client, send_chat
from tests.support.payloads import (
    build_completion,
    build_event,
    build_events,
    build_response,
    build_usage,
    encode_events,
)

UPSTREAM, GATEWAY, OUTCOME = (
    "provider_drift.upstream",
    "provider_drift.gateway",
    "provider_drift.cache.outcome",
)
LITELLM_HEADERS = {"x-litellm-call-id": "1", "x-litellm-model-name": "azure/gpt-4o"}
PORTKEY_HEADERS = {"x-portkey-provider": "openai"}
OPENROUTER_METADATA = {
    "endpoints": {"available": [{"provider": "A", "selected": False}, {"provider": "B", "selected": True}]}
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("headers", "gateway", "upstream"),
    [
        (LITELLM_HEADERS | {"x-litellm-model-id": "east"}, "litellm", "azure/gpt-4o#east"),
        (
            LITELLM_HEADERS | {"x-litellm-model-api-base": "https://u:pw@b.test/v1?k=1"},
            "litellm",
            "azure/gpt-4o#b.test",
        ),
        ({"x-litellm-model-id": "east"}, "litellm", "east"),
        ({"x-litellm-version": "1"}, "litellm", None),
        (
            LITELLM_HEADERS
            | {"x-litellm-model-id": "0f" * 32, "x-litellm-model-api-base": "https://b.test/"},
            "litellm",
            "azure/gpt-4o#b.test~0f0f0f0f",
        ),
        (
            LITELLM_HEADERS | {"x-litellm-model-id": "12345678-0000-4000-8000-0123456789ab"},
            "litellm",
            "azure/gpt-4o#12345678",
        ),
        (
            {"x-bifrost-routing-info-provider": "azure", "x-bifrost-routing-info-key": "a"},
            "bifrost",
            "azure#a",
        ),
        ({"x-tfy-resolved-model": "west/gpt-4o"}, "truefoundry", "west/gpt-4o"),
        (
            PORTKEY_HEADERS | {"x-portkey-last-used-option-index": "config.targets[1]"},
            "portkey",
            "openai#config.targets[1]",
        ),
        (PORTKEY_HEADERS | {"x-portkey-last-used-option-index": "config"}, "portkey", "openai"),
        ({"Helicone-Provider": " bedrock "}, "helicone", "bedrock"),
        ({"helicone-id": "1"}, "helicone", None),
        ({"cf-aig-provider": "groq"}, "cloudflare", "groq"),
        ({"x-inference-provider": "fireworks-ai"}, "huggingface", "fireworks-ai"),
        ({"x-requesty-provider": "vertex"}, "requesty", "vertex"),
        ({"x-bifrost-routing-info-provider": "new", "x-bifrost-provider": "old"}, "bifrost", "new"),
        ({"X-Kong-LLM-Model": "openai/gpt-4o"}, "kong", "openai/gpt-4o"),
        ({"x-ms-is-spilled-over": "true", "x-ms-deployment-name": "spare"}, None, "spare"),
        (
            {"x-ms-is-spilled-over": "false", "x-ms-deployment-name": "main", "x-ms-region": "East"},
            None,
            None,
        ),
        ({"x-kong-proxy-latency": "1", "x-envoy-upstream-service-time": "1", "x-cache": "HIT"}, None, None),
    ],
)
def test_upstream_is_read_from_headers(telemetry, headers, gateway, upstream, stream):
    response = (
        build_stream_response(encode_events(build_events()), headers)
        if stream
        else build_json_response(build_completion(), headers=headers)
    )
    send_chat(create_client(response), stream=stream)
    assert (telemetry.last_attributes.get(GATEWAY), telemetry.last_attributes.get(UPSTREAM)) == (
        gateway,
        upstream,
    )
    assert telemetry.last_attributes[OUTCOME] == "miss"


@pytest.mark.parametrize(
    ("fields", "headers", "gateway", "upstream"),
    [
        ({"id": "gen-1", "provider": "Z.AI"}, {}, "openrouter", "Z.AI"),
        ({"openrouter_metadata": OPENROUTER_METADATA}, {}, "openrouter", "B"),
        ({"extra_fields": {"provider": "vertex"}}, {}, "bifrost", "vertex"),
        ({"provider": "openai"}, PORTKEY_HEADERS, "portkey", "openai"),
        ({"provider": "Novita"}, {"x-portkey-provider": "openrouter"}, "portkey", "openrouter/Novita"),
        ({"provider": {"name": "x"}}, {}, None, None),
    ],
)
def test_upstream_is_read_from_the_body(telemetry, fields, headers, gateway, upstream):
    send_chat(create_client(build_json_response(build_completion(**fields), headers=headers)))
    assert (telemetry.last_attributes.get(GATEWAY), telemetry.last_attributes.get(UPSTREAM)) == (
        gateway,
        upstream,
    )


def test_vercel_upstream_is_the_final_provider_after_a_fallback(telemetry):
    routing = {"provider_metadata": {"gateway": {"routing": {"resolvedProvider": "a", "finalProvider": "b"}}}}
    send_chat(
        create_client(
            build_stream_response(
                encode_events([*build_events()[:2], build_event(routing, "stop", usage=build_usage())])
            )
        ),
        stream=True,
    )
    assert (telemetry.last_attributes[GATEWAY], telemetry.last_attributes[UPSTREAM]) == ("vercel", "b")


@requires_current_responses_types
def test_openrouter_metadata_is_read_from_a_responses_stream(telemetry):
    events = [
        {"type": "response.completed", "response": build_response(openrouter_metadata=OPENROUTER_METADATA)}
    ]
    list(
        create_client(build_stream_response(encode_events(events))).responses.create(
            model="m", input="x", stream=True
        )
    )
    assert telemetry.last_attributes[UPSTREAM] == "B"


@pytest.mark.parametrize(
    ("header_value", "upstream"), [("10.0.0.2:80", "10.0.0.2:80"), ("a:1, b:2", "b:2"), ("", "Body")]
)
def test_custom_upstream_header_overrides_the_body(telemetry, header_value, upstream):
    telemetry.instrument(upstream_header=" X-Upstream ")
    send_chat(
        create_client(
            build_json_response(build_completion(provider="Body"), headers={"x-UPSTREAM": header_value})
        )
    )
    assert telemetry.last_attributes[UPSTREAM] == upstream


@pytest.mark.parametrize(
    "headers",
    [
        {"X-OpenRouter-Cache-Status": "HIT"},
        {"x-litellm-cache-key": "abc", "x-litellm-response-cost": "0.5"},
        {"x-portkey-cache-status": "SEMANTIC HIT"},
        {"Helicone-Cache": "HIT"},
        {"cf-aig-cache-status": "hit"},
        {"x-requesty-cache": "HIT"},
        {"x-bifrost-cache-hit": "true"},
        {"x-vsr-cache-hit": "true"},
    ],
)
def test_replayed_response_records_no_usage_or_cost(telemetry, headers):
    send_chat(
        create_client(
            build_json_response(build_completion(provider="A", usage=build_usage(cost=0.5)), headers=headers)
        )
    )
    assert telemetry.last_attributes[OUTCOME] == "replayed"
    assert not [key for key in telemetry.last_attributes if "usage" in key or key == UPSTREAM]
    assert telemetry.get_points("cost") == telemetry.get_points("input_tokens") == []
    assert provider_drift.summary().models[0].hit_rate is None


@pytest.mark.parametrize("headers", [{"x-portkey-cache-status": "SEMANTIC MISS"}, {"Helicone-Cache": "MISS"}])
def test_gateway_cache_miss_records_usage(telemetry, headers):
    send_chat(create_client(build_json_response(build_completion(), headers=headers)))
    assert telemetry.last_attributes["gen_ai.usage.input_tokens"] == 2000


@pytest.mark.parametrize(("is_hit", "outcome"), [(True, "replayed"), (False, "miss")])
def test_bifrost_replay_flag_is_read_from_a_stream(telemetry, is_hit, outcome):
    events = [*build_events(), build_event(extra_fields={"cache_debug": {"cache_hit": is_hit}})]
    response = build_stream_response(encode_events(events), {"x-bifrost-provider": "openai"})
    send_chat(create_client(response), stream=True)
    assert telemetry.last_attributes[OUTCOME] == outcome
    assert (UPSTREAM in telemetry.last_attributes) != is_hit


@pytest.mark.parametrize(
    ("host", "provider"),
    [
        ("bedrock-runtime.eu-west-1.amazonaws.com", "aws.bedrock"),
        ("vpce-1.bedrock-runtime.us-east-1.vpce.amazonaws.com", "aws.bedrock"),
        ("bedrock-mantle.us-east-1.api.aws", "aws.bedrock"),
        ("aiplatform.googleapis.com", "gcp.vertex_ai"),
        ("us-east5-aiplatform.googleapis.com", "gcp.vertex_ai"),
        ("aiplatform.eu.rep.googleapis.com", "gcp.vertex_ai"),
        ("team.openai.azure.com", "azure.ai.openai"),
        ("api.anthropic.com", "anthropic"),
        ("api.anthropic.com.corp.test", "openai"),
        ("s3.us-east-1.amazonaws.com", "openai"),
    ],
)
def test_host_selects_the_provider_name(telemetry, host, provider):
    send_chat(create_client(build_json_response(build_completion()), base_url=f"https://{host}/v1"))
    assert telemetry.last_attributes["gen_ai.provider.name"] == provider


def test_error_response_names_its_upstream_but_does_not_count_as_drift(telemetry):
    error = {"error": {"message": "invalid request", "metadata": {"provider_name": "A"}}}
    with pytest.raises(openai.BadRequestError):
        send_chat(create_client(build_json_response(error, 400)))
    assert telemetry.last_attributes[UPSTREAM] == "A"
    assert telemetry.get_points("upstream.last_seen") == []
    assert provider_drift.summary().models[0].upstreams == {}
