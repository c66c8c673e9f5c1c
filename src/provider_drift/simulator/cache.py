"""Size-limited tables, which bound the memory of a long-running gateway."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from .prompt import PrefixHashes


class BoundedDict[K, V](OrderedDict[K, V]):
    """Evicts the least recently written entry above `capacity` entries."""

    def __init__(self, capacity: int = 100_000) -> None:
        self._capacity = capacity

    def set_all(self, keys: Iterable[K], value: V) -> None:
        for key in keys:
            self[key] = value
            self.move_to_end(key)
        while len(self) > self._capacity:
            self.popitem(last=False)


class PrefixTable[V](BoundedDict[int, V]):
    def match_prefix(self, hashes: PrefixHashes, predicate: Callable[[V], bool] = lambda _: True) -> int:
        """Return the token count of the longest prefix whose entry satisfies `predicate`, or 0."""
        for token_count, prefix_hash in reversed(hashes.items()):
            if prefix_hash in self and predicate(self[prefix_hash]):
                return token_count
        return 0


class PrefixCache(PrefixTable[float]):
    """Maps a prefix hash to the time of its last use."""

    def __init__(self, ttl_seconds: float) -> None:
        super().__init__()
        self._ttl_seconds = ttl_seconds

    def match_unexpired(self, hashes: PrefixHashes, now: float) -> int:
        return self.match_prefix(hashes, lambda last_use_time: now - last_use_time <= self._ttl_seconds)
