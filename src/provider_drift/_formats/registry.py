"""Selects the parsers for a request's API."""

from collections.abc import Callable, Mapping
from typing import Any

from provider_drift._formats.buffer import BodyReader, ResponseBuffer
from provider_drift._formats.openai import prompt as openai_prompt
from provider_drift._formats.openai.response import ResponseAccumulator
from provider_drift._formats.sse import Accumulator, EventReader
from provider_drift._gateways.headers import GatewayHeaders
from provider_drift._prompts.segments import ParsedPrompt
from provider_drift._records import Api, RequestInfo, Route
lazy from provider_drift._formats.anthropic.bedrock import FrameConverter
lazy from provider_drift._formats.anthropic.prompt import parse_messages_prompt
lazy from provider_drift._formats.anthropic.response import MessagesAccumulator


def parse_prompt(api: Api, body: Mapping[str, Any]) -> ParsedPrompt | None:
    if api == "messages":
        return parse_messages_prompt(body)
    return None if api == "embeddings" else openai_prompt.parse_prompt(api, body)


def create_accumulator(request: RequestInfo, headers: GatewayHeaders) -> Accumulator:
    accumulator = ResponseAccumulator(request=request, headers=headers)
    return MessagesAccumulator(envelope=accumulator) if request.api == "messages" else accumulator


def create_buffer(
    request: RequestInfo,
    headers: GatewayHeaders,
    max_choice_count: int,
    on_first_token: Callable[[Route], object],
) -> ResponseBuffer:
    accumulator = create_accumulator(request, headers)
    if not request.is_streamed:
        return ResponseBuffer(BodyReader(accumulator), on_first_token)
    reader = EventReader(accumulator=accumulator, max_choice_count=max_choice_count)
    convert_framing = FrameConverter().convert_chunk if request.api == "messages" else None
    return ResponseBuffer(reader, on_first_token, convert_framing)
