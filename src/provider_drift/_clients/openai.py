"""Wraps the two methods of `openai`'s base clients that every call passes through."""

from types import ModuleType
from typing import Any, override

lazy import openai
lazy from openai._base_client import AsyncAPIClient, SyncAPIClient
lazy from openai._models import FinalRequestOptions

from provider_drift._clients import stainless
from provider_drift._clients.call import Args
from provider_drift._clients.overrides import patch_subclass_overrides
from provider_drift._clients.patching import patch_method
from provider_drift._clients.request_info import API_BY_PATH, COMPACTION_PATH
from provider_drift._invocation import current_invocation
lazy from provider_drift._clients import background

_ACCOUNT_FIELDS = ("organization", "_azure_ad_token")


def patch_client(module: ModuleType) -> bool:
    """Return False if this version has unsupported signatures."""
    if not all(
        stainless.has_supported_signatures(base, "request") for base in (SyncAPIClient, AsyncAPIClient)
    ):
        return False
    for base, wrapper in ((SyncAPIClient, _OpenAICall.wrap_sync), (AsyncAPIClient, _OpenAICall.wrap_async)):
        patch_method(base, "request", wrapper)
        response_wrapper = stainless.create_response_wrapper(str.endswith, base is AsyncAPIClient)
        patch_method(base, "_process_response", response_wrapper)
    if _patch_overrides():
        # The other instrumentor may restore the unpatched method at any time, so check before each call.
        patch_method(FinalRequestOptions, "construct", _wrap_construct_options)
    return True


def _patch_overrides() -> bool:
    has_sync_override = patch_subclass_overrides(openai.OpenAI, SyncAPIClient, _OpenAICall.wrap_sync)
    has_async_override = patch_subclass_overrides(openai.AsyncOpenAI, AsyncAPIClient, _OpenAICall.wrap_async)
    return bool(has_sync_override or has_async_override)


def _wrap_construct_options(wrapped: Any, _: Any, args: Args, kwargs: dict[str, Any]) -> Any:
    _patch_overrides()
    return wrapped(*args, **kwargs)


class _OpenAICall(stainless.StainlessCall):
    @override
    def start_call(self, client: Any) -> None:
        options, outer = self.get_options(), current_invocation.get()
        if outer and id(options) in outer.request_ids:
            return  # both a subclass and its base class have the wrapper
        body, is_streamed = self.read_body(options)
        path = options.url.partition("?")[0].strip("/")
        api = API_BY_PATH.get(path)
        if api is None or options.method.lower() != "post":
            self.invocation = invocation = background.start_retrieval(options.method, path, is_streamed)
            if invocation:
                invocation.request_ids, invocation.path = (id(options),), options.url
        elif invocation := self.start_request(api, stainless.get_client_server(client), body, is_streamed):
            invocation.request_ids, invocation.path = (id(options),), options.url
            if api == "responses":
                invocation.has_reusable_prompt = path != COMPACTION_PATH
                if body.get("background") is True:
                    background.track_response(invocation)
            credential_hash = stainless.hash_client_credentials(client, options, _ACCOUNT_FIELDS)
            self.prepare_request(invocation, body, credential_hash)
