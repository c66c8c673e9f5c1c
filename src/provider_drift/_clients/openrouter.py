"""Wraps the two methods through which `openrouter` 0 and 1 send every request."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, cast, override

from provider_drift._clients.call import Arguments
from provider_drift._clients.http_call import HttpCall, encode_body
from provider_drift._clients.patching import has_parameters, patch_method
from provider_drift._clients.request_info import format_token_provider, list_header_credentials
from provider_drift._rewrite.additions import RequestAdditions


def patch_client(module: ModuleType) -> bool:
    """Return False if this version has unsupported signatures."""
    wrappers = {"do_request": _OpenRouterCall.wrap_sync, "do_request_async": _OpenRouterCall.wrap_async}
    if not all(has_parameters(vars(module.BaseSDK)[name], "hook_ctx", "request") for name in wrappers):
        return False
    for name, wrapper in wrappers.items():
        patch_method(module.BaseSDK, name, wrapper)
    return True


class _OpenRouterCall(HttpCall):
    returns_error_responses = True

    def _get_request(self) -> Any:
        return self.args[1] if len(self.args) > 1 else self.kwargs["request"]

    @override
    def start_call(self, client: Any) -> None:
        request = self._get_request()
        if request.method == "POST" and hasattr(request, "_content"):
            if callable(provider := client.sdk_configuration.security):
                credentials = [format_token_provider(provider)]
            else:
                credentials = list_header_credentials(request.headers)
            self.start_http_request(str(request.url), request.content, credentials)

    @override
    def get_headers(self) -> Mapping[str, Any]:
        return cast(Mapping[str, Any], self._get_request().headers)

    @override
    def copy_arguments(self, body: Mapping[str, Any], additions: RequestAdditions) -> Arguments:
        original = self._get_request()
        headers = original.headers.copy()
        headers.update(additions.headers)
        headers.pop("content-length", None)
        content = encode_body({**body, **additions.body}) if additions.body else original.content
        request = type(original)(
            original.method, original.url, headers=headers, content=content, extensions=original.extensions
        )
        if len(self.args) > 1:
            return (self.args[0], request, *self.args[2:]), self.kwargs
        return self.args, self.kwargs | {"request": request}
