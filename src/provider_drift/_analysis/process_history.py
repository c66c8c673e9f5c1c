"""The history in this process's memory."""

from collections import OrderedDict

from provider_drift._analysis.in_flight import Completion, InFlightRequest, Lookup, PendingRequests
from provider_drift._analysis.turns import select_previous_turn
from provider_drift._history.change_index import ChangeIndex
from provider_drift._history.memory import PrefixTree
from provider_drift._history.store import TurnRecord
from provider_drift._records import Route

_TURN_BYTES = 500


class ProcessHistory:
    """The caller holds the analyzer's lock."""

    def __init__(self, max_bytes: int) -> None:
        self._tree = PrefixTree(max_bytes * 9 // 16)
        self.change_index = ChangeIndex(max_bytes * 5 // 16)
        self._pending_requests = PendingRequests()
        self._turns: OrderedDict[bytes, TurnRecord] = OrderedDict()
        self._max_turn_count = max_bytes * 2 // 16 // _TURN_BYTES

    def look_up(self, request: InFlightRequest) -> Lookup:
        """Register `request` as pending, and return all but its prefix change."""
        previous_turn = select_previous_turn(request, self._turns.get)
        if request.is_chained:
            return Lookup(previous_turn=previous_turn, has_searched_changes=True)
        matches, is_continuation = self._tree.match_prefix(request.fingerprint)
        return Lookup(
            matches=matches,
            matched_bytes=matches[-1].matched_bytes if matches else 0,
            is_continuation=is_continuation,
            concurrent_requests=self._pending_requests.add_request(request.pending),
            previous_turn=previous_turn,
        )

    def remove_request(self, request: InFlightRequest, route: Route, is_cached: bool, now: float) -> None:
        """Unregister `request`, and tell the requests that reference it how it ended."""
        pending, request.is_finished = request.pending, True
        if not request.is_chained:
            self._pending_requests.remove_request(pending)
        pending.route, pending.first_token_time = route, pending.first_token_time or now
        pending.cache_write_skipped = not is_cached

    def insert(self, request: InFlightRequest, completion: Completion) -> None:
        if not request.is_chained:
            self._tree.insert(request.fingerprint, completion.key, completion.entry, *completion.hit)
        if completion.indexed_prompt:
            self.change_index.insert(completion.indexed_prompt)
        for key in (request.turn_key, completion.response_key):
            if key:
                self._turns[key] = completion.turn
                self._turns.move_to_end(key)
        while len(self._turns) > self._max_turn_count:
            self._turns.popitem(last=False)
