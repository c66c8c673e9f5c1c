"""The in-memory prefix history: a radix tree of block hashes that evicts the least recently used leaf.

A lookup visits one node for each offset at which earlier prompts diverge from this one.
"""

from collections import OrderedDict

from msgspec.structs import replace

from provider_drift._history.store import CacheEntry, CacheKey, PrefixMatch
from provider_drift._prompts.fingerprint import HASH_SIZE_BYTES, PromptFingerprint, count_common_blocks

MAX_ENTRIES_PER_PREFIX = 64
_NODE_BYTES, _ENTRY_BYTES = 900, 420
"""Measured upper bounds, including the tables that reference them."""


class _Node:
    __slots__ = ("cached_tokens", "children", "end", "entries", "hashes", "parent")

    def __init__(self, parent: _Node | None, hashes: bytes, entries: dict[CacheKey, CacheEntry]) -> None:
        self.parent, self.hashes, self.entries = parent, hashes, entries
        self.end: int = len(hashes) + (parent.end if parent else 0)
        """The length in bytes of all hashes from the root."""
        self.children: dict[bytes, _Node] = {}
        self.cached_tokens = 0


class PrefixTree:
    def __init__(self, max_bytes: int) -> None:
        self.size_bytes = 0
        self._max_bytes = max_bytes
        self._root = _Node(None, b"", {})
        self._nodes_by_age: OrderedDict[_Node, None] = OrderedDict()

    def match_prefix(self, fingerprint: PromptFingerprint) -> tuple[list[PrefixMatch], bool]:
        """Return the matches, shortest first, and whether the prompt only appends to an earlier one."""
        hashes, ends, node = fingerprint.block_hashes, fingerprint.block_ends, self._root
        matches: list[PrefixMatch] = []
        while child := node.children.get(hashes[node.end : node.end + HASH_SIZE_BYTES]):
            entries = child.entries.copy()
            if not hashes.startswith(child.hashes, node.end):
                count = node.end // HASH_SIZE_BYTES + count_common_blocks(hashes[node.end :], child.hashes)
                return [*matches, PrefixMatch(matched_bytes=ends[count], entries=entries)], False
            node, size = child, ends[child.end // HASH_SIZE_BYTES]
            matches.append(PrefixMatch(matched_bytes=size, entries=entries, cached_tokens=node.cached_tokens))
        return matches, bool(matches) and not node.children

    def insert(
        self,
        fingerprint: PromptFingerprint,
        key: CacheKey,
        entry: CacheEntry,
        hit_bytes: int = 0,
        cached_tokens: int = 0,
    ) -> None:
        """Add a prompt. A nonzero `cached_tokens` is what it read of a prefix of exactly `hit_bytes`."""
        hashes, node = fingerprint.block_hashes, self._root
        while True:
            size_bytes = fingerprint.block_ends[node.end // HASH_SIZE_BYTES]
            # Keep the minimum: another process may have cached a longer prefix.
            if cached_tokens and size_bytes == hit_bytes and not 0 < node.cached_tokens <= cached_tokens:
                node.cached_tokens = cached_tokens
            if node.end == len(hashes):
                break
            child = node.children.get(hashes[node.end : node.end + HASH_SIZE_BYTES])
            if child is None:
                node = self._extend_leaf(node, hashes[node.end :], size_bytes)
                break
            if not hashes.startswith(child.hashes, node.end):
                child = self._split_node(node, child, fingerprint)
            node = child
        # Update children before parents, so that the oldest node is always a leaf.
        while node.parent:
            if node.entries.pop(key, None) is None:
                if len(node.entries) < MAX_ENTRIES_PER_PREFIX:
                    self.size_bytes += _ENTRY_BYTES
                else:
                    del node.entries[next(iter(node.entries))]
            node.entries[key] = entry
            self._nodes_by_age.move_to_end(node)
            node = node.parent
        while self.size_bytes > self._max_bytes:
            self._evict_oldest()

    def _extend_leaf(self, node: _Node, hashes: bytes, size_bytes: int) -> _Node:
        """Append `hashes` to `node` if it is a leaf, so that a conversation stays one node."""
        if not node.parent or node.children:
            return self._add_child(node, hashes, {})
        for key, entry in node.entries.items():
            if entry.cacheable_bytes > size_bytes:  # it continued into an evicted child
                node.entries[key] = replace(entry, cacheable_bytes=size_bytes)
        node.hashes, node.end, node.cached_tokens = node.hashes + hashes, node.end + len(hashes), 0
        self.size_bytes += len(hashes)
        return node

    def _add_child(self, parent: _Node, hashes: bytes, entries: dict[CacheKey, CacheEntry]) -> _Node:
        node = parent.children[hashes[:HASH_SIZE_BYTES]] = _Node(parent, hashes, entries)
        self._nodes_by_age[node] = None
        self.size_bytes += _estimate_size_bytes(node)
        return node

    def _split_node(self, parent: _Node, node: _Node, fingerprint: PromptFingerprint) -> _Node:
        """Split `node` where `fingerprint` diverges from it, and return the common part."""
        length = count_common_blocks(fingerprint.block_hashes[parent.end :], node.hashes) * HASH_SIZE_BYTES
        common = self._add_child(parent, node.hashes[:length], node.entries)
        size_bytes = fingerprint.block_ends[common.end // HASH_SIZE_BYTES]
        self.size_bytes -= _estimate_size_bytes(node)
        node.parent, node.hashes = common, node.hashes[length:]
        node.entries = {key: each for key, each in node.entries.items() if each.cacheable_bytes > size_bytes}
        self.size_bytes += _estimate_size_bytes(node)
        common.children[node.hashes[:HASH_SIZE_BYTES]] = node
        return common

    def _evict_oldest(self) -> None:
        node, _ = self._nodes_by_age.popitem(last=False)
        assert node.parent
        del node.parent.children[node.hashes[:HASH_SIZE_BYTES]]
        self.size_bytes -= _estimate_size_bytes(node)


def _estimate_size_bytes(node: _Node) -> int:
    return _NODE_BYTES + len(node.hashes) + _ENTRY_BYTES * len(node.entries)
