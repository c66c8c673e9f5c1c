"""Wraps the HTTP handlers of `litellm`, and reads the deployment that its `Router` selects.

Routes that call `openai` bypass the handlers and are measured there, so a call has one record.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, override

lazy from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler

from provider_drift._clients.call import Args, Arguments
from provider_drift._clients.http_call import HttpCall, encode_body
from provider_drift._clients.patching import has_parameters, patch_method
from provider_drift._clients.request_info import Deployment, current_deployment, list_header_credentials
from provider_drift._errors import suppress_errors
from provider_drift._formats.decoding import get_nested
from provider_drift._rewrite.additions import RequestAdditions
from provider_drift._sanitize import sanitize_label

_POST_PARAMETERS = ("url", "data", "json", "params", "headers")
_BODY_PARAMETERS = ("content", "data", "json")
_ROUTED_FUNCTIONS = ("completion", "text_completion", "embedding", "responses")
"""A `Router` calls these, or the async function whose name has the prefix "a"."""
_AWS_SIGNATURE_PREFIX = "AWS4-"


def patch_client(module: ModuleType) -> bool:
    """Return False if this version has unsupported signatures."""
    if not all(has_parameters(base.post, *_POST_PARAMETERS) for base in (HTTPHandler, AsyncHTTPHandler)):
        return False
    patch_method(HTTPHandler, "post", _LiteLLMCall.wrap_sync)
    patch_method(AsyncHTTPHandler, "post", _LiteLLMCall.wrap_async)
    for name in _ROUTED_FUNCTIONS:
        for function_name, wrapper in ((name, _wrap_routed), (f"a{name}", _wrap_routed_async)):
            if callable(vars(module).get(function_name)):
                patch_method(module, function_name, wrapper)
    return True


@suppress_errors
def _read_deployment(kwargs: dict[str, Any]) -> Deployment | None:
    for metadata in (kwargs.get("litellm_metadata"), kwargs.get("metadata")):
        model_group = sanitize_label(get_nested(metadata, "model_group"))
        model, deployment_id = get_nested(metadata, "deployment"), get_nested(metadata, "model_info", "id")
        if model_group and isinstance(model, str) and deployment_id is not None:
            return Deployment(model_group=model_group, model=model, id=str(deployment_id))
    return None


def _wrap_routed(wrapped: Any, _: Any, args: Args, kwargs: dict[str, Any]) -> Any:
    token = current_deployment.set(_read_deployment(kwargs))
    try:
        return wrapped(*args, **kwargs)
    finally:
        current_deployment.reset(token)


async def _wrap_routed_async(wrapped: Any, _: Any, args: Args, kwargs: dict[str, Any]) -> Any:
    outer = current_deployment.get()
    current_deployment.set(_read_deployment(kwargs))
    try:
        return await wrapped(*args, **kwargs)
    finally:
        current_deployment.set(outer)  # reset() would raise if another context finalizes the coroutine


class _LiteLLMCall(HttpCall):
    def _get_argument(self, name: str) -> Any:
        return self.kwargs.get(name, dict(zip(_POST_PARAMETERS, self.args, strict=False)).get(name))

    def _list_credentials(self) -> list[str]:
        return list_header_credentials(self.get_headers())

    @override
    def start_call(self, client: Any) -> None:
        content = next(filter(None, map(self._get_argument, _BODY_PARAMETERS)), None)
        # A signature differs in each request.
        credentials = [
            each for each in self._list_credentials() if not each.startswith(_AWS_SIGNATURE_PREFIX)
        ]
        self.start_http_request(str(self._get_argument("url")), content, credentials)

    @override
    def get_headers(self) -> Mapping[str, Any]:
        return self._get_argument("headers") or {}

    @override
    def copy_arguments(self, body: Mapping[str, Any], additions: RequestAdditions) -> Arguments | None:
        is_signed = any(each.startswith(_AWS_SIGNATURE_PREFIX) for each in self._list_credentials())
        if is_signed or len(self.args) > len(_POST_PARAMETERS):
            return None
        kwargs = dict(zip(_POST_PARAMETERS, self.args, strict=False)) | self.kwargs
        kwargs["headers"] = {**self.get_headers(), **additions.headers}
        if additions.body:
            name, new_body = next(filter(kwargs.get, _BODY_PARAMETERS)), {**body, **additions.body}
            kwargs[name] = new_body if isinstance(kwargs[name], dict) else encode_body(new_body)
        return (), kwargs
