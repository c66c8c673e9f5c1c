"""The changes that rewriters make to a request, independent of the client."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from provider_drift._records import Autofix

REJECTION_STATUS_CODES = (400, 422)

type AdditionName = Autofix | Literal["usage", "metadata"]


class RequestAdditions(Struct, kw_only=True, gc=False):
    headers: dict[str, str] = {}
    body: dict[str, Any] = {}
    """Top-level fields, each of which replaces the request's own."""
    keywords: tuple[str, ...] = ()
    """Lowercase names, one of which an error that rejects these additions is likely to contain."""


def merge_additions(additions: Iterable[RequestAdditions]) -> RequestAdditions:
    merged = RequestAdditions()
    for each in additions:
        merged.headers |= each.headers
        merged.body |= each.body
    return merged
