"""Token counts and costs in each provider's variant of the usage object."""

import pytest

from tests.support.clients import build_json_response, build_stream_response, create_client, send_chat
from tests.support.payloads import (
    build_completion,
    build_event,
    build_events,
    build_response,
    build_usage,
    encode_events,
)

USAGE_KEYS = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_write.input_tokens")
OUTCOME = "provider_drift.cache.outcome"


def get_token_counts(telemetry):
    return tuple(telemetry.last_attributes.get(f"gen_ai.usage.{key}") for key in USAGE_KEYS)


def build_base_usage(**fields):
    return build_usage(100, None, 10) | fields


def build_cache_usage(read_tokens, write_tokens, **fields):
    details = {"cached_tokens": read_tokens, "cache_write_tokens": write_tokens}
    return build_base_usage(prompt_tokens_details=details, **fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"usage": build_base_usage()}, (100, 10, None, None)),
        ({"usage": build_usage(100, 0)}, (100, 10, 0, None)),
        (
            {"usage": build_base_usage(prompt_cache_hit_tokens=64, prompt_cache_miss_tokens=36)},
            (100, 10, 64, None),
        ),
        ({"usage": build_base_usage(num_cached_tokens=64)}, (100, 10, 64, None)),
        (
            {
                "usage": build_base_usage(
                    prompt_tokens_details={"cached_read_tokens": 5, "cached_write_tokens": 7}
                )
            },
            (100, 10, 5, 7),
        ),
        ({"usage": build_base_usage(prompt_tokens_details={"caching_tokens": 7})}, (100, 10, None, 7)),
        # Portkey excludes cached tokens from `prompt_tokens`; LiteLLM, with the same fields, includes them.
        (
            {
                "usage": build_base_usage(
                    cache_read_input_tokens=900, cache_creation_input_tokens=50, total_tokens=1060
                )
            },
            (1050, 10, 900, 50),
        ),
        (
            {"usage": build_base_usage(cache_read_input_tokens=40, cache_creation_input_tokens=50)},
            (100, 10, 40, 50),
        ),
        (
            {"usage": build_base_usage(completion_tokens_details={"reasoning_tokens": 30}, total_tokens=140)},
            (100, 40, None, None),
        ),
        (
            {"usage": build_base_usage(completion_tokens_details={"reasoning_tokens": 30})},
            (100, 10, None, None),
        ),
        ({"usage": build_base_usage(total_tokens=150), "model": "gemini-2.5-pro"}, (100, 50, None, None)),
        (
            {"usage": build_base_usage(prompt_tokens_details={"audio_tokens": 40}, total_tokens=150)},
            (140, 10, None, None),
        ),
        ({"usage": build_usage(100, 128)}, (None, 10, 128, None)),
        ({"usage": build_usage(100, 0, cache_read_input_tokens=64)}, (100, 10, 64, None)),
        ({"usage": build_cache_usage(0, 0, cache_creation_input_tokens=64)}, (100, 10, 0, 64)),
        # Both totals exclude the cache counts.
        ({"usage": build_cache_usage(900, 50)}, (1050, 10, 900, 50)),
        ({"usage": build_cache_usage(0, 500)}, (600, 10, 0, 500)),
        ({"usage": build_usage(100, 900), "model": "Claude-x"}, (1000, 10, 900, None)),
        ({"usage": build_cache_usage(80, 500)}, (None, 10, 80, 500)),
        # Only `prompt_tokens` excludes the writes.
        ({"usage": build_cache_usage(80, 15, total_tokens=125)}, (115, 10, 80, 15)),
        # Gemini reports the same tokens as read and as written.
        ({"usage": build_cache_usage(90, 90)}, (100, 10, 90, 90)),
        (
            {"usage": build_base_usage(total_tokens=650, prompt_tokens_details={"tool_use_tokens": 500})}
            | {"model": "gemini-3-pro"},
            (100, 50, None, None),
        ),
        ({"usage": build_usage(0, 0)}, (None, 10, None, None)),
        ({"usage": build_usage(0, 0, total_tokens=110)}, (100, 10, 0, None)),
        (
            {"usage": build_base_usage(prompt_tokens_details={"created_cache_tokens": 96})},
            (100, 10, None, 96),
        ),
        ({"usage": build_base_usage(tensorzero_provider_cache_write_input_tokens=96)}, (100, 10, None, 96)),
        ({"usage": None, "timings": {"cache_n": 90, "prompt_n": 10, "predicted_n": 3}}, (100, 3, 90, None)),
        ({"usage": build_base_usage(prompt_tokens=-1, completion_tokens=True)}, (None, None, None, None)),
        (
            {"usage": build_base_usage(prompt_tokens=100.0, prompt_tokens_details=[], cost="n/a")},
            (100, 10, None, None),
        ),
    ],
)
def test_token_counts_are_normalized(telemetry, fields, expected):
    send_chat(create_client(build_json_response(build_completion(**fields))))
    assert get_token_counts(telemetry) == expected


@pytest.mark.parametrize(
    ("fields", "headers", "expected_cost"),
    [
        ({"usage": build_usage(cost=0)}, {}, 0),
        ({"usage": build_usage(cost=0.3, cost_details={"upstream_inference_cost": 0.3})}, {}, 0.3),
        (
            {"usage": build_usage(cost=0.01, is_byok=True, cost_details={"upstream_inference_cost": 0.3})},
            {},
            0.31,
        ),
        (
            {"usage": build_usage(cost=0, is_byok=True, cost_details={"upstream_inference_cost": None})},
            {},
            None,
        ),
        ({"usage": build_usage(cost={"total_cost": 0.3})}, {}, 0.3),
        ({"usage": build_usage(cost_in_usd_ticks=3 * 10**9)}, {}, 0.3),
        ({"usage": build_usage(cost_in_usd_ticks=0)}, {}, None),
        ({"usage": build_usage(cost=float("nan"))}, {}, None),
        ({"usage": build_usage(cost=-1)}, {}, None),
        ({"usage": build_usage(tensorzero_cost=0.3)}, {}, 0.3),
        ({"cost": {"usd": 0.3, "diem": 0}}, {}, 0.3),
        ({"cost": {"usd": 0, "diem": 0.2}}, {}, None),
        ({"extra_fields": {"cost": {"total_cost": 0.3}}}, {}, 0.3),
        ({}, {"x-litellm-response-cost": "3e-1"}, 0.3),
        ({}, {"x-litellm-response-cost": "None"}, None),
        ({}, {"x-bifrost-cost": "0.3"}, 0.3),
    ],
)
def test_reported_cost_is_parsed(telemetry, fields, headers, expected_cost):
    send_chat(create_client(build_json_response(build_completion(**fields), headers=headers)))
    assert telemetry.last_attributes.get("gen_ai.usage.cost") == pytest.approx(expected_cost)
    assert telemetry.last_attributes.get("provider_drift.cost.source") == (
        None if expected_cost is None else "reported"
    )


@pytest.mark.parametrize(("write_tokens", "total_tokens"), [(0, 190), (15, 205), (500, 690), (500, 610)])
def test_helicone_cache_reads_are_counted_once(telemetry, write_tokens, total_tokens):
    body = build_completion(usage=build_cache_usage(80, write_tokens, total_tokens=total_tokens))
    send_chat(create_client(build_json_response(body, headers={"helicone-id": "1"})))
    assert get_token_counts(telemetry) == (100 + write_tokens, 10, 80, write_tokens)


def test_later_usage_event_keeps_earlier_cache_counts(telemetry):
    events = [
        build_event({"content": "x"}, usage=build_cache_usage(64, 20)),
        *build_events(usage=build_usage(100)),
    ]
    send_chat(create_client(build_stream_response(encode_events(events))), stream=True)
    assert get_token_counts(telemetry) == (100, 10, 64, 20)


def test_cost_header_of_a_stream_is_ignored(telemetry):
    send_chat(
        create_client(
            build_stream_response(encode_events(build_events()), {"x-litellm-response-cost": "0.0"})
        ),
        stream=True,
    )
    assert "gen_ai.usage.cost" not in telemetry.last_attributes


def test_cumulative_usage_is_neither_summed_nor_reset_by_zeros(telemetry):
    events = [
        build_event({"content": "x"}, usage=build_usage(100, 64, output_tokens))
        for output_tokens in range(1, 301)
    ]
    send_chat(
        create_client(
            build_stream_response(
                encode_events([*events, build_event({}, "stop", usage=build_usage(0, 0, 0))])
            )
        ),
        stream=True,
    )
    assert get_token_counts(telemetry) == (100, 300, 64, None)


def test_missing_cached_tokens_is_a_miss_only_if_the_upstream_reported_them_before(telemetry):
    for provider, cached_tokens in (("A", None), ("A", 64), ("A", None), ("B", None)):
        send_chat(
            create_client(
                build_json_response(
                    build_completion(provider=provider, usage=build_usage(cached_tokens=cached_tokens))
                )
            )
        )
    assert [span.attributes[OUTCOME] for span in telemetry.spans] == [
        "unreported",
        "hit",
        "miss",
        "unreported",
    ]
    assert "gen_ai.usage.cache_read.input_tokens" not in telemetry.spans[2].attributes


@pytest.mark.parametrize(
    ("url", "fields"), [("https://api.mistral.ai/v1", {}), ("http://x.test", {"x_groq": {}})]
)
def test_missing_cached_tokens_is_a_miss_on_servers_that_omit_zeros(telemetry, url, fields):
    send_chat(
        create_client(build_json_response(build_completion(usage=build_base_usage(), **fields)), base_url=url)
    )
    assert telemetry.last_attributes[OUTCOME] == "miss"


def test_ollama_constant_zero_is_unreported(telemetry):
    create_client(
        build_json_response(build_response()), base_url="http://box.test:11434/v1"
    ).responses.create(model="m", input="x")
    assert telemetry.last_attributes[OUTCOME] == "unreported"


def test_queued_response_has_no_outcome(telemetry):
    create_client(build_json_response(build_response(status="queued", usage=None))).responses.create(
        model="m", input="x"
    )
    assert OUTCOME not in telemetry.last_attributes
    assert telemetry.get_points("duration") == []


@pytest.mark.parametrize("trailing_fields", [{}, {"warnings": ["x"]}])
def test_usage_is_read_from_a_large_embeddings_body(telemetry, trailing_fields):
    data = [{"index": index, "embedding": [0.5] * 500} for index in range(50)]
    body = {"data": data, "model": "e", "usage": {"total_tokens": 70}} | trailing_fields
    create_client(build_json_response(body)).embeddings.create(model="e", input="x", encoding_format="float")
    assert get_token_counts(telemetry) == (70, None, None, None)
    assert OUTCOME not in telemetry.last_attributes
