"""Combines the additions of `request_details` and `autofix`, and withdraws those that a server rejects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from provider_drift._analysis.rules import CacheRule
from provider_drift._errors import suppress_errors, warn_once
from provider_drift._records import Autofix, AutofixInfo, RequestInfo
from provider_drift._rewrite.additions import AdditionName, RequestAdditions
from provider_drift._rewrite.usage import build_usage_additions
lazy from provider_drift._rewrite.autofix import Autofixer, AutofixPlan
lazy from provider_drift._rewrite.conversation import Conversation

_MAX_REJECTING_ENDPOINT_COUNT = 1024


@dataclass(slots=True, kw_only=True)
class Rewrite:
    additions: dict[AdditionName, RequestAdditions] = field(default_factory=dict)
    plan: AutofixPlan | None = None

    def build_autofix_info(self, is_sent: bool, is_routed: bool) -> AutofixInfo | None:
        """Describe the call. `is_routed`: a router in this process was given a session ID for it."""
        if not self.plan:
            return None
        applied: set[Autofix] = set(self.plan.additions) if is_sent else set()
        if is_routed:
            applied.add("affinity")
        return replace(self.plan.info, applied=tuple(sorted(applied)))

    def find_suspects(self, error_text: str) -> list[AdditionName]:
        """Return the additions that may have caused the rejection `error_text`."""
        text, additions = error_text.lower(), self.additions
        named = [name for name, each in additions.items() if any(word in text for word in each.keywords)]
        if named or not (self.plan and self.plan.additions):
            return named
        # Servers ignore unknown headers far more often than unknown fields.
        return [name for name, each in additions.items() if each.body] or list(additions)


class RequestRewriter:
    def __init__(
        self,
        *,
        request_details: bool,
        fixes: frozenset[Autofix],
        holdout_share: float,
        rules: Mapping[str, CacheRule],
    ) -> None:
        self.autofixer = Autofixer(fixes, holdout_share, rules) if fixes else None
        self._request_details = request_details
        self._rejections: dict[tuple[str, str | None], frozenset[AdditionName]] = {}

    def rewrite_request(
        self,
        request: RequestInfo,
        body: Mapping[str, Any],
        headers: Mapping[str, Any],
        credential_hash: bytes,
        conversation: Conversation | None,
    ) -> Rewrite:
        rewrite, rejected = Rewrite(), self._rejections.get((request.server.url, request.model), frozenset())
        if self._request_details:
            additions = build_usage_additions(request, body, headers)
            rewrite.additions = {name: each for name, each in additions.items() if name not in rejected}
        if self.autofixer:
            rewrite.plan = self.autofixer.plan_request(
                request, body, headers, credential_hash, rejected, conversation
            )
        if rewrite.plan:
            rewrite.additions.update(rewrite.plan.additions.items())
        return rewrite

    @suppress_errors
    def record_rejection(self, request: RequestInfo, names: list[AdditionName]) -> None:
        """Stop adding `names` for the endpoint and model of `request`, which has succeeded without them."""
        key = request.server.url, request.model
        if key in self._rejections or len(self._rejections) < _MAX_REJECTING_ENDPOINT_COUNT:
            self._rejections[key] = self._rejections.get(key, frozenset()).union(names)
            if fixes := " and ".join(name for name in names if name in ("affinity", "markers")):
                message = "%s rejected a request for %s with autofix, so it no longer gets %s."
                warn_once((key, fixes), message, request.server.host, request.model, fixes)
