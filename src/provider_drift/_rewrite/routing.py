"""`autofix="affinity"`: adds a session ID, unless the app controls the routing itself."""

import json
from collections.abc import Mapping
from typing import Any

from provider_drift._formats.decoding import get_nested
from provider_drift._gateways.hints import SessionHint
from provider_drift._rewrite.additions import RequestAdditions

_APP_HEADER_SUFFIXES = (
    "session-id",
    "session_id",
    "session-affinity",
    "session-token",
    "x-grok-conv-id",
    "x-litellm-trace-id",
    "x-smg-routing-key",
)
_APP_BODY_PATHS = (
    ("session_id",),
    ("prompt_cache_key",),
    ("litellm_session_id",),
    ("metadata", "session_id"),
    ("litellm_metadata", "session_id"),
    ("provider", "order"),
    ("provider", "only"),
    ("providerOptions", "gateway", "order"),
    ("providerOptions", "gateway", "only"),
    ("providerOptions", "gateway", "sessionId"),
    ("requesty", "trace_id"),
)


def has_app_routing(body: Mapping[str, Any], headers: Mapping[str, Any]) -> bool:
    """Return whether the request has a session hint or a provider order, for any gateway."""
    if "session" in str(get_nested(body.get("metadata"), "user_id")):  # LiteLLM reads a session ID from it
        return True
    return any(name.lower().endswith(_APP_HEADER_SUFFIXES) for name in headers) or any(
        get_nested(body.get(name), *keys) for name, *keys in _APP_BODY_PATHS
    )


def build_session_additions(
    hint: SessionHint, session_id: str, body: Mapping[str, Any], headers: Mapping[str, Any]
) -> RequestAdditions | None:
    """Return None if the app's value of the hint's header or field cannot be extended."""
    [(name, value)] = hint.build_arguments(session_id)[
        "extra_headers" if hint.header else hint.argument
    ].items()
    if not hint.header:
        if app_value := body.get(name):
            if type(app_value) is not dict or type(value) is not dict:
                return None
            value = app_value | value
        return RequestAdditions(body={name: value}, keywords=hint.body_path)
    if app_name := next((each for each in headers if each.lower() == name), None):
        try:  # Portkey's header is a JSON object
            app_fields, fields = json.loads(headers[app_name]), json.loads(value)
            name, value = app_name, json.dumps(fields | app_fields)
        except TypeError, ValueError:
            return None
        if fields.keys() <= app_fields.keys():
            return None
    return RequestAdditions(headers={name: value}, keywords=(hint.header,))
