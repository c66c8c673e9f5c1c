"""A size-limited mapping for the rewriters' in-memory state."""

from collections import OrderedDict


class LruDict[K, V](OrderedDict[K, V]):
    """Evicts the least recently stored entry above `capacity` entries. The caller holds a lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def store_value(self, key: K, value: V) -> V:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._capacity:
            self.popitem(last=False)
        return value
