"""The request body fields that the gateway reads."""

from typing import Any, Literal

import msgspec

from .errors import GatewayError

type Api = Literal["chat", "responses", "completions", "embeddings", "messages"]


class ProviderPreferences(msgspec.Struct):
    only: list[str] = []
    order: list[str] = []
    allow_fallbacks: bool = True


class Request(msgspec.Struct):
    model: str
    messages: list[dict[str, Any]] | None = None
    system: str | list[Any] | None = None
    instructions: str | None = None
    input: str | list[Any] | None = None
    prompt: str | list[Any] | None = None
    tools: list[dict[str, Any]] | None = None
    cache_control: Any = None
    stream: bool | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    max_output_tokens: int | None = None
    encoding_format: str | None = None
    provider: ProviderPreferences | None = None
    session_id: str | None = None
    prompt_cache_key: str | None = None

    output_config: Any = None
    parallel_tool_calls: Any = None
    reasoning: Any = None
    reasoning_effort: Any = None
    response_format: Any = None
    service_tier: Any = None
    text: Any = None
    thinking: Any = None
    tool_choice: Any = None
    verbosity: Any = None

    def encode_settings(self) -> bytes:
        """Serialize the fields that are in the cache key but not in the prompt."""
        reasoning = (self.reasoning, self.reasoning_effort, self.thinking)
        output = (self.response_format, self.text, self.verbosity, self.output_config)
        tool_use = (self.parallel_tool_calls, self.tool_choice)
        return msgspec.json.encode((reasoning, output, tool_use, self.service_tier))

    @property
    def output_limit_tokens(self) -> int | None:
        return self.max_completion_tokens or self.max_output_tokens or self.max_tokens


def parse_request(body: bytes, api: Api) -> Request:
    try:
        request = msgspec.json.decode(body, type=Request)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise GatewayError(400, f"Invalid request: {error}") from None
    required_field = {"chat": "messages", "messages": "messages", "completions": "prompt"}.get(api, "input")
    if not getattr(request, required_field):
        raise GatewayError(400, f"Input required: specify {required_field}")
    return request
