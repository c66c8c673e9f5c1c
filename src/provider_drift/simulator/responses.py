"""Builds OpenRouter's response bodies and stream events for each API."""

import base64
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .engine import Call
from .errors import GatewayError
from .ground_truth import GroundTruth
from .request import Api

type Json = dict[str, Any]

EMBEDDING_DIMENSION_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class ResponseBuilder:
    api: Api
    call: Call
    include_metadata: bool

    def build_body(self) -> Json:
        result = self.call.wait_for_result()
        if self.api == "embeddings":
            return self._build_embeddings(result)
        if self.api == "responses":
            return self._build_final_response(result)
        return self._build_completion("".join(self.call.output), streamed=False, result=result)

    def generate_events(self) -> Iterator[Json]:
        if self.api == "responses":
            numbered_events = enumerate(self._generate_response_events())
            return ({**event, "sequence_number": index} for index, event in numbered_events)
        return self._generate_completion_events()

    def _generate_completion_events(self) -> Iterator[Json]:
        first_event = self._build_completion("", streamed=True)
        yield first_event
        try:
            result = self.call.wait_for_result()
        except GatewayError as error:
            yield {**first_event, "choices": [], "error": error.build_payload()}
            return
        for token in self.call.output:
            yield self._build_completion(token, streamed=True)
        yield self._build_completion("", streamed=True, result=result)

    def _build_completion(self, text: str, *, streamed: bool, result: GroundTruth | None = None) -> Json:
        finish_reason = result and ("length" if self.call.is_truncated else "stop")
        choice: Json = {"index": 0, "finish_reason": finish_reason, "native_finish_reason": finish_reason}
        if self.api == "completions":
            object_type, choice["text"] = "text_completion", text
        elif streamed:
            object_type, choice["delta"] = "chat.completion.chunk", {"role": "assistant", "content": text}
        else:
            object_type, choice["message"] = "chat.completion", {"role": "assistant", "content": text}
        body = {
            "id": self.call.id,
            "object": object_type,
            "created": self.call.creation_time,
            "model": self.call.request.model,
            "provider": self.call.upstream.name,
            "choices": [choice],
        }
        return {**body, **self._build_usage_fields(result, "prompt", "completion")} if result else body

    def _generate_response_events(self) -> Iterator[Json]:
        for event_type in ("response.created", "response.in_progress"):
            yield {"type": event_type, "response": self._build_response("in_progress")}
        try:
            response = self._build_final_response(self.call.wait_for_result())
        except GatewayError as error:
            response = self._build_response("failed", error=error.build_payload())
            yield {"type": "response.failed", "response": response}
            return
        item = response["output"][0]
        part = item["content"][0]
        part_location = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        empty_item = {**item, "status": "in_progress", "content": []}
        yield {"type": "response.output_item.added", "output_index": 0, "item": empty_item}
        yield {"type": "response.content_part.added", **part_location, "part": {**part, "text": ""}}
        for token in self.call.output:
            yield {"type": "response.output_text.delta", **part_location, "delta": token, "logprobs": []}
        yield {"type": "response.output_text.done", **part_location, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **part_location, "part": part}
        yield {"type": "response.output_item.done", "output_index": 0, "item": item}
        yield {"type": f"response.{response['status']}", "response": response}

    def _build_final_response(self, result: GroundTruth) -> Json:
        status = "incomplete" if self.call.is_truncated else "completed"
        part = {"type": "output_text", "text": "".join(self.call.output), "annotations": []}
        item = {"type": "message", "id": f"msg_{result.id[-12:]}", "role": "assistant", "status": status}
        return self._build_response(
            status,
            output=[{**item, "content": [part]}],
            incomplete_details={"reason": "max_output_tokens"} if self.call.is_truncated else None,
            **self._build_usage_fields(result, "input", "output"),
        )

    def _build_response(self, status: str, **fields: Any) -> Json:
        return {
            "id": self.call.id,
            "object": "response",
            "created_at": self.call.creation_time,
            "model": self.call.request.model,
            "status": status,
            "error": None,
            "output": [],
            "tools": self.call.request.tools or [],
            "tool_choice": self.call.request.tool_choice or "auto",
            "parallel_tool_calls": self.call.request.parallel_tool_calls is not False,
            **fields,
        }

    def _build_embeddings(self, result: GroundTruth) -> Json:
        texts = self.call.request.input
        batch = texts if isinstance(texts, list) and not isinstance(texts[0], int) else [texts]
        usage = {"prompt_tokens": result.input_tokens, "total_tokens": result.input_tokens}
        return {
            "id": result.id,
            "object": "list",
            "model": result.model,
            "provider": result.upstream,
            "data": [self._build_embedding(index, text) for index, text in enumerate(batch)],
            "usage": usage | build_cost_fields(self.api, result),
        }

    def _build_embedding(self, index: int, text: object) -> Json:
        rng = random.Random(repr(text))
        vector = [rng.uniform(-1, 1) for _ in range(EMBEDDING_DIMENSION_COUNT)]
        encoded = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        is_base64 = self.call.request.encoding_format == "base64"
        return {"object": "embedding", "index": index, "embedding": encoded if is_base64 else vector}

    def _build_usage_fields(self, result: GroundTruth, input_key: str, output_key: str) -> Json:
        cache_details = {"cached_tokens": result.read_tokens, "cache_write_tokens": result.written_tokens}
        usage = {
            f"{input_key}_tokens": result.input_tokens,
            f"{input_key}_tokens_details": cache_details,
            f"{output_key}_tokens": result.output_tokens,
            f"{output_key}_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": result.input_tokens + result.output_tokens,
            **build_cost_fields(self.api, result),
        }
        if not self.include_metadata:
            return {"usage": usage}
        endpoint = {"provider": result.upstream, "model": result.model, "selected": True}
        metadata = {"requested": result.model, "endpoints": {"total": 1, "available": [endpoint]}}
        return {"usage": usage, "openrouter_metadata": metadata}


def build_cost_fields(api: Api, result: GroundTruth) -> Json:
    input_key, output_key = ("input", "output") if api == "responses" else ("prompt", "completions")
    cost = round(result.cost, 12)
    details = {
        "upstream_inference_cost": cost,
        f"upstream_inference_{input_key}_cost": round(result.input_cost, 12),
        f"upstream_inference_{output_key}_cost": round(result.output_cost, 12),
    }
    return {"cost": cost, "is_byok": False, "cost_details": details}
