"""The request arguments that control routing and caching. `registry.SERVICES` lists them by service."""

import re
from typing import Any

from msgspec import Struct

from provider_drift._records import Api

type Arguments = dict[str, Any]
"""Keyword arguments of the client's `create()`."""

SESSION_PLACEHOLDER = "<one id per conversation or shared prefix>"
MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")


class Hint(Struct, frozen=True, kw_only=True):
    apis: tuple[Api, ...] = ("chat", "responses", "completions", "messages")
    model_pattern: str = ""
    """A regular expression that is searched in the lowercase model name."""

    def applies_to(self, model: str | None, api: Api) -> bool:
        return api in self.apis and re.search(self.model_pattern, (model or "").lower()) is not None


class SessionHint(Hint, frozen=True, kw_only=True):
    """Routes the calls with one session ID to one upstream of a gateway, or one replica of a provider."""

    header: str = ""
    body_path: tuple[str, ...] = ()
    """The keys of a nested body field. Used if `header` is empty."""
    value_format: str = "%s"
    argument: str = "extra_body"
    """The argument of `create()` that contains `body_path`."""
    requirement: str = ""
    """The gateway configuration without which the hint has no effect."""
    warning: str = ""
    """A side effect on the bill. A hint that has one must not be added without the user's consent."""
    splits_shared_prefix: bool = False
    """Without the hint, the service routes by prefix. With it, each ID must cache a shared prefix again."""

    def build_arguments(self, session_id: str) -> Arguments:
        """Build the arguments for `session_id`. 8 to 64 characters of [A-Za-z0-9_-] fit every known limit."""
        value: Any = self.value_format % session_id
        if self.header:
            return {"extra_headers": {self.header: value}}
        for key in reversed(self.body_path):
            value = {key: value}
        return {self.argument: value}


STANDARD_SESSION_HINT = SessionHint(header="x-session-id")


class MarkerHint(Hint, frozen=True, kw_only=True):
    """The field of a content part that marks the end of a cacheable prefix."""

    field: str
    value: dict[str, str]


CACHE_CONTROL_MARKER = MarkerHint(field="cache_control", value={"type": "ephemeral"})


class AutomaticMarkerHint(Hint, frozen=True, kw_only=True):
    """The body fields with which a gateway adds markers itself."""

    body: dict[str, Any]


class TtlHint(Hint, frozen=True, kw_only=True):
    """Extends the TTL of cache entries."""

    instruction: str
