"""Recognizes another instrumentor's span for the same call, so that a trace counts the call once."""

import sys
import time
from types import FrameType
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span
from wrapt import ObjectProxy

from provider_drift._records import RequestInfo
from provider_drift._telemetry import names

# The protocol of opentelemetry-util-genai: an inner instrumentor writes to the object under the key.
_INFERENCE_KEY = "opentelemetry.genai.client.inference.context"
_EMBEDDING_KEY = "opentelemetry.genai.client.embedding.context"
_CLIENT_SCOPES = frozenset(
    f"{project}.instrumentation.{client}"
    for project in ("opentelemetry", "openinference")
    for client in ("openai", "anthropic", "litellm")
)
_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_OPENLLMETRY_RESPONSES_MODULE = "opentelemetry.instrumentation.openai.v1.responses_wrappers"
_MAX_FRAME_COUNT = 16
_INPUT_TOKEN_KEYS = (names.INPUT_TOKENS, "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")


class SharedSpan(ObjectProxy):  # type: ignore[type-arg]
    """Replaces a client's own span, which then ends only after both `end` and `release`, in either order."""

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._self_end_time_ns: int | None = None
        self._self_owners = {"client", "invocation"}

    def end(self, end_time: int | None = None) -> None:
        self._self_end_time_ns = end_time or time.time_ns()
        self._remove_owner("client")

    def release(self) -> None:
        self._remove_owner("invocation")

    def _remove_owner(self, owner: str) -> None:
        self._self_owners.discard(owner)
        if not self._self_owners:
            self.__wrapped__.end(self._self_end_time_ns)


def try_join_span(span: Span, request: RequestInfo) -> bool:
    """Mark `span` as joined if it describes this call and has not been joined yet."""
    attributes = getattr(span, "attributes", None) or {}
    scope = getattr(getattr(span, "instrumentation_scope", None), "name", "")
    if (operation := attributes.get(names.OPERATION)) in _OPERATIONS:
        is_same_call = (operation == "embeddings") == (request.api == "embeddings")
    else:
        is_same_call = scope.removesuffix(".v1") in _CLIENT_SCOPES
    if not is_same_call or names.JOINED in attributes or scope == names.SCOPE:
        return False
    span.set_attribute(names.JOINED, True)
    return True


def get_shared_attributes(parent: Context, request: RequestInfo) -> dict[str, Any] | None:
    """Return the dictionary from which the official instrumentor sets its span's attributes."""
    key = _EMBEDDING_KEY if request.api == "embeddings" else _INFERENCE_KEY
    attributes = getattr(parent.get(key), "attributes", None)
    return attributes if isinstance(attributes, dict) else None


def has_usage(span: Span) -> bool:
    return any(key in (getattr(span, "attributes", None) or ()) for key in _INPUT_TOKEN_KEYS)


def will_record_usage(request: RequestInfo) -> bool:
    """Search the stack for OpenLLMetry, which starts its span for a Responses call after the call."""
    if request.api != "responses" or _OPENLLMETRY_RESPONSES_MODULE not in sys.modules:
        return False
    frame: FrameType | None = sys._getframe()
    for _ in range(_MAX_FRAME_COUNT):
        if frame is None:
            break
        if frame.f_globals.get("__name__") == _OPENLLMETRY_RESPONSES_MODULE:
            # It does not trace a stream that is returned as a raw response.
            headers = frame.f_locals.get("kwargs", {}).get("extra_headers") or ()
            return not (request.is_streamed and "X-Stainless-Raw-Response" in headers)
        frame = frame.f_back
    return False
