"""Patches the clients for one run, so that they need no key, send nothing and leave no telemetry."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import wrapt
from opentelemetry import context, trace

from provider_drift._clients.call import ClientCall
from provider_drift.testing._run import ScenarioRun

_CLIENT_PACKAGES = frozenset(("openai", "anthropic", "litellm", "openrouter"))
_HTTP_PACKAGES = ("httpx", "httpx2")
_PLACEHOLDER_KEY = "provider-drift-placeholder"
_DEFAULT_VARIABLES = {
    **dict.fromkeys(
        ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY"),
        _PLACEHOLDER_KEY,
    ),
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # otherwise an import in the scenario downloads prices
}
_LITELLM_ROUTE_MODULE = "litellm.rust_bridge.catalog"
_CLOUD_CLIENT_NAMES = ("AnthropicBedrock", "AnthropicVertex", "AnthropicFoundry")
_CLOUD_METHOD_NAMES = ("_prepare_options", "_prepare_request", "_make_sse_decoder")
"""These look up cloud credentials, and change the path and the stream's framing."""


@contextmanager
def isolate_clients(run: ScenarioRun) -> Iterator[None]:
    """Send the requests of all supported clients, on any thread, to `run`."""
    with ExitStack() as stack:
        # Without a `RequestInfo`, the wrappers of `instrument()` pass each call through.
        stack.enter_context(patch.object(ClientCall, "start_request", lambda *_: None))
        _suppress_other_spans(stack)
        for module in _import_installed(*_HTTP_PACKAGES):
            for client_class in (module.Client, module.AsyncClient):
                _patch_transport(stack, module, client_class, run)
        _patch_when_imported(stack, "openai", _patch_openai)
        _patch_when_imported(stack, "anthropic", _patch_anthropic)
        _patch_litellm(stack)
        for name, value in _DEFAULT_VARIABLES.items():
            if not os.environ.get(name):
                stack.callback(_restore_variable, name, os.environ.get(name))
                os.environ[name] = value
        yield


def _import_installed(*names: str) -> list[ModuleType]:
    return [import_module(name) for name in names if find_spec(name)]


def _patch_when_imported(stack: ExitStack, name: str, patch_client: Callable[[ExitStack, Any], None]) -> None:
    """Patch the module `name` now, or when the scenario imports it: each import takes about a second."""
    open_stacks = [stack]
    stack.callback(open_stacks.clear)  # disables the hook, which wrapt cannot remove

    def patch_module(module: ModuleType) -> None:
        if open_stacks:
            patch_client(open_stacks[0], module)

    wrapt.register_post_import_hook(patch_module, name)


def _restore_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _suppress_other_spans(stack: ExitStack) -> None:
    """Suppress other instrumentors. A client's own span is dropped as the child of an unsampled one."""
    parent = trace.NonRecordingSpan(trace.SpanContext(trace_id=1, span_id=1, is_remote=False))
    suppressed = context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True)
    stack.callback(context.detach, context.attach(trace.set_span_in_context(parent, suppressed)))


def _patch_transport(stack: ExitStack, httpx: ModuleType, client_class: Any, run: ScenarioRun) -> None:
    """Patch the lookup of the transport, which also covers existing clients and custom transports."""
    get_transport = client_class._transport_for_url
    stack.enter_context(
        patch.object(
            client_class,
            "_transport_for_url",
            lambda client, url: _StubTransport(httpx, get_transport(client, url), run),
        )
    )


class _StubTransport:
    """Passes the app's other HTTP requests to `transport`."""

    def __init__(self, httpx: ModuleType, transport: Any, run: ScenarioRun) -> None:
        self._httpx, self._transport, self._run = httpx, transport, run

    def handle_request(self, request: Any) -> Any:
        return self._build_response(request) or self._transport.handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        return self._build_response(request) or await self._transport.handle_async_request(request)

    def _build_response(self, request: Any) -> Any:
        content = getattr(request, "_content", b"")  # absent for a streamed upload
        is_from_client = "x-stainless-lang" in request.headers or _is_called_by_client()
        if not (stub := self._run.respond(request.method, request.url.path, content, is_from_client)):
            return None
        headers = {"content-type": stub.content_type}
        stream = self._httpx.ByteStream(stub.content)
        return self._httpx.Response(stub.status_code, headers=headers, stream=stream)


def _is_called_by_client() -> bool:
    """Return whether the code that called httpx belongs to a supported client."""
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in (*_HTTP_PACKAGES, "provider_drift", "contextlib"):
            return package in _CLIENT_PACKAGES
        frame = frame.f_back
    return False


def _skip_key_check(stack: ExitStack, *client_classes: Any) -> None:
    """Accept a client that was created without a key before the assertion."""
    for client_class in client_classes:
        stack.enter_context(patch.object(client_class, "_validate_headers", lambda *_, **__: None))


def _patch_openai(stack: ExitStack, openai: Any) -> None:
    _skip_key_check(stack, openai.OpenAI, openai.AsyncOpenAI)
    # The module's own client would keep the placeholder key, and rejects keys for both OpenAI and Azure.
    is_azure = openai.azure_endpoint or os.environ.get("AZURE_OPENAI_ENDPOINT")
    api_type = openai.api_type or ("azure" if is_azure else "openai")
    stack.enter_context(patch.multiple(openai, _client=None, api_key=openai.api_key, api_type=api_type))


def _patch_litellm(stack: ExitStack) -> None:
    """Disable litellm's Rust routes, which bypass httpx. A call that has no Python route then raises.

    Importing litellm takes seconds, so the patch waits until the scenario imports it.
    """

    def select_python_routes(module_name: str, *_: object) -> None:
        if module_name == _LITELLM_ROUTE_MODULE:
            module = import_module("litellm.rust_bridge.configuration")
            stack.enter_context(patch.object(module, "decide", lambda *_, **__: module.Decision.PYTHON))

    if _LITELLM_ROUTE_MODULE in sys.modules:
        select_python_routes(_LITELLM_ROUTE_MODULE)
    else:
        finder: Any = SimpleNamespace(find_spec=select_python_routes)
        sys.meta_path.insert(0, finder)
        stack.callback(sys.meta_path.remove, finder)


def _patch_anthropic(stack: ExitStack, anthropic: Any) -> None:
    _skip_key_check(stack, anthropic.Anthropic, anthropic.AsyncAnthropic)
    bases = {"": anthropic._base_client.SyncAPIClient, "Async": anthropic._base_client.AsyncAPIClient}
    for prefix, base in bases.items():
        methods = {name: getattr(base, name) for name in _CLOUD_METHOD_NAMES}
        for name in _CLOUD_CLIENT_NAMES:
            client_class = getattr(anthropic, prefix + name)
            _skip_key_check(stack, client_class)
            stack.enter_context(patch.multiple(client_class, **methods))
