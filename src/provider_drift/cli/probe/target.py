"""Resolves the probe's base URL, credentials, headers and extra body."""

import argparse
import ipaddress
import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from provider_drift.cli.environment import get_environment_variable
from provider_drift.cli.errors import CommandError

_VENDOR_URLS = {"OPENAI": "https://api.openai.com/v1", "ANTHROPIC": "https://api.anthropic.com"}
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ENDPOINT_PATTERN = re.compile(
    r"/(chat/completions|completions|responses|messages|embeddings|models)$", re.IGNORECASE
)
_HEADER_PATTERN = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*([ -~]*)", re.ASCII)
# Any other segment of a base URL's path may be a key.
_PUBLIC_SEGMENT_PATTERN = re.compile(
    r"v\d{1,2}((alpha|beta)\d?)?|api|apis|openai|anthropic|compat|compatible-mode|inference|paas|coding|llm|ai"
    r"|gateway|proxy|litellm|router|engines|deployments|projects|locations|endpoints|openapi|accounts|client"
    r"|chat|completions|responses|messages|",
    re.IGNORECASE,
)
HIDDEN = "[hidden]"
_RESERVED_FIELDS = ("model", "messages", "input", "stream")


@dataclass(frozen=True, kw_only=True, repr=False)
class Target:
    url: str  # without user, password or query; its path may contain a key
    api_key: str | None
    basic_auth: tuple[str, str] | None
    query: dict[str, str]
    headers: dict[str, str]
    extra_body: dict[str, Any]
    is_messages_api: bool
    is_openai_default: bool  # whether the OPENAI_* variables apply to `url`
    unused_key_variables: list[str]  # variables that hold a key for a different URL

    @property
    def display_url(self) -> str:
        return mask_url(self.url)


def list_private_segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if not _PUBLIC_SEGMENT_PATTERN.fullmatch(segment)]


def mask_url(url: str) -> str:
    """Replace each private segment of the path of `url`, which has no user or query, with `HIDDEN`."""
    parts = urlsplit(url)
    private_segments = list_private_segments(parts.path)
    path = "/".join(HIDDEN if segment in private_segments else segment for segment in parts.path.split("/"))
    return parts._replace(path=path).geturl()


def read_target(options: argparse.Namespace) -> Target:
    option_url = _strip_quotes(options.base_url or "")
    vendor = "ANTHROPIC" if options.messages else "OPENAI"
    gateway_url, vendor_url = map(get_environment_variable, ("GW_BASE", f"{vendor}_BASE_URL"))
    if not (raw_url := option_url or gateway_url or vendor_url):
        raise CommandError(f"no gateway to probe: pass --base-url, or set GW_BASE or {vendor}_BASE_URL.")
    if not (parts := parse_url(raw_url)):
        raise CommandError("the base URL is not an http or https URL, such as https://openrouter.ai/api/v1.")
    url = _normalize_url(parts)
    if endpoint := _ENDPOINT_PATTERN.search(url, len(url) - len(parts.path.rstrip("/"))):
        raise CommandError(
            f"the base URL must not end in {endpoint[0]}: use {mask_url(url[: endpoint.start()])}"
        )

    # Without GW_BASE, GW_KEY applies to --base-url. A vendor's key never does.
    key_urls = {"GW_KEY": gateway_url or option_url, f"{vendor}_API_KEY": vendor_url or _VENDOR_URLS[vendor]}
    normalize_url = _normalize_messages_url if options.messages else _normalize_url
    if options.messages:
        key_urls["ANTHROPIC_AUTH_TOKEN"] = key_urls["ANTHROPIC_API_KEY"]
    url = normalize_url(parts)
    parsed_urls = {name: parse_url(key_url) for name, key_url in key_urls.items()}
    matching = [name for name, parsed in parsed_urls.items() if parsed and normalize_url(parsed) == url]
    unused = [name for name in key_urls if get_environment_variable(name) and name not in matching]
    keys = [options.api_key or "", *map(get_environment_variable, matching)]
    return Target(
        url=url,
        api_key=next(filter(None, map(_parse_api_key, keys)), None),
        basic_auth=(unquote(parts.username), unquote(parts.password or "")) if parts.username else None,
        query=dict(parse_qsl(parts.query)),
        headers=dict(map(_parse_header, options.header)),
        extra_body=_parse_extra_body(options.extra_body, is_messages_api=options.messages),
        is_messages_api=options.messages,
        is_openai_default="OPENAI_API_KEY" in matching,
        unused_key_variables=unused,
    )


def read_models(options: argparse.Namespace) -> list[str]:
    models = list(dict.fromkeys(map(_strip_quotes, options.model or [get_environment_variable("GW_MODEL")])))
    if not all(models):
        raise CommandError("no model to probe: pass --model, or set GW_MODEL.")
    return models


def _strip_quotes(text: str) -> str:
    """Remove the quotes that cmd.exe and `docker --env-file` leave around a value."""
    return text.strip().strip("\"'").strip()


def parse_url(url: str) -> SplitResult | None:
    """Parse an HTTP or HTTPS URL whose scheme is optional. Return None if `url` is invalid."""
    url = _strip_quotes(url)
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        if not parts.hostname or parts.port == 0 or " " in url or not url.isprintable():
            return None
    except ValueError:
        return None
    scheme = parts.scheme or ("http" if _is_loopback(parts.hostname) else "https")
    return parts._replace(scheme=scheme) if scheme in _DEFAULT_PORTS else None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _normalize_url(parts: SplitResult) -> str:
    address = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{_DEFAULT_PORTS[parts.scheme]}")
    return f"{parts.scheme}://{address}{parts.path.rstrip('/')}"


def _normalize_messages_url(parts: SplitResult) -> str:
    """Return the URL with one `/v1` suffix: `anthropic` users omit it, and `openai` users include it."""
    path = re.sub(r"(?i)/v1$", "", parts.path.rstrip("/"))
    return _normalize_url(parts._replace(path=f"{path}/v1"))


def _parse_api_key(text: str) -> str:
    api_key = re.sub(r"(?i)^bearer\s+", "", _strip_quotes(text))
    if not (api_key.isascii() and api_key.isprintable()):
        raise CommandError("the key has a line break or a character that is not ASCII; copy it again.")
    return api_key


def _parse_header(text: str) -> tuple[str, str]:
    if not (header := _HEADER_PATTERN.fullmatch(text.strip())):
        raise CommandError("--header must be 'Name: value', on one line and in ASCII.")
    return header[1].title(), header[2]  # title case overrides the client's default header of that name


def _parse_extra_body(text: str | None, *, is_messages_api: bool) -> dict[str, Any]:
    try:
        body = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise CommandError(f"--extra-body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise CommandError('--extra-body must be a JSON object, such as {"temperature": 0}.')
    reserved_fields = (*_RESERVED_FIELDS, "system") if is_messages_api else _RESERVED_FIELDS
    if reserved := [name for name in reserved_fields if name in body]:
        raise CommandError(f"--extra-body must not set {reserved[0]}, which the probe sets itself.")
    return body
