"""`autofix`: assigns a call to a group, and builds its affinity and marker additions."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from provider_drift._analysis.rules import CacheRule, ResolvedCacheRule, resolve_cache_rule
from provider_drift._errors import suppress_errors
from provider_drift._formats.registry import parse_prompt
from provider_drift._gateways.hints import MarkerHint
from provider_drift._gateways.registry import find_automatic_session_hint, find_hint
from provider_drift._prompts.fingerprint import compute_fingerprint
from provider_drift._prompts.segments import ParsedPrompt
from provider_drift._records import Autofix, AutofixInfo, CallRecord, RequestInfo, ResponseInfo
from provider_drift._rewrite.additions import RequestAdditions
from provider_drift._rewrite.conversation import Conversation, identify_conversation
from provider_drift._rewrite.lru import LruDict
from provider_drift._rewrite.markers import MarkerWriter, delegates_markers
from provider_drift._rewrite.recurrence import Forecast, RecurrenceTracker, TrafficProfile
from provider_drift._rewrite.routing import build_session_additions, has_app_routing

_MAX_CONVERSATION_COUNT = 20_000
_find_session_hint = lru_cache(maxsize=256)(find_automatic_session_hint)


@dataclass(slots=True, kw_only=True)
class _Endpoint:
    """What is known about one model at one base URL, in one workload."""

    rule: ResolvedCacheRule
    marker_hint: MarkerHint | None
    """None if the model caches without markers."""
    served_by: tuple[str | None, ...] = ()
    has_foreign_chains: bool = False
    """A call continued a response that this process has not seen, so it had no session ID."""
    profile: TrafficProfile = field(default_factory=TrafficProfile)


@dataclass(slots=True, kw_only=True)
class AutofixPlan:
    info: AutofixInfo
    additions: dict[Autofix, RequestAdditions] = field(default_factory=dict)
    on_record: Callable[[CallRecord], None]
    """References no prompt text, so it may live as long as a stream."""


class Autofixer:
    def __init__(
        self, fixes: frozenset[Autofix], holdout_share: float, rules: Mapping[str, CacheRule]
    ) -> None:
        self.fixes, self.holdout_share, self._rules = fixes, holdout_share, rules
        self._lock = threading.RLock()  # reentrant, since a signal handler may make a call
        self._tracker = RecurrenceTracker()
        self._endpoints = LruDict[tuple[str | None, ...], _Endpoint](1024)
        self._seen_conversations = LruDict[bytes, None](_MAX_CONVERSATION_COUNT)
        self._digests_by_response_id = LruDict[str, bytes](_MAX_CONVERSATION_COUNT)

    def plan_request(
        self,
        request: RequestInfo,
        body: Mapping[str, Any],
        headers: Mapping[str, Any],
        credential_hash: bytes,
        rejected_names: Collection[str],
        conversation: Conversation | None,
    ) -> AutofixPlan | None:
        """Return None if the conversation is unknown. `conversation` is set if a router has identified it."""
        if not (conversation := conversation or self._find_conversation(request, body)):
            return None
        with self._lock:
            is_new = conversation.digest not in self._seen_conversations
            self._seen_conversations.store_value(conversation.digest, None)
            endpoint = self._get_endpoint(request)
        group = conversation.assign_group(self.holdout_share)
        info = AutofixInfo(group=group, starts_conversation=is_new and conversation.is_first_turn)
        fixes = self.fixes.difference(rejected_names) if group == "treatment" else frozenset()
        session_hint = prompt = forecast = None
        if "affinity" in fixes and not has_app_routing(body, headers):
            session_hint = _find_session_hint(request.server.host, None, request.model, request.api)
        marker_hint = endpoint.marker_hint if "markers" in fixes and not delegates_markers(body) else None
        if marker_hint or (session_hint and session_hint.splits_shared_prefix):
            prompt = _parse_whole_prompt(request, body)
        namespace = hash((request.server.url, request.model, credential_hash)) % 2**64
        if prompt and (fingerprint := compute_fingerprint(prompt, namespace)):
            block_counts = [each.content_block_count for each in prompt.segments]
            with self._lock:
                forecast = self._tracker.forecast_prompt(
                    fingerprint,
                    block_counts,
                    conversation.digest,
                    endpoint.profile,
                    endpoint.rule,
                    time.time(),
                )

        plan = AutofixPlan(info=info, on_record=partial(self._record_call, conversation, endpoint, forecast))
        is_split_harmful = endpoint.has_foreign_chains or (forecast and forecast.is_one_shot)
        if session_hint and not (session_hint.splits_shared_prefix and is_split_harmful):
            session_id = conversation.derive_session_id(credential_hash)
            if additions := build_session_additions(session_hint, session_id, body, headers):
                plan.additions["affinity"] = additions
        if marker_hint and prompt and forecast and forecast.positions:
            writer = MarkerWriter(request.api, body, prompt, marker_hint)
            if writer.add_markers(forecast.positions, forecast.min_position):
                plan.additions["markers"] = writer.build_additions()
        return plan

    @suppress_errors
    def _record_call(
        self, conversation: Conversation, endpoint: _Endpoint, forecast: Forecast | None, call: CallRecord
    ) -> None:
        """Learn the model behind an alias, and whether the markers were read."""
        response = call.response
        if not call.is_served or response.is_replayed:
            return
        with self._lock:
            if call.request.api == "responses" and response.id:
                self._digests_by_response_id.store_value(response.id, conversation.digest)
            served_by = response.gateway, response.billing_provider, response.underlying_model, response.model
            if served_by != endpoint.served_by:
                endpoint.served_by = served_by
                endpoint.rule, endpoint.marker_hint = self._resolve_rule(call.request, response)
            if forecast and (usage := response.usage) and not usage.is_multi_pass:
                if call.autofix and "markers" in call.autofix.applied:
                    forecast.record_usage(usage)

    def _find_conversation(self, request: RequestInfo, body: Mapping[str, Any]) -> Conversation | None:
        if isinstance(response_id := body.get("previous_response_id"), str) and response_id:
            with self._lock:
                if digest := self._digests_by_response_id.get(response_id):
                    return Conversation(digest=digest, is_first_turn=False)
                self._get_endpoint(request).has_foreign_chains = True
            return None
        return identify_conversation(request.api, body)

    def _get_endpoint(self, request: RequestInfo) -> _Endpoint:
        key = request.server.url, request.api, request.model, request.workload
        if not (endpoint := self._endpoints.get(key)):
            rule, marker_hint = self._resolve_rule(request, ResponseInfo())
            endpoint = _Endpoint(rule=rule, marker_hint=marker_hint)
        return self._endpoints.store_value(key, endpoint)

    def _resolve_rule(
        self, request: RequestInfo, response: ResponseInfo
    ) -> tuple[ResolvedCacheRule, MarkerHint | None]:
        host, models = request.server.host, [each.lower() for each in (response.model, request.model) if each]
        rule = resolve_cache_rule(
            models,
            response.billing_provider or host,
            self._rules,
            underlying_model=response.underlying_model,
            server_software=response.server_software,
        )
        if rule.breakpoint_mode != "markers" or request.api == "completions":
            return rule, None
        model = response.underlying_model or " ".join(models)
        return rule, find_hint(MarkerHint, host=host, gateway=response.gateway, model=model, api=request.api)


def _parse_whole_prompt(request: RequestInfo, body: Mapping[str, Any]) -> ParsedPrompt | None:
    """Return None if the server holds part of the prompt, or if `body` is not JSON."""
    try:
        prompt = parse_prompt(request.api, body)
    except TypeError, ValueError, OverflowError, RecursionError:
        return None
    return prompt if prompt and not prompt.previous_response_id else None
