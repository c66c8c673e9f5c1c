"""Counts the usage of a background response once, when the process that created it retrieves it."""

import re
from collections import OrderedDict
from functools import partial

from msgspec.structs import replace

from provider_drift import _state
from provider_drift._errors import suppress_errors
from provider_drift._fork import register_fork_hooks
from provider_drift._invocation import Invocation, start_invocation
from provider_drift._records import RequestInfo, ResponseInfo

MAX_PENDING_COUNT = 50_000
_RETRIEVAL_PATTERN = re.compile(r"get responses/([^/]+)|post responses/([^/]+)/cancel")
_pending: OrderedDict[str, tuple[RequestInfo, float]] = OrderedDict()
"""The request and start counter of each response whose usage has not been counted, by its ID."""


def track_response(creation: Invocation) -> None:
    creation.should_record = _add_if_pending


@suppress_errors
def _add_if_pending(creation: Invocation, response: ResponseInfo) -> bool:
    if response.id and not _is_final(response):
        _pending[response.id] = creation.request, creation.start_counter
        if len(_pending) > MAX_PENDING_COUNT:
            _pending.popitem(last=False)
    return True


def _is_final(response: ResponseInfo) -> bool:
    has_tokens = response.usage and (response.usage.input_tokens or response.usage.output_tokens)
    return bool(has_tokens or response.is_complete or response.error_type)


def _find_open_creation(response_id: str) -> Invocation | None:
    """Find a stream that the app has stopped reading but not closed."""
    for invocation in _state.active.open_invocations.copy() if _state.active else ():
        if isinstance(invocation, Invocation) and invocation.should_record is _add_if_pending:
            if invocation.get_response_id() == response_id:
                return invocation
    return None


def start_retrieval(method: str, path: str, is_streamed: bool) -> Invocation | None:
    """Return a follow-up if the request retrieves or cancels a response whose usage is not yet counted."""
    if not (match := _RETRIEVAL_PATTERN.fullmatch(f"{method.lower()} {path}")):
        return None
    response_id = match[1] or match[2]
    creation = _find_open_creation(response_id)
    entry = (creation.request, creation.start_counter) if creation else _pending.get(response_id)
    if not entry or not (retrieval := start_invocation(replace(entry[0], is_streamed=is_streamed), entry[1])):
        return None
    retrieval.should_record = partial(_claim_usage, response_id)
    return retrieval


@suppress_errors
def _claim_usage(response_id: str, retrieval: Invocation, response: ResponseInfo) -> bool:
    """Return True for only one retrieval of `response_id`: the first that has its final state."""
    if response.id != response_id or not _is_final(response) or not (response.usage or response.error_type):
        return False
    if creation := _find_open_creation(response_id):
        creation.finish()
    return _pending.pop(response_id, None) is not None


register_fork_hooks(after_in_child=_pending.clear)
