"""Predicts which prefixes of a prompt will recur, from this process's earlier prompts and their usage.

A position is a number of segments. An opening is a prompt without a new assistant turn: the first call of a
conversation, or a new question after known examples. Any other prompt is a follow-up.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from msgspec import Struct

from provider_drift._analysis.rules import ResolvedCacheRule
from provider_drift._prompts.fingerprint import PromptFingerprint
from provider_drift._records import Usage
from provider_drift._rewrite.lru import LruDict

_BREAK_EVEN_PROBABILITY = 0.25 / 1.15
"""A write costs 0.25 more than plain input. A read saves 0.9."""
_WRITES_PER_READ = 4
"""The unread writes that one read pays for."""
_MAX_BUDGET = 12
_MISSES_PER_OPENING, _MAX_EXPECTED_MISS_COUNT = 8, 256
_DECAY_FACTOR = 0.97
_MIN_BYTES_PER_TOKEN = 2
_SAFE_LOOKBACK_BLOCK_COUNT = 18
"""The lookback is 20 blocks; a gateway's conversion can add some."""
_STORED_EDGE_COUNT = 24
"""Only this many positions at each end of a prompt are stored."""
_MIN_ONE_SHOT_OPENING_COUNT = 4


@dataclass(slots=True)
class WriteBudget:
    """How many more writes may go unread before speculation stops. Evidence of a read restarts it."""

    write_count: int

    def record_read(self) -> None:
        self.write_count = min(self.write_count + _WRITES_PER_READ, _MAX_BUDGET)

    def spend_write(self) -> bool:
        """Return whether the budget had a write left."""
        has_write, self.write_count = self.write_count > 0, max(self.write_count - 1, 0)
        return has_write


@dataclass(slots=True)
class TrafficProfile:
    """How the conversations of one kind of traffic behave."""

    growth_budget: WriteBudget = field(default_factory=lambda: WriteBudget(2))
    repeat_budget: WriteBudget = field(default_factory=lambda: WriteBudget(2))
    system_budget: WriteBudget = field(default_factory=lambda: WriteBudget(1))
    opening_count: float = 0
    second_turn_count: float = 0
    """Its ratio to `opening_count` is the same in any random sample of the calls, so in every worker."""
    opening_turn_count: int = 0
    """The assistant turns in the latest opening, such as few-shot examples."""
    expected_miss_count: int = 0
    """Second turns that may miss because their opening had no marker."""
    rewrite_score: int = 0
    """Positive if the app replaces the last message in the next turn, as when it drops retrieved context."""


@dataclass(slots=True, kw_only=True)
class SystemPromptState:
    first_conversation: bytes
    profile: TrafficProfile | None = None
    """Set once a second conversation has used the system prompt."""
    min_read_tokens: int | None = None
    """The smallest hit, which is taken to be the prefix that all conversations share."""


class Sighting(Struct, kw_only=True, gc=False):
    time: float
    count: int
    boundary: Literal["prompt_end", "history_end"] | None
    is_marked: bool


@dataclass(slots=True, kw_only=True)
class Forecast:
    fingerprint: PromptFingerprint
    system: SystemPromptState
    profile: TrafficProfile
    default_profile: TrafficProfile
    minimum_tokens: int
    min_position: int
    """Shorter prefixes are below the model's minimum."""
    positions: list[int] = field(default_factory=list)
    """Where a marker is expected to pay for its write, in order of priority."""
    is_one_shot: bool = False
    """The prompt shares a cacheable system prompt with other calls, which have had almost no follow-up."""
    has_new_system: bool = False
    previous_end_bytes: int | None = None
    """The size of the previous turn's prompt, if only the usage can show whether it was cached."""
    is_second_turn: bool = False

    def record_usage(self, usage: Usage) -> None:
        """Learn from the server's read count, which also reflects the calls of other workers."""
        read_tokens, min_read_tokens = usage.cache_read_tokens or 0, self.system.min_read_tokens
        if read_tokens:
            self.system.min_read_tokens = min(read_tokens, min_read_tokens or read_tokens)
            if self.has_new_system:
                self.default_profile.system_budget.record_read()
        if self.previous_end_bytes is None or not usage.input_tokens:
            return
        profile, fingerprint = self.profile, self.fingerprint
        if usage.input_tokens * self.previous_end_bytes < self.minimum_tokens * fingerprint.size_bytes:
            return  # the previous turn was too short to be cached
        if read_tokens and read_tokens != min_read_tokens:
            read_bytes = read_tokens / usage.input_tokens * fingerprint.size_bytes
            is_history_read = 2 * read_bytes > fingerprint.system_prompt_end + self.previous_end_bytes
            if is_history_read or read_tokens > (min_read_tokens or read_tokens):
                profile.growth_budget.record_read()
        elif self.is_second_turn and profile.expected_miss_count:
            profile.expected_miss_count -= 1
        else:
            profile.growth_budget.spend_write()


class RecurrenceTracker:
    """Holds hashes only. The caller holds a lock."""

    def __init__(self) -> None:
        self._sightings = LruDict[bytes, Sighting](20_000)
        self._systems = LruDict[bytes, SystemPromptState](2048)

    def forecast_prompt(
        self,
        fingerprint: PromptFingerprint,
        block_counts: list[int],
        conversation_digest: bytes,
        default_profile: TrafficProfile,
        rule: ResolvedCacheRule,
        now: float,
    ) -> Forecast:
        """Predict the recurring prefixes of a prompt, and record it. `block_counts` is by segment."""
        ends, flags = fingerprint.segment_ends, fingerprint.assistant_flags
        # A trailing assistant message is a prefill, which the next turn extends.
        end = len(flags.rstrip(b"\1"))
        system_end = fingerprint.find_segment(fingerprint.system_prompt_end)
        history_end, previous_end = flags.rfind(1, 0, end) + 1, fingerprint.find_turn_start(end)
        turn_count = flags.count(b"\0\1", 0, end)

        def get_sighting(position: int) -> Sighting | None:
            sighting = self._sightings.get(_hash_prefix(fingerprint, position))
            return sighting if sighting and now - sighting.time <= rule.ttl_seconds else None

        matched = next(filter(get_sighting, range(end, 0, -1)), 0)
        match, system_sighting = get_sighting(matched), get_sighting(system_end)
        system = self._get_system_state(
            _hash_prefix(fingerprint, system_end), conversation_digest, default_profile
        )
        profile = system.profile or default_profile
        forecast = Forecast(
            fingerprint=fingerprint,
            system=system,
            profile=profile,
            default_profile=default_profile,
            minimum_tokens=rule.minimum_tokens,
            min_position=max(1, bisect_left(ends, rule.minimum_tokens * _MIN_BYTES_PER_TOKEN)),
        )
        is_followup = matched < history_end
        if is_followup:
            forecast.is_second_turn = turn_count == profile.opening_turn_count + 1
            is_growing = _observe_followup(forecast, match, previous_end)
        else:  # a retry says nothing about how conversations continue
            is_growing = (matched < end or not turn_count) and _observe_opening(forecast, turn_count)
            forecast.is_one_shot = (
                system.profile is not None
                and system_end >= forecast.min_position
                and profile.opening_count >= _MIN_ONE_SHOT_OPENING_COUNT
                and profile.second_turn_count < _BREAK_EVEN_PROBABILITY * profile.opening_count
            )

        positions = forecast.positions
        if is_growing:
            positions.append(history_end if is_followup and profile.rewrite_score > 0 else end)
            if is_followup and sum(block_counts[previous_end : positions[0]]) > _SAFE_LOOKBACK_BLOCK_COUNT:
                positions.append(previous_end)
        if match and matched >= forecast.min_position and matched != system_end:
            is_within_lookback = is_growing and is_followup and match.boundary and matched == previous_end
            if not is_within_lookback and (is_growing or _expects_repeat(profile, match)):
                positions.append(matched)
        if system_end >= forecast.min_position and _expects_system(forecast, system_sighting):
            positions.append(system_end)
        if is_growing and is_followup and history_end not in positions:
            positions.append(history_end)  # free, and readable if the app replaces the last message

        edges = chain(
            range(1, min(end, _STORED_EDGE_COUNT)), range(end, max(end - _STORED_EDGE_COUNT, 0), -1)
        )
        for position in {*edges, system_end, history_end, matched} - {0}:
            earlier = get_sighting(position)
            is_history_end = is_followup and position == history_end
            sighting = Sighting(
                time=now,
                count=earlier.count + 1 if earlier else 1,
                boundary="prompt_end" if position == end else "history_end" if is_history_end else None,
                is_marked=position in positions,
            )
            self._sightings.store_value(_hash_prefix(fingerprint, position), sighting)
        return forecast

    def _get_system_state(
        self, prefix_hash: bytes, conversation_digest: bytes, default_profile: TrafficProfile
    ) -> SystemPromptState:
        system = self._systems.get(prefix_hash) or SystemPromptState(first_conversation=conversation_digest)
        if system.profile is None and system.first_conversation != conversation_digest:
            system.profile = TrafficProfile(expected_miss_count=default_profile.expected_miss_count)
        return self._systems.store_value(prefix_hash, system)


def _hash_prefix(fingerprint: PromptFingerprint, position: int) -> bytes:
    return fingerprint.get_prefix_hash(fingerprint.segment_ends[position])


def _observe_followup(forecast: Forecast, match: Sighting | None, previous_end: int) -> bool:
    """Return whether the next turn is expected to repeat this prompt's history."""
    profile = forecast.profile
    if forecast.is_second_turn:
        profile.second_turn_count = min(profile.second_turn_count + 1, profile.opening_count + 1)
    if match and match.boundary:
        profile.growth_budget.record_read()
        step = 1 if match.boundary == "history_end" else -1
        profile.rewrite_score = max(-2, min(profile.rewrite_score + step, 2))
    else:
        forecast.previous_end_bytes = forecast.fingerprint.segment_ends[previous_end]
    return profile.growth_budget.write_count > 0


def _observe_opening(forecast: Forecast, turn_count: int) -> bool:
    """Return whether a follow-up is likely enough to pay for a write of the whole prompt."""
    profile = forecast.profile
    profile.opening_turn_count = turn_count
    profile.opening_count = profile.opening_count * _DECAY_FACTOR + 1
    profile.second_turn_count *= _DECAY_FACTOR
    # Tools suggest an agent loop, until a second opening has had no follow-up.
    prior_count = _BREAK_EVEN_PROBABILITY if forecast.fingerprint.header_hashes[0] else 0
    is_likely = profile.second_turn_count + prior_count >= _BREAK_EVEN_PROBABILITY * profile.opening_count
    if is_likely and profile.growth_budget.write_count and profile.rewrite_score <= 0:
        return True
    # Another worker's opening can have its second turn here, so each opening accounts for several.
    profile.expected_miss_count = min(
        profile.expected_miss_count + _MISSES_PER_OPENING, _MAX_EXPECTED_MISS_COUNT
    )
    return False


def _expects_repeat(profile: TrafficProfile, match: Sighting) -> bool:
    """Return whether to mark a prefix that has occurred before. Some traffic repeats each exactly once."""
    if match.count == 2:
        profile.repeat_budget.record_read()
    return match.is_marked or match.count > 1 or profile.repeat_budget.spend_write()


def _expects_system(forecast: Forecast, sighting: Sighting | None) -> bool:
    """Return whether to mark the system prompt. A new one is marked while new ones tend to recur."""
    budget = forecast.default_profile.system_budget
    if sighting and sighting.count == 1:
        budget.record_read()
    forecast.has_new_system = sighting is None
    ends, system_end_bytes = forecast.fingerprint.segment_ends, forecast.fingerprint.system_prompt_end
    is_free = any(ends[each] > system_end_bytes for each in forecast.positions)  # a later marker writes it
    return sighting is not None or is_free or budget.spend_write()
