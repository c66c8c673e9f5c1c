"""One row for each gateway and provider: its host name, response headers and request hints."""

import re

from provider_drift._gateways.hints import (
    CACHE_CONTROL_MARKER,
    STANDARD_SESSION_HINT,
    AutomaticMarkerHint,
    Hint,
    MarkerHint,
    SessionHint,
    TtlHint,
)
from provider_drift._gateways.hints import Arguments as Arguments
from provider_drift._gateways.service import Service
from provider_drift._records import Api, ServerInfo

LITELLM_ROUTER = "litellm-router"
"""The name of the row for litellm's in-process `Router`."""

_OPENAI_APIS: tuple[Api, ...] = ("chat", "responses")
_BREAKPOINT_MODELS = r"gpt-(5\.[6-9]|[6-9])"
_BREAKPOINT_VALUE = {"mode": "explicit"}
_LITELLM_PIN = "call a model group that holds one deployment"
_OPENAI_HINTS = (
    # From GPT-5.6, the key partitions the cache. Other vendors' models on Azure reject it.
    SessionHint(
        body_path=("prompt_cache_key",),
        apis=_OPENAI_APIS,
        model_pattern=r"gpt-(4|5(?!\.[6-9]))|(^|[/ ])o[134]\b",
        splits_shared_prefix=True,
    ),
    TtlHint(
        instruction='pass prompt_cache_retention="24h", unless that is your account\'s default',
        apis=_OPENAI_APIS,
        model_pattern=r"gpt-(4\.1|5(?!\.[5-9]))",
    ),
)

SERVICES = (
    Service(
        name="litellm",
        is_gateway=True,
        marker_headers=("x-litellm-call-id", "x-litellm-version"),
        upstream_headers=("x-litellm-model-name",),
        target_header="x-litellm-model-id",
        model_header="x-litellm-model-name",
        api_base_header="x-litellm-model-api-base",
        replay_header="x-litellm-cache-key",
        cost_header="x-litellm-response-cost",
        hints=(
            SessionHint(
                header="x-litellm-session-id",
                requirement="session_affinity in router_settings.optional_pre_call_checks, "
                "and Redis if the proxy has several replicas or workers",
            ),
        ),
        reads_standard_session_header=True,
        forwards_body_hints=True,
        routing_instruction=_LITELLM_PIN,
    ),
    Service(
        name=LITELLM_ROUTER,
        is_gateway=True,
        hints=(
            SessionHint(
                argument="metadata",
                body_path=("session_id",),
                requirement='Router(optional_pre_call_checks=["session_affinity"]), its async methods, '
                "and Redis if the app has several processes",
            ),
        ),
        forwards_body_hints=True,
        routing_instruction=_LITELLM_PIN,
    ),
    Service(
        name="portkey",
        is_gateway=True,
        host_pattern=r"api\.portkey\.ai",
        marker_headers=("x-portkey-trace-id",),
        upstream_headers=("x-portkey-provider",),
        target_header="x-portkey-last-used-option-index",
        replay_header="x-portkey-cache-status",
        hints=(
            SessionHint(
                header="x-portkey-metadata",
                value_format='{"session_id": "%s"}',
                requirement='"sticky": {"enabled": true, "hash_fields": ["metadata.session_id"]} '
                "in the strategy, which the open-source gateway lacks",
            ),
        ),
        routing_instruction="use a config with one target",
    ),
    Service(
        name="bifrost",
        is_gateway=True,
        marker_headers=("x-bifrost-request-id",),
        upstream_headers=("x-bifrost-routing-info-provider", "x-bifrost-provider"),
        target_header="x-bifrost-routing-info-key",
        replay_header="x-bifrost-cache-hit",
        cost_header="x-bifrost-cost",
        hints=(SessionHint(header="x-bf-session-id"),),
        reads_standard_session_header=True,
    ),
    Service(
        name="kong",
        is_gateway=True,
        upstream_headers=("x-kong-llm-model",),
        routing_instruction="use consistent hashing, and send a session id in the hash_on_header header",
    ),
    Service(
        name="helicone",
        is_gateway=True,
        host_pattern=r"helicone\.ai",
        marker_headers=("helicone-id",),
        upstream_headers=("helicone-provider",),
        replay_header="helicone-cache",
        build_pin_arguments=lambda model, upstream: {
            "model": f"{model.split(',')[0].split('/')[0]}/{upstream}"
        },
    ),
    Service(
        name="cloudflare",
        is_gateway=True,
        host_pattern=r"gateway\.ai\.cloudflare\.com",
        marker_headers=("cf-aig-log-id",),
        upstream_headers=("cf-aig-provider",),
        replay_header="cf-aig-cache-status",
        hints=(
            SessionHint(header="x-session-affinity", model_pattern="@cf/"),  # Workers AI
            SessionHint(
                header="cf-aig-session-id",
                requirement="the Auto Router, and lasts one turn",
                warning="it also enables billed cache writes on Claude",
            ),
            MarkerHint(
                field="prompt_cache_breakpoint",
                value=_BREAKPOINT_VALUE,
                apis=_OPENAI_APIS,
                model_pattern="claude",
            ),
            AutomaticMarkerHint(
                body={"prompt_cache_options": {"mode": "implicit"}}, apis=_OPENAI_APIS, model_pattern="claude"
            ),
            TtlHint(
                instruction='pass prompt_cache_options={"ttl": "12h"}, which is one hour on Claude',
                apis=_OPENAI_APIS,
                model_pattern="claude",
            ),
        ),
        routing_instruction="call one model, not dynamic/<route> or cloudflare/auto",
    ),
    Service(
        name="requesty",
        is_gateway=True,
        host_pattern=r"requesty\.ai",
        marker_headers=("x-requesty-request-id",),
        upstream_headers=("x-requesty-provider",),
        replay_header="x-requesty-cache",
        hints=(
            SessionHint(body_path=("requesty", "trace_id"), requirement="a load-balancing policy"),
            AutomaticMarkerHint(body={"requesty": {"auto_cache": True}}),
        ),
        routing_instruction="call a concrete model id, not policy/<name>",
    ),
    Service(
        name="huggingface",
        is_gateway=True,
        host_pattern=r"router\.huggingface\.co",
        upstream_headers=("x-inference-provider",),
        build_pin_arguments=lambda model, upstream: {"model": f"{model.partition(':')[0]}:{upstream}"},
    ),
    Service(
        name="openrouter",
        is_gateway=True,
        host_pattern=r"openrouter\.ai",
        always_sends_usage=True,
        marker_headers=("x-generation-id",),
        replay_header="x-openrouter-cache-status",
        hints=(
            SessionHint(body_path=("session_id",)),
            MarkerHint(field="prompt_cache_breakpoint", value=_BREAKPOINT_VALUE, apis=("responses",)),
            AutomaticMarkerHint(body={"cache_control": {"type": "ephemeral"}}, model_pattern="claude"),
            # A breakpoint loses its TTL when it is converted to `cache_control`.
            TtlHint(
                instruction='pass extra_body={"cache_control": {"type": "ephemeral", "ttl": "1h"}}',
                apis=("responses",),
                model_pattern="claude",
            ),
        ),
        reads_standard_session_header=True,
        # Responses contain display names, which `order` is documented to accept and `only` is not.
        build_pin_arguments=lambda _, upstream: {
            "extra_body": {"provider": {"order": [upstream], "allow_fallbacks": False}}
        },
    ),
    Service(
        name="vercel",
        is_gateway=True,
        host_pattern=r"ai-gateway\.vercel\.sh",
        hints=(
            STANDARD_SESSION_HINT,
            AutomaticMarkerHint(body={"providerOptions": {"gateway": {"caching": "auto"}}}),
        ),
        build_pin_arguments=lambda _, upstream: {
            "extra_body": {"providerOptions": {"gateway": {"only": [upstream]}}}
        },
    ),
    Service(
        name="truefoundry",
        is_gateway=True,
        upstream_headers=("x-tfy-resolved-model",),
        model_header="x-tfy-resolved-model",
    ),
    Service(name="semantic-router", is_gateway=True, replay_header="x-vsr-cache-hit"),
    Service(name="openai", host_pattern=r"api\.openai\.com", hints=_OPENAI_HINTS),
    Service(
        name="azure",
        host_pattern=r"(openai|cognitiveservices|services\.ai)\.azure\.com",
        provider="azure.ai.openai",
        hints=_OPENAI_HINTS,
    ),
    Service(name="anthropic", host_pattern=r"api\.anthropic\.com", provider="anthropic"),
    Service(
        name="bedrock",
        host_pattern=r"bedrock-(runtime|mantle)(-fips)?\.[\w-]+\.((vpce\.)?amazonaws\.com|api\.aws)",
        provider="aws.bedrock",
    ),
    Service(
        name="vertex_ai",
        host_pattern=r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
        provider="gcp.vertex_ai",
    ),
    Service(name="gemini", host_pattern=r"generativelanguage\.googleapis\.com", provider="gcp.gemini"),
    Service(
        name="xai",
        host_pattern=r"api\.x\.ai",
        provider="x_ai",
        hints=(
            SessionHint(body_path=("prompt_cache_key",), apis=("responses",)),
            SessionHint(header="x-grok-conv-id", apis=("chat",)),
        ),
    ),
    Service(
        name="deepseek", host_pattern=r"api\.deepseek\.com", provider="deepseek", always_sends_usage=True
    ),
    Service(
        name="groq",
        host_pattern=r"api\.groq\.com",
        provider="groq",
        always_sends_usage=True,
        omits_zero_counts=True,
    ),
    Service(
        name="mistral",
        host_pattern=r"api\.mistral\.ai",
        provider="mistral_ai",
        always_sends_usage=True,
        omits_zero_counts=True,
        hints=(SessionHint(body_path=("prompt_cache_key",), apis=("chat",)),),
    ),
    Service(
        name="perplexity", host_pattern=r"api\.perplexity\.ai", provider="perplexity", always_sends_usage=True
    ),
    Service(name="together", host_pattern=r"api\.together\.xyz", always_sends_usage=True),
    Service(name="cerebras", host_pattern=r"api\.cerebras\.ai", always_sends_usage=True),
    Service(
        name="fireworks",
        host_pattern=r"api\.fireworks\.ai",
        hints=(SessionHint(header="x-session-affinity"),),
    ),
    Service(
        name="workers-ai",
        host_pattern=r"api\.cloudflare\.com",
        hints=(SessionHint(header="x-session-affinity", model_pattern="@cf/"),),
    ),
    # Applies to every service, after its own row.
    Service(
        name="",
        hints=(
            MarkerHint(
                field="prompt_cache_breakpoint",
                value=_BREAKPOINT_VALUE,
                apis=_OPENAI_APIS,
                model_pattern=_BREAKPOINT_MODELS,
            ),
            CACHE_CONTROL_MARKER,
            TtlHint(instruction='add "ttl": "1h" to each cache_control marker', model_pattern="claude"),
            TtlHint(
                instruction='pass prompt_cache_options={"ttl": "12h"}',
                apis=("responses",),
                model_pattern=_BREAKPOINT_MODELS,
            ),
        ),
    ),
)
_SERVICES_BY_NAME = {service.name: service for service in SERVICES}
_DEFAULT_SERVICE = _SERVICES_BY_NAME[""]


def get_service(name: str | None) -> Service:
    """Return the row for `name`, or the default row if there is none."""
    return _SERVICES_BY_NAME.get(name or "", _DEFAULT_SERVICE)


def find_service(host: str) -> Service:
    """Return the row whose `host_pattern` matches `host`, or the default row."""
    for service in SERVICES:
        if service.host_pattern and re.search(rf"(?:^|\.)(?:{service.host_pattern})\.?$", host.lower()):
            return service
    return _DEFAULT_SERVICE


def find_hint[T: Hint](
    hint_type: type[T], *, host: str, gateway: str | None, model: str | None, api: Api
) -> T | None:
    """Return the hint that `gateway`, or else the service at `host`, accepts. None if it has no such hint."""
    service = get_service(gateway) if gateway else find_service(host)
    for hint in (*service.hints, *_DEFAULT_SERVICE.hints):
        if isinstance(hint, hint_type) and hint.applies_to(model, api):
            return hint
    return None


def find_automatic_session_hint(
    host: str, gateway: str | None, model: str | None, api: Api
) -> SessionHint | None:
    """Return the hint that autofix sends to `host`, or None. `gateway` excludes one that would ignore it."""
    service = find_service(host)
    if service is _DEFAULT_SERVICE:
        service = get_service(gateway)
        is_read = service is _DEFAULT_SERVICE or service.reads_standard_session_header
        return STANDARD_SESSION_HINT if is_read else None
    if service.reads_standard_session_header:
        return STANDARD_SESSION_HINT
    hint = find_hint(SessionHint, host=host, gateway=None, model=model, api=api)
    return hint if hint and not hint.warning else None


def build_pin_arguments(gateway: str | None, model: str, upstream: str) -> Arguments | None:
    """Return the arguments that allow only `upstream`, or None if `gateway` has none."""
    build = get_service(gateway).build_pin_arguments
    return build(model, upstream) if build else None


def identify_server(scheme: str, host: str, port: int | None, path: str) -> ServerInfo:
    service = find_service(host)
    return ServerInfo(
        url=f"{scheme}://{host}{f':{port}' if port else ''}{path}",
        host=host,
        port=port or (443 if scheme == "https" else 80),
        provider=service.provider,
        gateway=service.name if service.is_gateway else None,
        is_known=service is not _DEFAULT_SERVICE,
        always_sends_usage=service.always_sends_usage,
        omits_zero_counts=service.omits_zero_counts,
    )
