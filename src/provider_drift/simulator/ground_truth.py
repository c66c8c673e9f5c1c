"""Determines each call's actual miss cause from all the requests that the gateway received."""

from collections.abc import Sequence
from dataclasses import dataclass

from .cache import PrefixCache, PrefixTable
from .prompt import PrefixHashes, Prompt
from .request import Request
from .upstream import Upstream


@dataclass(frozen=True, kw_only=True)
class GroundTruth:
    id: str
    model: str
    upstream: str
    replica_index: int
    input_tokens: int
    output_tokens: int
    read_tokens: int
    written_tokens: int
    readable_tokens: int  # what this upstream would have read in the absence of any miss cause
    cause: str | None  # None for embeddings and for a full hit
    input_cost: float
    output_cost: float
    waste: float  # USD above the cost of reading `readable_tokens` on the same upstream
    delay_seconds: float  # time to first token, before multiplication by `time_scale`

    @property
    def cost(self) -> float:
        return self.input_cost + self.output_cost

    @property
    def missed_tokens(self) -> int:
        return self.readable_tokens - self.read_tokens if self.cause else 0


@dataclass(frozen=True, eq=False, kw_only=True)
class HashedRequest:
    """A routed request, with a prefix hash at every offset that any upstream could read."""

    upstream: Upstream
    prompt: Prompt
    settings: bytes
    cache_hashes: PrefixHashes  # include `settings`, unlike the other hashes
    content_hashes: PrefixHashes
    baseline: Prompt | None  # see `Gateway.register_baseline`
    baseline_hashes: PrefixHashes


def select_hashes(hashes: PrefixHashes, offsets: Sequence[int]) -> PrefixHashes:
    return {offset: hashes[offset] for offset in offsets}


class GroundTruthTracker:
    def __init__(self, upstreams: Sequence[Upstream]) -> None:
        self._histories = {upstream: PrefixCache(upstream.lifetime) for upstream in upstreams}
        self._settings_by_content = PrefixTable[bytes](300_000)
        self._in_flight: set[HashedRequest] = set()

    def hash_request(
        self, upstream: Upstream, request: Request, prompt: Prompt, baseline: Prompt | None
    ) -> HashedRequest:
        def hash_prompt(prompt: Prompt, settings: bytes = b"") -> PrefixHashes:
            offsets = {offset for other in self._histories for offset in other.get_read_offsets(prompt)}
            return prompt.hash_prefixes(request.model.encode() + b"\0" + settings, offsets)

        settings = request.encode_settings()
        return HashedRequest(
            upstream=upstream,
            prompt=prompt,
            settings=settings,
            cache_hashes=hash_prompt(prompt, settings),
            content_hashes=hash_prompt(prompt),
            baseline=baseline,
            baseline_hashes=hash_prompt(baseline) if baseline else {},
        )

    def start_request(self, request: HashedRequest, read_tokens: int, now: float) -> tuple[str | None, int]:
        """Mark `request` as in flight, and return its `cause` and `readable_tokens`."""
        classification = self._classify_miss(request, read_tokens, now)
        self._in_flight.add(request)
        return classification

    def finish_request(self, request: HashedRequest, read_tokens: int, now: float) -> None:
        self._in_flight.discard(request)
        stored_hashes = self._select_stored(request.prompt, request.cache_hashes, read_tokens)
        self._histories[request.upstream].set_all(stored_hashes, now)
        variants = (request.prompt, request.content_hashes), (request.baseline, request.baseline_hashes)
        for prompt, hashes in variants:
            if prompt:
                lacks_marker = request.upstream.lacks_marker(prompt)
                keys = hashes.values() if lacks_marker else self._select_stored(prompt, hashes)
                self._settings_by_content.set_all(keys, request.settings)

    def _select_stored(self, prompt: Prompt, hashes: PrefixHashes, read_tokens: int = 0) -> list[int]:
        """Return the hashes that any upstream would write or renew, for lookups at each one's offsets."""
        offsets = {offset for upstream in self._histories for offset in upstream.get_write_offsets(prompt)}
        return [value for offset, value in hashes.items() if offset in offsets or offset == read_tokens]

    def _classify_miss(self, request: HashedRequest, read_tokens: int, now: float) -> tuple[str | None, int]:
        upstream, histories = request.upstream, self._histories.values()
        offsets = upstream.get_read_offsets(request.prompt)
        if not offsets:
            return "too_short", 0
        content_hashes = select_hashes(request.content_hashes, offsets)
        if upstream.lacks_marker(request.prompt):
            repeated_tokens = self._settings_by_content.match_prefix(content_hashes)
            return "marker_missing" if repeated_tokens else "cold", repeated_tokens

        def exceeds_tolerance(tokens: int, reference_tokens: int) -> bool:
            """A partial loss counts from one block, or from 64 tokens where blocks are smaller."""
            return tokens - reference_tokens >= (max(upstream.block_tokens, 64) if reference_tokens else 1)

        hashes = select_hashes(request.cache_hashes, offsets)
        local_tokens = self._histories[upstream].match_unexpired(hashes, now)
        unexpired_tokens = max(history.match_unexpired(hashes, now) for history in histories)
        other_settings_tokens = self._settings_by_content.match_prefix(
            content_hashes, lambda settings: settings != request.settings
        )
        # Per cause, in order of precedence: the tokens readable without it, and the count to exceed.
        evidence = {
            "concurrent": (self._match_in_flight(upstream, hashes), local_tokens),
            "upstream_changed": (unexpired_tokens, local_tokens),
            "expired": (max(history.match_prefix(hashes) for history in histories), local_tokens),
            "unexplained": (local_tokens, read_tokens),
            "settings_changed": (other_settings_tokens, read_tokens),
            "prefix_changed": (self._match_baseline(request), read_tokens),
        }
        readable_tokens = max(read_tokens, *(tokens for tokens, _ in evidence.values()))
        if read_tokens and not exceeds_tolerance(readable_tokens, read_tokens):
            return None, readable_tokens
        causes = (cause for cause, token_counts in evidence.items() if exceeds_tolerance(*token_counts))
        # If the losses exceed the tolerance only in total, select the cause with the longest prefix.
        fallback = max(evidence, key=lambda cause: evidence[cause][0]) if readable_tokens else "cold"
        return next(causes, fallback), readable_tokens

    def _match_in_flight(self, upstream: Upstream, hashes: PrefixHashes) -> int:
        matched_offsets = (
            offset
            for other in self._in_flight
            if other.upstream is upstream
            for offset in upstream.get_write_offsets(other.prompt)
            if hashes.get(offset) == other.cache_hashes[offset]
        )
        return max(matched_offsets, default=0)

    def _match_baseline(self, request: HashedRequest) -> int:
        if not request.baseline:
            return 0
        get_offsets = request.upstream.get_read_offsets
        hashes = select_hashes(request.baseline_hashes, get_offsets(request.baseline))
        matched_tokens = self._settings_by_content.match_prefix(hashes)
        # A prefix change can alter the length of the prompt, but not that of its unmatched suffix.
        max_offset = matched_tokens and len(request.prompt) - (len(request.baseline) - matched_tokens)
        return max((offset for offset in get_offsets(request.prompt) if offset <= max_offset), default=0)
