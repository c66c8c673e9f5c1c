"""Sends one request through the openai or anthropic client and consumes the response."""

import importlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

import openai
from wrapt import ObjectProxy

from provider_drift._gateways.hints import Arguments
from provider_drift.cli.environment import override_environment
from provider_drift.cli.errors import CommandError
from provider_drift.cli.probe.failures import InBandError, InvalidResponseError, NotStreamedError
from provider_drift.cli.probe.target import Target


class _DeadlineStream(ObjectProxy):  # type: ignore[type-arg]
    """Enforces a total deadline: the client's timeout is per read, and keep-alive comments reset it."""

    def __init__(self, stream: Any, deadline: float) -> None:
        super().__init__(stream)
        self._self_deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.__wrapped__:
            if time.monotonic() > self._self_deadline:
                raise TimeoutError
            yield chunk


class ProbeClient:
    def __init__(self, target: Target, *, use_responses_api: bool, timeout_seconds: float) -> None:
        self._target, self._timeout_seconds, self._deadline = target, timeout_seconds, 0.0
        self._sdk: Any = _import_anthropic() if target.is_messages_api else openai
        try:
            self._client = self._create_client()
        except Exception as error:  # an invalid URL, or an invalid proxy or certificate variable
            raise CommandError(
                f"cannot create a client for {target.display_url}: {type(error).__name__}."
            ) from None
        if target.is_messages_api:
            self._api = self._client.messages
        else:
            self._api = self._client.responses if use_responses_api else self._client.chat.completions

    def _create_client(self) -> Any:
        target = self._target
        if target.is_messages_api:
            client_type, base_url = self._sdk.Anthropic, target.url.removesuffix("/v1")
            ignored_variables = "ANTHROPIC_.*"
        else:
            client_type, base_url = self._sdk.OpenAI, target.url
            ignored_variables = "OPENAI_ADMIN_KEY" if target.is_openai_default else "OPENAI_.*"
        # A redirect would send the user's headers to a different URL.
        http_client = self._sdk.DefaultHttpxClient(
            auth=target.basic_auth, follow_redirects=False, event_hooks={"response": [self._apply_deadline]}
        )
        with override_environment(ignored_variables):
            return client_type(
                base_url=base_url,
                api_key=target.api_key or "unused",  # without a key, `anthropic` loads a profile from disk
                default_query=target.query,
                timeout=self._timeout_seconds,
                max_retries=0,  # a retry would mask an error and add its backoff to the latency
                http_client=http_client,
            )

    def close(self) -> None:
        self._client.close()

    def _apply_deadline(self, response: Any) -> None:
        response.stream = _DeadlineStream(response.stream, self._deadline)

    def send_request(self, arguments: Arguments) -> bool:
        """Call `create(**arguments)`, and return whether the response contains output text."""
        if not self._target.api_key:
            headers = (
                dict.fromkeys(("Authorization", "X-Api-Key"), self._sdk.Omit()) | arguments["extra_headers"]
            )
            arguments = arguments | {"extra_headers": headers}
        self._deadline = time.monotonic() + self._timeout_seconds
        with _translate_errors(self._sdk) if self._target.is_messages_api else nullcontext():
            return self._read_response(arguments)

    def _read_response(self, arguments: Arguments) -> bool:
        result = self._api.create(**arguments)
        if not arguments["stream"]:
            return _has_text(_validate_body(self._to_dict(result)))
        with result:
            if result.response.headers.get("content-type", "").lower().startswith("application/json"):
                if result.response.read().lstrip().startswith(b"{"):
                    _validate_body(result.response.json())
                    raise NotStreamedError
            has_text_by_event = [_has_text(self._to_dict(event)) for event in result]
        if self._target.is_messages_api and not has_text_by_event:
            raise InvalidResponseError  # `anthropic` skips the events of other APIs
        return any(has_text_by_event)

    def _to_dict(self, body: Any) -> object:
        return body.to_dict(warnings=False) if isinstance(body, self._sdk.BaseModel) else body


def _import_anthropic() -> ModuleType:
    try:
        return importlib.import_module("anthropic")
    except ImportError:
        raise CommandError("--messages needs the anthropic package: pip install anthropic") from None


@contextmanager
def _translate_errors(anthropic: ModuleType) -> Iterator[None]:
    """Convert the exceptions of `anthropic` to the types that `classify_error` accepts."""
    try:
        yield
    except anthropic.APIStatusError as error:
        if error.response.is_success:  # an `error` event in a stream
            raise InBandError(error.body) from error
        body = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
        raise openai.APIStatusError(error.message, response=error.response, body=body) from error
    except anthropic.APIConnectionError as error:
        raise openai.APIConnectionError(request=error.request) from error


def _validate_body(body: object) -> object:
    match body:
        case {"error": error} if error:
            raise InBandError(error)
        case {"choices": _} | {"output": _} | {"type": "message", "content": _}:
            return body
    raise InvalidResponseError


def _has_text(body: object) -> bool:
    match body:
        case str():
            return bool(body.strip())
        case list():
            return any(map(_has_text, body))
        case {"type": str(event_type)} if "reasoning" in event_type or "thinking" in event_type:
            return False
        case dict():
            fields = ("choices", "delta", "message", "response", "output", "content", "text")
            return any(_has_text(body.get(name)) for name in fields)
    return False
