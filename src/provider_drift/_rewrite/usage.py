"""`request_details`: asks for data that an API omits by default, or warns that it is missing."""

from collections.abc import Mapping
from typing import Any

from provider_drift._errors import warn_once
from provider_drift._records import RequestInfo, ResponseInfo
from provider_drift._rewrite.additions import AdditionName, RequestAdditions

_METADATA_HEADER = "X-OpenRouter-Metadata"
_FIX = "call provider_drift.instrument(request_details=True) or set PROVIDER_DRIFT_REQUEST_DETAILS=true"


def build_usage_additions(
    request: RequestInfo, body: Mapping[str, Any], headers: Mapping[str, Any]
) -> dict[AdditionName, RequestAdditions]:
    additions: dict[AdditionName, RequestAdditions] = {}
    if request.api in ("embeddings", "messages"):
        return additions
    server = request.server
    may_be_openrouter = not server.is_known or server.gateway == "openrouter"
    if may_be_openrouter and _METADATA_HEADER.lower() not in map(str.lower, headers):
        additions["metadata"] = RequestAdditions(
            headers={_METADATA_HEADER: "enabled"}, keywords=(_METADATA_HEADER.lower(),)
        )
    if request.is_streamed and request.api != "responses" and not server.always_sends_usage:
        options = body.get("stream_options") or {}
        if not options.get("include_usage"):
            additions["usage"] = RequestAdditions(
                body={"stream_options": {**options, "include_usage": True}},
                keywords=("stream_options", "include_usage"),
            )
    return additions


def warn_if_details_missing(request: RequestInfo, response: ResponseInfo) -> None:
    if response.is_replayed or request.api == "messages":
        return
    if request.api == "responses":
        if response.gateway == "openrouter" and response.upstream is None:
            message = "OpenRouter does not name the upstream of a Responses call unless asked: %s."
            warn_once("upstream", message, _FIX)
    elif request.is_streamed and response.usage is None:
        message = (
            "A stream from %s had no usage, so its tokens, cost and cache outcome are unknown. "
            "Pass stream_options={'include_usage': True}, or %s."
        )
        warn_once("usage", message, request.server.host, _FIX)


def warn_usage_unread(request: RequestInfo) -> None:
    message = (
        "The app left a stream from %s at finish_reason, before any usage had arrived, so its tokens, cost "
        "and cache outcome are unknown. Read each stream to its end."
    )
    warn_once("unread usage", message, request.server.host)
