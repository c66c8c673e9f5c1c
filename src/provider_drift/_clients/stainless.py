"""What `openai` and `anthropic` have in common: the Stainless generator produces both base clients."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, override

from provider_drift._clients.call import Args, Arguments, ClientCall
from provider_drift._clients.http_response import observe_response
from provider_drift._clients.patching import Wrapper, has_parameters
from provider_drift._clients.request_info import (
    format_token_provider,
    get_server,
    hash_credentials,
    list_header_credentials,
)
from provider_drift._errors import suppress_errors
from provider_drift._invocation import Invocation, current_invocation, start_invocation
from provider_drift._records import ServerInfo
from provider_drift._rewrite.additions import RequestAdditions

_MAX_SERVER_COUNT = 256
# Keyed by identity, since reading a URL is slow. Each entry keeps its URL alive, so no ID is reused.
_servers: dict[int, tuple[Any, ServerInfo]] = {}


def has_supported_signatures(base: Any, request_method_name: str) -> bool:
    response = inspect.signature(base._process_response).parameters["response"]
    is_keyword_only = response.kind is response.KEYWORD_ONLY
    return is_keyword_only and has_parameters(getattr(base, request_method_name), "cast_to", "options")


def create_response_wrapper(is_own_path: Callable[[str, str], object], is_async: bool) -> Wrapper:
    """Return a wrapper of `_process_response`. `is_own_path` takes the response's and the call's path."""

    @suppress_errors
    def observe_own_response(invocation: Invocation, kwargs: dict[str, Any]) -> None:
        response = kwargs["response"]
        # A hook can make another request during this one, and middleware also gets failed attempts.
        if not (is_own_path(kwargs["options"].url, invocation.path) and response.is_success):
            return
        if not invocation.has_response:
            invocation.retry_count += kwargs.get("retries_taken") or 0
            observe_response(invocation, response, is_async)
        elif followup := start_invocation(invocation.request, invocation.start_counter):
            observe_response(followup, response, is_async)  # middleware made a second billed request
            if not followup.is_streaming:
                followup.finish()

    def wrap_process_response(wrapped: Any, _: Any, args: Args, kwargs: dict[str, Any]) -> Any:
        if invocation := current_invocation.get():
            observe_own_response(invocation, kwargs)
        return wrapped(*args, **kwargs)  # the async client's coroutine is returned without being awaited

    return wrap_process_response


class StainlessCall(ClientCall):
    """A call of a method whose parameters start with `cast_to` and `options`."""

    def get_options(self) -> Any:
        return self.args[1] if len(self.args) > 1 else self.kwargs["options"]

    def read_body(self, options: Any) -> tuple[Mapping[str, Any], bool]:
        """Return the JSON body, and whether the response is streamed."""
        body = options.json_data if isinstance(options.json_data, dict) else {}
        is_streamed = self.kwargs.get("stream", False)
        if options.extra_json:
            body = {**body, **options.extra_json}
            is_streamed = is_streamed or body.get("stream") is True
        return body, is_streamed

    @override
    def get_headers(self) -> Mapping[str, Any]:
        client = self.client
        return {**client._client.headers, **client._custom_headers, **(self.get_options().headers or {})}

    @override
    def copy_arguments(self, body: Mapping[str, Any], additions: RequestAdditions) -> Arguments:
        options = copy.copy(self.get_options())
        if additions.headers:
            options.headers = {**(options.headers or {}), **additions.headers}
        if additions.body:
            # Middleware reads and edits `json_data`, which `extra_json` would override.
            options.json_data = {**(options.json_data or {}), **additions.body}
            if extra := options.extra_json:
                options.extra_json = {name: additions.body.get(name, value) for name, value in extra.items()}
        if self.invocation:
            self.invocation.request_ids += (id(options),)
        if len(self.args) > 1:
            return (self.args[0], options, *self.args[2:]), self.kwargs
        return self.args, self.kwargs | {"options": options}

    @override
    def observe_outcome(self, invocation: Invocation, result: Any, error: Any, is_async: bool) -> None:
        """Read the retry count and the error response, which `_process_response` has not observed."""
        request, response = getattr(error, "request", None), getattr(error, "response", None)
        if request and (count := request.headers.get("x-stainless-retry-count", "")).isdecimal():
            invocation.retry_count += int(count)
        if hasattr(response, "_content"):
            observe_response(invocation, response, is_async)


def get_client_server(client: Any) -> ServerInfo:
    url = client.base_url
    if not (entry := _servers.get(id(url))):
        if len(_servers) >= _MAX_SERVER_COUNT:
            _servers.clear()
        entry = _servers[id(url)] = url, get_server(url.scheme, url.host, url.port, url.path)
    return entry[1]


def hash_client_credentials(client: Any, options: Any, account_fields: tuple[str, ...]) -> bytes:
    """Hash the key, the credential headers, and the attributes of `client` named in `account_fields`."""
    fields = vars(client)
    provider = fields.get("_api_key_provider") or fields.get("_azure_ad_token_provider")
    key = format_token_provider(provider) if provider else getattr(client, "api_key", None)
    values = [key, *map(fields.get, account_fields)]
    if client._custom_headers or options.headers:
        values += list_header_credentials({**client._custom_headers, **(options.headers or {})})
    return hash_credentials(values)
