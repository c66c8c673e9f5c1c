"""Wraps the base clients of `anthropic`, which also serve Bedrock, Vertex and Foundry."""

import re
from types import ModuleType
from typing import Any, override

lazy from anthropic._base_client import AsyncAPIClient, SyncAPIClient

from provider_drift._clients import stainless
from provider_drift._clients.patching import patch_method

_ACCOUNT_FIELDS = ("auth_token", "aws_profile", "project_id", "workspace_id")
# The Bedrock and Vertex clients rewrite the path before they send a request.
_SENT_PATH_PATTERN = re.compile(
    r"(/messages|/invoke|/invoke-with-response-stream|(?<!count-tokens):(raw|streamRaw)Predict)(\?|$)"
)


def patch_client(module: ModuleType) -> bool:
    """Return False if this version has unsupported signatures."""
    # `_request` runs inside the client's own span. Versions without it have no such span.
    name = "_request" if hasattr(SyncAPIClient, "_request") else "request"
    wrappers = {SyncAPIClient: _AnthropicCall.wrap_sync, AsyncAPIClient: _AnthropicCall.wrap_async}
    if not all(stainless.has_supported_signatures(base, name) for base in wrappers):
        return False
    for base, wrapper in wrappers.items():
        patch_method(base, name, wrapper)
        response_wrapper = stainless.create_response_wrapper(_is_messages_path, base is AsyncAPIClient)
        patch_method(base, "_process_response", response_wrapper)
    return True


def _is_messages_path(sent_path: str, call_path: str) -> bool:
    return call_path.startswith("/v1/messages") and bool(_SENT_PATH_PATTERN.search(sent_path))


class _AnthropicCall(stainless.StainlessCall):
    @override
    def start_call(self, client: Any) -> None:
        options = self.get_options()
        if options.url.partition("?")[0] != "/v1/messages" or options.method.lower() != "post":
            return
        body, is_streamed = self.read_body(options)
        if invocation := self.start_request(
            "messages", stainless.get_client_server(client), body, is_streamed
        ):
            invocation.path = options.url
            if traced_call := self.kwargs.get("call"):
                traced_call.span = invocation.span.share_span(traced_call.span)
            credential_hash = stainless.hash_client_credentials(client, options, _ACCOUNT_FIELDS)
            self.prepare_request(invocation, body, credential_hash)
