"""Parses the response headers that gateways and providers send."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec import Struct

from provider_drift._gateways.registry import SERVICES
from provider_drift._gateways.service import Service
from provider_drift._sanitize import sanitize_label

_AZURE_SPILLOVER, _AZURE_DEPLOYMENT = "x-ms-is-spilled-over", "x-ms-deployment-name"
_AZURE_MODEL, _FIREWORKS_CACHED_TOKENS = "x-ms-served-model", "fireworks-cached-prompt-tokens"
_HEADER_NAMES = {_AZURE_SPILLOVER, _AZURE_DEPLOYMENT, _AZURE_MODEL, _FIREWORKS_CACHED_TOKENS}.union(
    *map(Service.get_header_names, SERVICES)
)
_GENERATED_ID_PATTERN = re.compile(r"[0-9a-f]{32,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORT_ID_CHARACTERS = 8


class GatewayHeaders(Struct, kw_only=True, gc=False):
    gateway: str | None = None
    upstream: str | None = None
    is_custom_upstream: bool = False
    """`upstream` comes from the user's `upstream_header`."""
    billing_provider: str | None = None
    is_replayed: bool = False
    cost_usd: float | None = None
    model: str | None = None
    underlying_model: str | None = None
    cache_read_tokens: int | None = None


class GatewayHeaderParser:
    def __init__(self, upstream_header: str | None) -> None:
        self._upstream_header = upstream_header
        self._header_names = {name.encode(): name for name in (*_HEADER_NAMES, upstream_header) if name}

    def parse_headers(self, raw_headers: Iterable[tuple[bytes, bytes]]) -> GatewayHeaders:
        headers, result = {}, GatewayHeaders()
        for raw_name, value in raw_headers:
            if name := self._header_names.get(raw_name.lower()):
                headers[name] = value.decode(errors="replace").strip()
        if not headers:
            return result
        for gateway in _find_gateways(*headers):
            _apply_gateway(gateway, headers, result)
        result.model = sanitize_label(headers.get(_AZURE_MODEL))
        if not result.upstream and headers.get(_AZURE_SPILLOVER, "").lower() == "true":
            result.upstream = sanitize_label(headers.get(_AZURE_DEPLOYMENT))
        if (count := headers.get(_FIREWORKS_CACHED_TOKENS, "")).isdecimal() and len(count) < 12:
            result.cache_read_tokens = int(count)
        # nginx lists every server that it tried; the last one responded.
        if upstream := sanitize_label(headers.get(self._upstream_header or "", "").rpartition(", ")[2]):
            result.upstream, result.billing_provider, result.is_custom_upstream = upstream, upstream, True
        return result


@lru_cache(maxsize=64)
def _find_gateways(*header_names: str) -> list[Service]:
    return [gateway for gateway in SERVICES if not gateway.get_header_names().isdisjoint(header_names)]


def _apply_gateway(gateway: Service, headers: dict[str, str], result: GatewayHeaders) -> None:
    """Set the fields of `result` that are still unset, since gateways can be chained."""
    result.gateway = result.gateway or gateway.name
    if flag := headers.get(gateway.replay_header):
        result.is_replayed |= gateway.name == "litellm" or flag.lower() in ("hit", "semantic hit", "true")
    if result.cost_usd is None and gateway.cost_header in headers:
        result.cost_usd = _parse_usd(headers[gateway.cost_header])
    if not result.upstream and gateway.upstream_headers:
        name = next(filter(None, map(headers.get, gateway.upstream_headers)), "")
        api_base, target = headers.get(gateway.api_base_header), headers.get(gateway.target_header)
        result.upstream, result.billing_provider = _build_upstream_name(name, api_base, target)
        result.underlying_model = sanitize_label(headers.get(gateway.model_header))


@lru_cache(maxsize=128)
def _build_upstream_name(
    name: str, api_base: str | None, target: str | None
) -> tuple[str | None, str | None]:
    """Return the upstream and its billing provider."""
    host = _parse_host(api_base) if api_base else None
    if target == "config":  # Portkey's value for a config with one target
        target = None
    elif target and (name or host) and _GENERATED_ID_PATTERN.fullmatch(target):
        # The short ID distinguishes deployments that differ only in their API key.
        target = "~".join(filter(None, (name and host, target[:_SHORT_ID_CHARACTERS])))
    upstream = sanitize_label("#".join(filter(None, (name or host, target or (name and host)))))
    return upstream, f"https://{host}/" if host else sanitize_label(name.partition("/")[0])


def _parse_usd(text: str) -> float | None:
    try:
        amount = float(text)
    except ValueError:
        return None
    return amount if 0 <= amount < 1e9 else None


def _parse_host(url: str) -> str | None:
    try:
        return urlsplit(url).netloc.rpartition("@")[2] or None
    except ValueError:
        return None
