"""The fix for each cause. Every request argument that a fix names comes from `registry.SERVICES`."""

import json
from functools import lru_cache

from msgspec import Struct

from provider_drift._analysis.rules import resolve_cache_rule
from provider_drift._gateways.hints import (
    CACHE_CONTROL_MARKER,
    SESSION_PLACEHOLDER,
    Arguments,
    AutomaticMarkerHint,
    Hint,
    MarkerHint,
    SessionHint,
    TtlHint,
)
from provider_drift._gateways.registry import (
    LITELLM_ROUTER,
    build_pin_arguments,
    find_automatic_session_hint,
    find_hint,
    find_service,
    get_service,
)
from provider_drift._records import (
    Api,
    Autofix,
    CacheMiss,
    Cause,
    ChangeKind,
    MissDetail,
    RequestInfo,
    ResponseInfo,
)

enabled_autofixes: frozenset[Autofix] = frozenset()
"""Those of the latest `instrument()`. A fix does not recommend them."""

_AUTOFIX_NOTES: dict[Autofix, str] = {
    "affinity": 'For multi-turn conversations, instrument(autofix=["affinity"]) sends a session id.',
    "markers": 'instrument(autofix=["markers"]) adds markers where a prefix recurs.',
}
_CHANGE_FIXES: dict[ChangeKind, str] = {
    "tools_reordered": "The tools are in another order. Sort them by name before each call.",
    "tool_added": "A tool was added. Send all tools from the first call and limit them by tool_choice.",
    "tool_removed": "A tool was removed. Keep it in the list, and restrict the tools with tool_choice.",
    "messages_dropped": "Messages were dropped from the front. Drop many at once, not some each turn.",
}
_CHANGED_SETTING_FIXES = {
    "api_key": "Keep one API key for a whole conversation: each account has its own cache.",
    "model": "Keep one model for a whole conversation: each model has its own cache.",
}


class _Destination(Struct, frozen=True, kw_only=True, gc=False):
    """The properties of a call that select its hints."""

    api: Api
    host: str
    gateway: str | None
    requested_model: str | None
    served_model: str | None
    billing_provider: str | None

    def find_hint[T: Hint](self, hint_type: type[T]) -> T | None:
        # Either name can be an alias, so a pattern is searched in both.
        models = f"{self.served_model or ''} {self.requested_model or ''}"
        return find_hint(hint_type, host=self.host, gateway=self.gateway, model=models, api=self.api)


def format_arguments(arguments: Arguments) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def format_fix(miss: CacheMiss, request: RequestInfo, response: ResponseInfo) -> str | None:
    """Return None for a cause without waste."""
    if miss.cause in ("cold", "too_short"):
        return None
    gateway = response.gateway
    destination = _Destination(
        api=request.api,
        host=request.server.host,
        gateway=LITELLM_ROUTER if gateway == "litellm" and request.model_group else gateway,
        requested_model=None if response.underlying_model else request.model,
        served_model=response.underlying_model or response.model,
        billing_provider=response.billing_provider,
    )
    if miss.cause == "prefix_changed":
        return _format_change_fix(miss)
    fix = _format_fix(miss.cause, miss.detail, miss.changed_at, miss.warm_upstream, destination)
    autofix = _find_autofix(miss.cause, miss.detail, destination)
    return f"{fix} {_AUTOFIX_NOTES[autofix]}" if autofix and autofix not in enabled_autofixes else fix


def _format_change_fix(miss: CacheMiss) -> str:
    subject = miss.changed_at or "the prefix"
    if miss.change_kind is None:
        return f"Keep {subject} the same from call to call, or move what changes behind what does not."
    if miss.change_kind != "text_edited":
        return _CHANGE_FIXES[miss.change_kind]
    location = f", at or after character {miss.changed_offset:,}" if miss.changed_offset else ""
    return (
        f"The text of {subject} was edited{location}. "
        "Keep it constant, and send what varies, such as a timestamp, in the last message."
    )


@lru_cache(maxsize=512)
def _find_autofix(cause: Cause, detail: MissDetail | None, destination: _Destination) -> Autofix | None:
    """Return the autofix that addresses `cause` at `destination`."""
    gateway, model = destination.gateway, destination.requested_model
    if cause in ("upstream_changed", "unexplained"):
        hint = find_automatic_session_hint(destination.host, gateway, model, destination.api)
        if cause == "unexplained":  # a provider's own hint selects a replica
            return "affinity" if hint and not gateway and hint == _find_replica_hint(destination) else None
        is_provider = not gateway and find_service(destination.host).name
        return "affinity" if gateway == LITELLM_ROUTER or (hint and not is_provider) else None
    if cause in ("marker_missing", "marker_misplaced") and detail in (None, "beyond_lookback"):
        models = [each.lower() for each in (destination.served_model, model) if each]
        rule = resolve_cache_rule(models, destination.billing_provider or destination.host, {})
        return "markers" if rule.breakpoint_mode == "markers" and destination.api != "completions" else None
    return None


@lru_cache(maxsize=512)
def _format_fix(
    cause: Cause,
    detail: MissDetail | None,
    changed_at: str | None,
    warm_upstream: str | None,
    destination: _Destination,
) -> str | None:
    match cause:
        case "upstream_changed":
            return _format_routing_fix(destination, warm_upstream)
        case "unexplained":
            return _format_replica_fix(destination)
        case "marker_missing" | "marker_misplaced":
            return _format_marker_fix(destination, cause, detail, changed_at)
        case "expired":
            return _format_expiry_fix(destination, detail)
        case "concurrent":
            return "Let one call reach its first token before you send the others that share its prefix."
        case "settings_changed":
            default = f"Keep {changed_at or 'the settings'} the same on calls that share a prefix."
            return _CHANGED_SETTING_FIXES.get(changed_at or "", default)
        case "unattributed":
            return (
                "This process does not see every call, so the cause is unknown. "
                "Set history_store to a Redis URL that all workers share."
            )
    return None


def _format_session_hint(hint: SessionHint) -> str:
    notes = "; ".join(filter(None, (hint.requirement and f"it needs {hint.requirement}", hint.warning)))
    return f"pass {format_arguments(hint.build_arguments(SESSION_PLACEHOLDER))}{notes and f' ({notes})'}"


def _join_options(*options: str | None) -> str:
    text = "; or ".join(filter(None, options))
    return f"{text[0].upper()}{text[1:]}."


def _format_routing_fix(destination: _Destination, warm_upstream: str | None) -> str:
    gateway, model = destination.gateway, destination.requested_model
    hint = destination.find_hint(SessionHint) if gateway else None  # a provider's hint selects no upstream
    pin = build_pin_arguments(gateway, model or "<model>", warm_upstream or "<upstream>")
    options = (
        _format_session_hint(hint) if hint else None,
        f"pin with {format_arguments(pin)}" if pin else get_service(gateway).routing_instruction,
    )
    if any(options):
        return _join_options(*options)
    return "Route calls that share a prefix to one upstream, by a hash of a session header."


def _find_replica_hint(destination: _Destination) -> SessionHint | None:
    """Return the hint that can select a replica behind the upstream, or an upstream that is not named."""
    provider = destination.billing_provider
    if not (provider and get_service(destination.gateway).forwards_body_hints):
        hint = destination.find_hint(SessionHint)
        # A hint that needs gateway configuration selects only the upstream, which did not change.
        return None if hint and hint.requirement and provider else hint
    name = find_service(provider.split("/")[2]).name if "://" in provider else provider
    hint = find_hint(SessionHint, host="", gateway=name, model=destination.served_model, api=destination.api)
    return hint if hint and not hint.header else None


def _format_replica_fix(destination: _Destination) -> str:
    hint = _find_replica_hint(destination)
    options = _join_options(
        _format_session_hint(hint) if hint else "route calls that share a prefix to one replica, if you can",
        "measure another upstream with `provider-drift probe`",
    )
    return f"Probably a replica, an eviction or no cache at all. {options}"


def _format_marker_fix(
    destination: _Destination, cause: Cause, detail: MissDetail | None, field_path: str | None
) -> str:
    hint = destination.find_hint(MarkerHint) or CACHE_CONTROL_MARKER
    marker, message = f'"{hint.field}": {json.dumps(hint.value)}', field_path or "the last stable message"
    if detail == "text_appended":
        return (
            f"Text is appended to the marked part of {message}, so no earlier cache entry ends there. "
            "Send the new text as a new content part, and move the marker to that part."
        )
    if detail == "beyond_lookback":
        return (
            "The previous cache entry is more than 20 blocks before the marker. "
            f"Put a marker, {marker}, on {message} too."
        )
    if cause == "marker_misplaced":
        return (
            f"Put a marker, {marker}, on the last message that the next call repeats, such as {message}. "
            "In a growing conversation, move it on every call."
        )
    alternative = None
    if automatic := destination.find_hint(AutomaticMarkerHint):
        alternative = f"let the gateway add markers with extra_body={automatic.body!r}"
    if detail == "markers_dropped":
        options = _join_options(f"use a route that forwards {marker} on content parts", alternative)
        return (
            f"The prompt has a marker, but nothing was written: the gateway probably drops markers. {options}"
        )
    return _join_options(f"put a marker, {marker}, on the last stable content part", alternative)


def _format_expiry_fix(destination: _Destination, detail: MissDetail | None) -> str:
    hint = destination.find_hint(TtlHint)
    option = "send calls that share a prefix closer together"
    if detail != "ttl_dropped":
        return _join_options(option, hint.instruction if hint else None)
    # The default hint is the marker's `ttl`, which the call has already set.
    alternative = hint.instruction if hint and hint not in get_service(None).hints else None
    options = _join_options("use a route that forwards it", alternative, option)
    return (
        f"The marker asks for one hour, but usage shows five-minute writes: the gateway drops ttl. {options}"
    )
