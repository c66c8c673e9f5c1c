"""A request with additions, and the return to the app's own request if the server rejects it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from provider_drift._errors import suppress_errors
from provider_drift._invocation import Invocation
from provider_drift._records import AutofixInfo
from provider_drift._rewrite.additions import REJECTION_STATUS_CODES, AdditionName
from provider_drift._rewrite.rewriter import RequestRewriter, Rewrite


def is_rejection(response: Any) -> bool:
    return getattr(response, "status_code", None) in REJECTION_STATUS_CODES


@dataclass(slots=True, kw_only=True)
class ModifiedRequest:
    invocation: Invocation
    rewriter: RequestRewriter
    rewrite: Rewrite
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    body: Mapping[str, Any]
    original_body: Mapping[str, Any]
    original_info: AutofixInfo | None
    history_hash: bytes
    """The credential hash under which the history keeps the prompt."""
    suspects: list[AdditionName] = field(default_factory=list)

    @suppress_errors
    def prepare_resend(self, response: Any) -> bool:
        """Return whether `response` may reject an addition. If so, reset the call to the app's request."""
        if not is_rejection(response):
            return False
        self.suspects = self.rewrite.find_suspects(response.text if hasattr(response, "_content") else "")
        if not self.suspects:
            return False
        invocation = self.invocation
        invocation.hides_usage, invocation.autofix = False, self.original_info
        invocation.retry_count += 1
        invocation.discard_analysis()
        invocation.analyze_request(self.original_body, self.history_hash)
        return True

    def confirm_rejection(self) -> None:
        """Record that the app's request succeeded, which shows that an addition caused the error."""
        self.rewriter.record_rejection(self.invocation.request, self.suspects)
