"""Builds the response bodies and stream events of OpenRouter's Messages endpoint."""

from collections.abc import Iterator
from dataclasses import dataclass

from .engine import Call
from .errors import GatewayError
from .ground_truth import GroundTruth
from .responses import Json, build_cost_fields


@dataclass(frozen=True, kw_only=True)
class MessageBuilder:
    call: Call

    def build_body(self) -> Json:
        usage = _build_usage(self.call.wait_for_result())
        content = [{"type": "text", "text": "".join(self.call.output)}]
        return self._build_message(content, usage) | self._build_stop_fields()

    def generate_events(self) -> Iterator[Json]:
        # As on OpenRouter, the counts are placeholders until `message_delta`.
        message = self._build_message([], {"input_tokens": 0, "output_tokens": 0})
        yield {"type": "message_start", "message": message}
        try:
            usage = _build_usage(self.call.wait_for_result())
        except GatewayError as error:
            yield error.build_messages_body()
            return
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        for token in self.call.output:
            yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": token}}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": self._build_stop_fields(), "usage": usage}
        yield {"type": "message_stop"}

    def _build_message(self, content: list[Json], usage: Json) -> Json:
        return {
            "id": self.call.id,
            "type": "message",
            "role": "assistant",
            "model": self.call.request.model,
            "provider": self.call.upstream.name,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage,
        }

    def _build_stop_fields(self) -> Json:
        return {"stop_reason": "max_tokens" if self.call.is_truncated else "end_turn", "stop_sequence": None}


def _build_usage(result: GroundTruth) -> Json:
    return {
        "input_tokens": result.input_tokens - result.read_tokens - result.written_tokens,
        "cache_read_input_tokens": result.read_tokens,
        "cache_creation_input_tokens": result.written_tokens,
        "output_tokens": result.output_tokens,
        **build_cost_fields("messages", result),
    }
