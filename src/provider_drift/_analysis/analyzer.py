"""Looks each call up in the history when it starts, and classifies and records it when it ends."""

import contextvars
import threading
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b

from msgspec.structs import replace

from provider_drift._analysis.causes import convert_provider_diagnostics, infer_cause, record_entry_age
from provider_drift._analysis.changes import ChangeSearch, has_new_content
from provider_drift._analysis.coverage import CoverageTracker
from provider_drift._analysis.evidence import CacheRead
from provider_drift._analysis.in_flight import Completion, Identity, InFlightRequest, Lookup
from provider_drift._analysis.process_history import ProcessHistory
from provider_drift._analysis.profile import CacheProfile, asks_for_long_ttl
from provider_drift._analysis.profile_registry import ProfileRegistry
from provider_drift._analysis.rules import CacheRule
from provider_drift._analysis.shared_history import SharedHistory
from provider_drift._analysis.shared_profiles import PROFILE_SYNC_SECONDS
from provider_drift._analysis.turns import hash_response_id, hash_turns
from provider_drift._history.checkpoints import MIN_SHARED_BYTES
from provider_drift._history.local import LocalStore
from provider_drift._history.store import CacheKey, PendingRequest, TurnRecord
from provider_drift._pricing.calculator import CostCalculator
from provider_drift._pricing.price import Price
from provider_drift._pricing.reported_rates import build_cost_sample
from provider_drift._prompts.fingerprint import HASH_SIZE_BYTES, compute_fingerprint
from provider_drift._prompts.segments import ParsedPrompt
from provider_drift._records import AnalysisResult, CacheMiss, Outcome, RequestInfo, ResponseInfo, Route
lazy from provider_drift._history.redis import RedisStore


class CacheAnalyzer:
    def __init__(
        self,
        prices: Mapping[str, Price],
        rules: Mapping[str, CacheRule],
        history_bytes: int,
        history_store: str = "memory",
        thread_context: contextvars.Context | None = None,
    ) -> None:
        """`history_store` is "memory", "local" or a Redis URL, whose thread runs in `thread_context`."""
        self.calculator = CostCalculator(prices)
        self._history = ProcessHistory(history_bytes)
        self._coverage = CoverageTracker()
        self._profiles = ProfileRegistry(rules)
        self._lock = threading.RLock()  # reentrant, since a signal handler may make a call
        self._shared: SharedHistory | None = None
        if history_bytes and history_store != "memory":
            store = (
                LocalStore(history_bytes)
                if history_store == "local"
                else RedisStore(history_store, thread_context)
            )
            self._shared = SharedHistory(
                store, self._profiles.shared, self._history.change_index.find_prompts
            )

    def flush_history(self, timeout_seconds: float) -> bool:
        """Wait for the pending writes to the shared history, and return whether they have ended."""
        return not self._shared or self._shared.store.flush_writes(timeout_seconds)

    def close_history(self) -> None:
        if self._shared:
            self._shared.store.close()

    def start_request(
        self, request: RequestInfo, credential_hash: bytes, prompt: ParsedPrompt, now: float
    ) -> InFlightRequest | None:
        """Look `prompt` up in the history. Return None if it has no fingerprint."""
        shared = self._shared
        identity = _build_identity(request, credential_hash, shared.store.secret if shared else b"")
        if not (fingerprint := compute_fingerprint(prompt, identity.namespace)):
            return None
        turn_key, previous_turn_key = hash_turns(prompt, fingerprint, identity.endpoint_key)
        is_chained = bool(prompt.previous_response_id)
        in_flight = InFlightRequest(
            identity=identity,
            fingerprint=fingerprint,
            pending=PendingRequest(fingerprint=fingerprint, start_time=now),
            fields=prompt.fields,
            message_indexes=[segment.message_index for segment in prompt.segments],
            has_default_ttl_marker=prompt.has_default_ttl_marker,
            is_chained=is_chained,
            is_shared=is_chained or fingerprint.size_bytes >= MIN_SHARED_BYTES,
            turn_key=turn_key,
            previous_turn_key=previous_turn_key,
        )
        with self._lock:
            in_flight.lookup = self._history.look_up(in_flight)
        if shared and in_flight.is_shared:
            if shared.store.is_remote:  # its result may arrive too late
                self._search_changes(in_flight, prompt)
            shared.start_lookup(in_flight, prompt)
        self._search_changes(in_flight, prompt)
        return in_flight

    def _search_changes(self, request: InFlightRequest, prompt: ParsedPrompt) -> None:
        """Search this process's history, unless a search has run or is not needed."""
        lookup, fingerprint = request.lookup, request.fingerprint
        if not lookup.has_searched_changes and has_new_content(
            fingerprint, lookup.matched_bytes, lookup.is_continuation
        ):
            search = ChangeSearch(
                prompt, fingerprint, request.identity.namespace, lookup.matched_bytes, lookup.is_continuation
            )
            change = search.find_change(self._history.change_index.find_prompts(search.keys))
            request.lookup = replace(
                lookup, has_searched_changes=True, indexed_prompt=search.indexed_prompt, change=change
            )

    def record_first_token(self, request: InFlightRequest, route: Route, now: float) -> None:
        request.pending.first_token_time, request.pending.route = now, route
        if self._shared and request.pending_location:
            self._shared.store.submit_job(self._shared.update_pending(request))

    def finish_request(
        self,
        request: RequestInfo,
        response: ResponseInfo,
        in_flight: InFlightRequest | None,
        is_served: bool,
        now: float,
    ) -> AnalysisResult:
        outcome: Outcome | None = None
        miss = waste_usd = completion = shared_profile = uncached_call = has_cache_discount = None
        route, namespace, fingerprint, shared = (response.upstream, response.model), 0, None, None
        if in_flight:
            namespace, fingerprint = in_flight.identity.namespace, in_flight.fingerprint
            shared = self._shared if in_flight.is_shared else None
            if shared and in_flight.repeated_prefix_hash and response.usage:
                with self._lock:
                    profile = self._profiles.get_profile(request, response, namespace)
                shared.complete_lookup(in_flight, profile.build_cache_key(fingerprint, route))
        with self._lock:
            if in_flight:
                self._history.remove_request(in_flight, route, is_served and not response.is_replayed, now)
            if response.is_replayed:
                outcome = None if request.api == "embeddings" else "replayed"
            elif response.usage or is_served:
                profile = self._profiles.get_profile(request, response, namespace)
                outcome = _get_outcome(request, response, profile)
                had_hits, is_learning = profile.has_hits, False
                if response.usage:
                    profile.record_usage(response.usage, fingerprint)
                miss, completion = self._classify_miss(request, response, in_flight, profile, outcome)
                if sample := build_cost_sample(response, now):
                    is_learning = profile.rates.add_sample(sample)
                    if miss:
                        waste_usd = self._profiles.calculate_waste(
                            request, response, namespace, profile, sample, miss
                        )
                    uncached_call = profile.rates.find_uncached_call(sample)
                    if outcome == "hit":
                        has_cache_discount = profile.rates.check_cache_discount(sample)
                if shared and (
                    is_learning
                    or profile.has_hits > had_hits
                    or abs(now - profile.published_time) > PROFILE_SYNC_SECONDS
                ):
                    shared_profile = profile.build_shared_profile(route, now)
        if shared and in_flight:
            shared.finish_request(in_flight, completion, shared_profile)
        result = self.calculator.price_call(
            request,
            response,
            outcome=outcome,
            miss=miss,
            waste_usd=waste_usd,
            has_long_ttl=bool(fingerprint and asks_for_long_ttl(fingerprint)),
            has_mixed_ttls=bool(in_flight and in_flight.has_default_ttl_marker),
            now=now,
            uncached_call=uncached_call,
        )
        return (
            result if has_cache_discount is None else replace(result, has_cache_discount=has_cache_discount)
        )

    def _classify_miss(
        self,
        request: RequestInfo,
        response: ResponseInfo,
        in_flight: InFlightRequest | None,
        profile: CacheProfile,
        outcome: Outcome | None,
    ) -> tuple[CacheMiss | None, Completion | None]:
        """Infer the cause, then add the prompt to this process's history."""
        usage, miss, hit = response.usage, None, (0, 0)
        has_count = outcome in ("hit", "miss")
        input_tokens = usage.input_tokens if usage and has_count and not usage.is_multi_pass else None
        cached_tokens = (usage and usage.cache_read_tokens) or 0
        if has_count and response.diagnostics:
            miss = convert_provider_diagnostics(response.diagnostics, in_flight.lookup if in_flight else None)
        elif input_tokens and not cached_tokens and input_tokens < profile.minimum_tokens:
            miss = CacheMiss(cause="too_short")
        if in_flight is None or in_flight.pending.cache_write_skipped:
            return miss, None

        key = profile.build_cache_key(in_flight.fingerprint, (response.upstream, response.model))
        lookup = in_flight.lookup  # read once, since a background lookup may replace it
        if usage and input_tokens:
            read = CacheRead(
                request=in_flight,
                lookup=lookup,
                key=key,
                covering_entry=lookup.get_covering_entry(key),
                profile=profile,
                input_tokens=input_tokens,
                cached_tokens=cached_tokens,
                written_tokens=usage.cache_write_tokens,
                unseen_calls=self._coverage.update_coverage(in_flight, lookup, key, cached_tokens),
            )
            hit = record_entry_age(read)
            if not (miss or response.diagnostics):
                miss = infer_cause(read)
        completion = _build_completion(request, response, in_flight, lookup, profile, key, hit)
        self._history.insert(in_flight, completion)
        return miss, completion


def _build_completion(
    request: RequestInfo,
    response: ResponseInfo,
    in_flight: InFlightRequest,
    lookup: Lookup,
    profile: CacheProfile,
    key: CacheKey,
    hit: tuple[int, int],
) -> Completion:
    fingerprint, identity, pending = in_flight.fingerprint, in_flight.identity, in_flight.pending
    entry = profile.build_cache_entry(
        fingerprint, pending.first_token_time or pending.start_time, response.usage
    )
    if lookup.indexed_prompt:
        lookup.indexed_prompt.time = entry.time
    response_key = None
    if request.api == "responses" and response.id:
        response_key = hash_response_id(response.id, identity.endpoint_key)
    turn = TurnRecord(
        account_hash=identity.account_hash,
        request_model=identity.model,
        header_hashes=fingerprint.header_hashes,
        key=key,
        time=entry.time,
        ttl_seconds=entry.ttl_seconds,
        input_tokens=entry.input_tokens,
    )
    return Completion(
        key=key,
        entry=entry,
        hit=hit,
        indexed_prompt=lookup.indexed_prompt,
        turn=turn,
        response_key=response_key,
    )


@lru_cache(maxsize=512)
def _build_identity(request: RequestInfo, credential_hash: bytes, store_secret: bytes) -> Identity:
    def hash_values(*values: object) -> int:
        return int.from_bytes(blake2b(repr(values).encode(), digest_size=HASH_SIZE_BYTES).digest())

    # A router in the client sends one group's calls to several endpoints and models.
    endpoint = None if request.model_group else (request.server.url, request.api)
    model = request.model_group or request.model
    return Identity(
        namespace=hash_values(endpoint, credential_hash, model),
        endpoint_key=hash_values(endpoint, store_secret),
        account_hash=hash_values(credential_hash) % 2**32,
        model=model,
    )


def _get_outcome(request: RequestInfo, response: ResponseInfo, profile: CacheProfile) -> Outcome | None:
    usage = response.usage
    if request.api == "embeddings":
        return None
    if usage is None:
        return "no_usage" if response.is_complete else None
    if usage.cache_read_tokens is not None:
        return "hit" if usage.cache_read_tokens else "miss"
    omits_zero = (
        profile.reports_reads or request.server.omits_zero_counts or response.server_software == "groq"
    )
    # A running total may get its cache count only in the last event.
    return "miss" if omits_zero and response.is_complete and usage.input_tokens is not None else "unreported"
