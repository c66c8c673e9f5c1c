"""One run of a scenario: answers each request with a stub, and records its prompt."""

import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from provider_drift._call_site import find_call_site
from provider_drift._clients.request_info import API_BY_PATH, COMPACTION_PATH
from provider_drift._formats.registry import parse_prompt
from provider_drift._prompts.fields import PromptField, render_fields
from provider_drift._records import Api, CallSite
from provider_drift._sanitize import sanitize_label
from provider_drift.testing._bodies import build_auxiliary_body, build_body
from provider_drift.testing._conversations import RecordedCall
from provider_drift.testing._replies import Json, Responder, Response, format_stub_id
from provider_drift.testing._streams import encode_stream

MAX_CALL_COUNT = 500
_SECONDS_PER_CALL = 1
"""The clock advances with each call, so that a timestamp that is rendered again differs."""
_SERVER_STATE_KEYS = ("conversation", "thread")


class CallLimitError(BaseException):
    """Ends an endless agent loop, even in an app that catches `Exception`."""


class StubResponse(Struct, frozen=True, kw_only=True):
    content: bytes
    content_type: str = "application/json"
    status_code: int = 200


class ScenarioRun:
    advance_clock: Callable[[float], None]

    def __init__(self, responses: Sequence[Response] | Responder, assertion_site: CallSite | None) -> None:
        """`assertion_site` is the call site of a call on a thread that has no frame of the app."""
        self.calls: list[RecordedCall] = []
        self._responses, self._assertion_site = responses, assertion_site
        self._rejected_requests: dict[str, None] = {}
        self._fields: dict[PromptField, PromptField] = {}
        """Calls share equal fields, so that a long history is stored once and compared by identity."""
        self._stub_error: Exception | None = None
        self._request_count = self._call_count = 0
        self._lock = threading.RLock()

    def respond(self, method: str, path: str, content: bytes, is_from_client: bool) -> StubResponse | None:
        """Return None for a request that neither comes from a supported client nor has an LLM's format."""
        path, body = path.rstrip("/"), _decode_object(content)
        api = next((api for suffix, api in API_BY_PATH.items() if path.endswith(f"/{suffix}")), None)
        if not (is_from_client or (api and "model" in body)):
            return None
        with self._lock:
            self._request_count += 1
            if self._request_count > MAX_CALL_COUNT:
                raise CallLimitError
            try:
                if method == "POST" and api and api != "embeddings" and not path.endswith(COMPACTION_PATH):
                    return self._record_call(api, body)
                if method == "POST" and (stub := build_auxiliary_body(path, body, self._request_count)):
                    return StubResponse(content=json.dumps(stub).encode())
            except Exception as error:  # the client would retry, and the app may catch its exception
                self._stub_error = self._stub_error or error
                return _build_rejection(f"the stub raised {type(error).__name__}")
            request_line = f"{method} {sanitize_label(path)}"
            self._rejected_requests[request_line] = None
            return _build_rejection(f"there is no stub for {request_line}")

    def _record_call(self, api: Api, body: Json) -> StubResponse:
        index, self._call_count = self._call_count, self._call_count + 1
        stub_id = format_stub_id(index)
        # The parser declines a prompt of which the server holds a part. The rest is checked all the same.
        ignored_keys = (*_SERVER_STATE_KEYS, "prompt") if api == "responses" else _SERVER_STATE_KEYS
        prompt = parse_prompt(api, {key: value for key, value in body.items() if key not in ignored_keys})
        if callable(self._responses):
            response = self._responses(body)
        else:
            response = self._responses[index] if index < len(self._responses) else None
        response_body = build_body(api, body, response, stub_id)
        conversation: Any = body.get("conversation")
        call = RecordedCall(
            api=api,
            number=index + 1,
            call_site=find_call_site() or self._assertion_site,
            fields=[self._fields.setdefault(each, each) for each in render_fields(prompt)] if prompt else [],
            stub_id=stub_id,
            response_id=response_body["id"],
            previous_response_id=body.get("previous_response_id"),
            conversation_id=conversation.get("id") if isinstance(conversation, dict) else conversation,
        )
        if call.fields:
            self.calls.append(call)
        self.advance_clock(_SECONDS_PER_CALL)
        if body.get("stream"):
            return StubResponse(
                content=encode_stream(api, body, response_body), content_type="text/event-stream"
            )
        return StubResponse(content=json.dumps(response_body).encode())

    def raise_stub_error(self) -> None:
        """Raise the first exception from the caller's `responses`, if any."""
        if self._stub_error:
            raise self._stub_error

    def describe_failure(self, is_first: bool) -> str | None:
        """Return why this run cannot be checked, or None."""
        if self._request_count > MAX_CALL_COUNT:
            return f"The scenario made over {MAX_CALL_COUNT} requests. Pass `responses` that end its loop."
        if self.calls:
            return None
        reason = "" if is_first else " in its second run; the app may have cached the first run's results"
        rejected = f" These requests have no stub: {', '.join(self._rejected_requests)}."
        return (
            f"The scenario made no call with a prompt through a supported client{reason}."
            f"{rejected if self._rejected_requests else ''}"
        )


def _decode_object(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _build_rejection(reason: str) -> StubResponse:
    """Return status 400, which no client retries."""
    error = {"type": "invalid_request_error", "code": 400, "message": f"assert_stable_prefix: {reason}"}
    return StubResponse(content=json.dumps({"type": "error", "error": error}).encode(), status_code=400)
