"""A fix names only arguments that the service accepts."""

import itertools
from typing import get_args

import pytest

from provider_drift._analysis.advice import format_fix
from provider_drift._gateways.registry import SERVICES, identify_server
from provider_drift._records import Api, CacheMiss, Cause, MissDetail, RequestInfo, ResponseInfo

CLAUDE = "anthropic/claude-sonnet-5"


def get_fix(cause, host="gateway.test", model="m", api="chat", **fields):
    miss_names = ("detail", "changed_at", "change_kind", "changed_offset")
    miss = CacheMiss(cause=cause, **{name: fields.pop(name, None) for name in miss_names})
    server, model_group = identify_server("https", host, None, "/v1"), fields.pop("model_group", None)
    request = RequestInfo(api=api, operation="chat", server=server, model=model, model_group=model_group)
    return format_fix(miss, request, ResponseInfo(**{"gateway": server.gateway} | fields))


def build_litellm_fields(model, provider):
    return {"gateway": "litellm", "underlying_model": model, "billing_provider": provider}


@pytest.mark.parametrize(
    ("fields", "expected_hint"),
    [
        ({"host": "api.openai.com", "model": "gpt-5.4"}, "prompt_cache_key"),
        ({"host": "api.openai.com", "model": "O4-mini"}, "prompt_cache_key"),
        ({"host": "api.openai.com", "model": "gpt-5.6"}, None),
        ({"host": "a.services.ai.azure.com", "model": "Kimi-K2"}, None),
        ({"host": "api.mistral.ai"}, "prompt_cache_key"),
        ({"host": "api.x.ai"}, "x-grok-conv-id"),
        ({"host": "api.x.ai", "api": "responses"}, "prompt_cache_key"),
        ({"host": "api.fireworks.ai"}, "x-session-affinity"),
        ({"host": "api.groq.com", "model": "openai/gpt-oss-120b"}, None),
        ({"host": "generativelanguage.googleapis.com"}, None),
        ({"host": "api.anthropic.com", "api": "messages"}, None),
        ({"model": "gpt-4o"}, None),
        ({"model": "gpt-4o"} | build_litellm_fields(CLAUDE, "anthropic"), None),
        (build_litellm_fields("openai/gpt-4o", "https://api.openai.com/"), "prompt_cache_key"),
        (build_litellm_fields("openai/gpt-4o", "https://box.test/"), None),
        (build_litellm_fields("xai/grok-4", "xai"), None),
        ({"gateway": "litellm"}, "x-litellm-session-id"),
    ],
)
def test_replica_hint_depends_on_the_host_model_and_api(fields, expected_hint):
    fix = get_fix("unexplained", **fields)
    assert f"'{expected_hint}'" in fix if expected_hint else "extra_" not in fix


@pytest.mark.parametrize(
    ("fields", "expected_texts"),
    [
        ({"gateway": "bifrost"}, ["x-bf-session-id"]),
        ({"gateway": "litellm"}, ["x-litellm-session-id", "session_affinity", "Redis"]),
        ({"gateway": "litellm", "model_group": "m"}, ["metadata={'session_id'", "Router(", "Redis"]),
        ({"gateway": "cloudflare"}, ["cf-aig-session-id", "billed"]),
        ({"host": "openrouter.ai", "api": "messages"}, ["session_id", "allow_fallbacks"]),
        ({"host": "a.openai.azure.com", "model": "gpt-4o"}, ["hash of a session header"]),
    ],
)
def test_routing_fix_names_the_gateway_controls(fields, expected_texts):
    fix = get_fix("upstream_changed", **fields)
    assert [text for text in expected_texts if text not in fix] == []


@pytest.mark.parametrize(
    ("fields", "expected_field"),
    [
        ({"host": "openrouter.ai", "model": CLAUDE}, "cache_control"),
        ({"host": "openrouter.ai", "model": CLAUDE, "api": "responses"}, "prompt_cache_breakpoint"),
        ({"host": "api.openai.com", "model": "gpt-5.6"}, "prompt_cache_breakpoint"),
        ({"gateway": "cloudflare", "model": CLAUDE}, "prompt_cache_breakpoint"),
        ({"gateway": "cloudflare", "model": CLAUDE, "api": "messages"}, "cache_control"),
    ],
)
def test_marker_form_depends_on_the_service(fields, expected_field):
    assert f'marker, "{expected_field}"' in get_fix("marker_missing", **fields)


@pytest.mark.parametrize(
    ("cause", "fields", "expected_text"),
    [
        ("marker_misplaced", {"changed_at": "messages[7]"}, "such as messages[7]"),
        ("marker_misplaced", {"changed_at": "input[3]", "detail": "beyond_lookback"}, "on input[3] too"),
        ("marker_misplaced", {"changed_at": "messages[1]", "detail": "text_appended"}, "new content part"),
        ("marker_missing", {"detail": "markers_dropped"}, "drops markers"),
        ("expired", {"detail": "ttl_dropped", "model": CLAUDE}, "drops ttl"),
        ("expired", {"model": CLAUDE}, '"ttl": "1h"'),
        ("expired", {"model": CLAUDE, "gateway": "cloudflare"}, '"ttl": "12h"'),
        ("expired", {"model": "gpt-4.1", "host": "api.openai.com"}, "prompt_cache_retention"),
        ("expired", {"host": "api.groq.com"}, "closer together."),
        ("settings_changed", {"changed_at": "api_key"}, "one API key"),
        ("settings_changed", {"changed_at": "model"}, "one model"),
        ("prefix_changed", {"changed_at": "system"}, "move what changes behind"),
        ("prefix_changed", {"change_kind": "text_edited", "changed_at": "system"}, "of system was edited. "),
        ("prefix_changed", {"change_kind": "text_edited", "changed_offset": 1536}, "after character 1,536."),
        ("prefix_changed", {"change_kind": "tools_reordered"}, "Sort them"),
        ("prefix_changed", {"change_kind": "tool_added"}, "from the first call"),
        ("prefix_changed", {"change_kind": "tool_removed"}, "Keep it in the list"),
        ("prefix_changed", {"change_kind": "messages_dropped"}, "Drop many at once"),
        ("unattributed", {}, "history_store"),
    ],
)
def test_detail_selects_the_fix(cause, fields, expected_text):
    assert expected_text in get_fix(cause, **fields)


def test_every_cause_with_waste_has_a_fix_on_every_gateway():
    gateways = [None, *(service.name for service in SERVICES if service.is_gateway)]
    causes, apis, details = (get_args(alias.__value__) for alias in (Cause, Api, MissDetail))
    for cause, api, detail, gateway in itertools.product(causes, apis, (None, *details), gateways):
        fix = get_fix(cause, api=api, detail=detail, gateway=gateway)
        if cause in ("cold", "too_short"):
            assert fix is None
        else:
            assert "None" not in fix
            assert "marker" in fix or not cause.startswith("marker")


@pytest.mark.parametrize(
    ("cause", "fields", "expected_autofix"),
    [
        ("upstream_changed", {}, "affinity"),
        ("upstream_changed", {"host": "openrouter.ai"}, "affinity"),
        ("upstream_changed", {"gateway": "litellm"}, "affinity"),
        ("upstream_changed", {"gateway": "litellm", "model_group": "m"}, "affinity"),
        ("upstream_changed", {"gateway": "portkey"}, None),
        ("upstream_changed", {"host": "gateway.ai.cloudflare.com"}, None),
        ("upstream_changed", {"host": "a.openai.azure.com", "model": "gpt-4o"}, None),
        ("unexplained", {"host": "api.x.ai"}, "affinity"),
        ("unexplained", {"host": "api.groq.com"}, None),
        ("unexplained", {"host": "openrouter.ai"}, None),
        ("marker_missing", {"model": CLAUDE}, "markers"),
        ("marker_missing", {"model": CLAUDE, "detail": "markers_dropped"}, None),
        ("marker_misplaced", {"model": CLAUDE, "detail": "beyond_lookback"}, "markers"),
        ("marker_misplaced", {"model": CLAUDE, "detail": "text_appended"}, None),
        ("marker_misplaced", {"model": "gpt-5.6"}, None),
        ("expired", {"model": CLAUDE}, None),
    ],
)
def test_autofix_is_recommended_only_where_it_helps_and_is_off(telemetry, cause, fields, expected_autofix):
    for enabled in ([], ["affinity"], ["markers"]):
        telemetry.instrument(autofix=enabled)
        fix = get_fix(cause, **fields)
        if expected_autofix and expected_autofix not in enabled:
            assert f'autofix=["{expected_autofix}"]' in fix
        else:
            assert "autofix" not in fix
