"""The cache, price and latency parameters of an upstream."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from .prompt import Prompt

MARKER_LOOKBACK_PART_COUNT = 20


@dataclass(frozen=True)
class Prices:
    """USD per million tokens. Cache writes are reported only where they have a price."""

    input: float = 1.0
    output: float = 4.0
    cache_read: float = 0.1
    cache_write: float | None = None

    def count_written_tokens(self, read_tokens: int, stored_tokens: int) -> int:
        return 0 if self.cache_write is None else max(0, stored_tokens - read_tokens)

    def calculate_input_cost(self, input_tokens: int, read_tokens: int, stored_tokens: int) -> float:
        written_tokens = self.count_written_tokens(read_tokens, stored_tokens)
        uncached_cost = (input_tokens - read_tokens - written_tokens) * self.input
        write_cost = written_tokens * (self.cache_write or 0)
        return (uncached_cost + read_tokens * self.cache_read + write_cost) / 1e6


@dataclass(frozen=True)
class Upstream:
    name: str
    slug: str = ""  # defaults to `name` in lowercase, with hyphens
    replicas: int = 1  # each has a separate cache; a call is routed to a random one
    caches: bool = True
    needs_marker: bool = False  # hits end at `cache_control` markers instead of block boundaries
    block_tokens: int = 64
    minimum_tokens: int = 1024
    lifetime: float = 300.0  # TTL in seconds, from an entry's last use
    prices: Prices = field(default_factory=Prices)
    latency: float = 0.0  # seconds to the first token, excluding prefill
    prefill_seconds: float = 0.0  # per 1,000 uncached tokens
    jitter: float = 0.0  # maximum relative deviation of a delay
    weight: float = 1.0  # relative share of load-balanced traffic

    def __post_init__(self) -> None:
        for name in ("replicas", "block_tokens", "weight"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}")
        if not self.slug:
            object.__setattr__(self, "slug", re.sub(r"\W+", "-", self.name.lower()))

    def has_name(self, name: str) -> bool:
        return name in (self.name, self.slug)

    def lacks_marker(self, prompt: Prompt) -> bool:
        return self.needs_marker and not prompt.marker_offsets

    def get_write_offsets(self, prompt: Prompt) -> Sequence[int]:
        """Return the token counts of the prefixes that a call writes to the cache."""
        if self.needs_marker:
            return self._filter_by_minimum(prompt.marker_offsets)
        first_offset = max(1, -(-self.minimum_tokens // self.block_tokens)) * self.block_tokens
        return range(first_offset, len(prompt) + 1, self.block_tokens)

    def get_read_offsets(self, prompt: Prompt) -> Sequence[int]:
        """Return the token offsets at which a hit can end: every part end if a required marker is absent."""
        if not self.needs_marker:
            return self.get_write_offsets(prompt)
        if not prompt.marker_offsets:
            return self._filter_by_minimum(prompt.part_ends)
        offsets: set[int] = set()
        for marker_offset in prompt.marker_offsets:
            index = prompt.part_ends.index(marker_offset)
            offsets.update(prompt.part_ends[max(0, index - MARKER_LOOKBACK_PART_COUNT) : index + 1])
        return self._filter_by_minimum(sorted(offsets))

    def _filter_by_minimum(self, offsets: Sequence[int]) -> list[int]:
        return [offset for offset in offsets if offset >= self.minimum_tokens]
