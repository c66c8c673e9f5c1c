"""A call that is seen as an HTTP request and response, as in `litellm` and `openrouter`."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, override
from urllib.parse import urlsplit

import msgspec

from provider_drift._clients.call import ClientCall
from provider_drift._clients.http_response import observe_response
from provider_drift._clients.request_info import API_BY_PATH, COMPACTION_PATH, get_server, hash_credentials
from provider_drift._invocation import Invocation
from provider_drift._records import Api, ServerInfo


class HttpCall(ClientCall):
    def start_http_request(self, url: str, content: object, credentials: list[str]) -> None:
        """Start the call if `url` is an inference endpoint. `content` is the body, encoded or not."""
        if not (endpoint := _parse_endpoint(url.partition("?")[0])):
            return
        (api, path, server), body = endpoint, _decode_body(content)
        if not isinstance(body, dict) or not (
            body.get("model") or body.get("models") or body.get("messages")
        ):
            return
        if invocation := self.start_request(api, server, body, body.get("stream") is True):
            invocation.has_reusable_prompt = path != COMPACTION_PATH
            self.prepare_request(invocation, body, hash_credentials(credentials))

    @override
    def observe_outcome(self, invocation: Invocation, result: Any, error: Any, is_async: bool) -> None:
        response: Any = result if error is None else getattr(error, "response", None)
        if hasattr(response, "_content" if error else "is_success"):
            invocation.error_status_code = None if response.is_success else response.status_code
            observe_response(invocation, response, is_async)


@lru_cache(maxsize=256)
def _parse_endpoint(url: str) -> tuple[Api, str, ServerInfo] | None:
    """Split `url` into an API's path and the server at the base URL."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    full_path = parts.path.rstrip("/")
    for path, api in API_BY_PATH.items():
        if full_path.endswith(f"/{path}") and parts.hostname:
            return api, path, get_server(parts.scheme, parts.hostname, port, full_path.removesuffix(path))
    return None


def _decode_body(content: object) -> object:
    if not isinstance(content, str | bytes):
        return content
    try:
        return msgspec.json.decode(content)
    except ValueError, RecursionError, msgspec.DecodeError:
        pass
    try:
        return json.loads(content)  # also accepts NaN and lone surrogates
    except ValueError, RecursionError:
        return None


def encode_body(body: Mapping[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()
