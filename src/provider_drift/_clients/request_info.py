"""Describes a request in the same terms for every client."""

from collections.abc import Mapping
from contextvars import ContextVar
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from provider_drift._gateways.registry import identify_server
from provider_drift._records import Api, RequestInfo, ServerInfo, Workload
lazy from provider_drift._rewrite.conversation import Conversation

API_BY_PATH: dict[str, Api] = {
    "chat/completions": "chat",
    "responses": "responses",
    "responses/compact": "responses",
    "completions": "completions",
    "embeddings": "embeddings",
    "v1/messages": "messages",
}
"""Paths are relative to a client's base URL. A path precedes any that is a suffix of it."""
COMPACTION_PATH = "responses/compact"
_OPERATIONS = {"completions": "text_completion", "embeddings": "embeddings"}
_CREDENTIAL_HEADER_SUFFIXES = (
    "authorization",
    "api-key",
    "virtual-key",
    "-auth",
    "-organization",
    "isolation-key",
)


class Deployment(Struct, frozen=True, kw_only=True):
    """The deployment that a LiteLLM `Router` in this process selected for a call."""

    model_group: str
    model: str
    id: str

    def build_headers(self, server: ServerInfo) -> tuple[tuple[bytes, bytes], ...]:
        """Return the response headers with which LiteLLM's proxy would name this deployment."""
        return (
            (b"x-litellm-model-name", self.model.encode(errors="replace")),
            (b"x-litellm-model-id", self.id.encode(errors="replace")),
            (b"x-litellm-model-api-base", server.url.encode(errors="replace")),
        )


current_deployment: ContextVar[Deployment | None] = ContextVar("provider_drift.deployment", default=None)
current_routed_conversation: ContextVar[Conversation | None] = ContextVar(
    "provider_drift.conversation", default=None
)
"""Set while a `Router` handles a call for which autofix controls its session affinity."""


@lru_cache(maxsize=512)
def build_request_info(
    api: Api,
    server: ServerInfo,
    model: str | None,
    is_streamed: bool,
    service_tier: str | None,
    speed: str | None,
    workload: Workload,
    metric_label_keys: frozenset[str],
    model_group: str | None,
) -> RequestInfo:
    if api == "messages" and server.provider == "openai":  # the default, which names the API's format
        server = replace(server, provider="anthropic")
    return RequestInfo(
        api=api,
        operation=_OPERATIONS.get(api, "chat"),
        server=server,
        model=model,
        is_streamed=is_streamed,
        service_tier=service_tier,
        speed=speed,
        workload=workload.name,
        labels=workload.labels,
        metric_labels=tuple(pair for pair in workload.labels if pair[0] in metric_label_keys),
        model_group=model_group,
    )


@lru_cache(maxsize=256)
def get_server(scheme: str, host: str, port: int | None, path: str) -> ServerInfo:
    """Return one object for each base URL, since a `ServerInfo` is hashed by identity."""
    return identify_server(scheme, host, port, path)


def list_header_credentials(headers: Mapping[str, Any]) -> list[str]:
    return [
        value.removeprefix("Bearer ")
        for name, value in headers.items()
        if isinstance(value, str) and name.lower().endswith(_CREDENTIAL_HEADER_SUFFIXES)
    ]


def format_token_provider(provider: object) -> str:
    """Name a source of changing tokens, equally in every process."""
    named: Any = provider if hasattr(provider, "__qualname__") else type(provider)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def hash_credentials(values: list[Any]) -> bytes:
    """Identify the account, since caches are private to it. Values that are not strings are ignored."""
    text = "\0".join([value for value in values if value and isinstance(value, str)])
    return blake2b(text.encode(errors="replace"), digest_size=16).digest()
