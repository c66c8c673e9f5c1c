"""Indexes recent prompts by hashes that do not change when their text moves."""

from collections import deque
from collections.abc import Iterable

from msgspec import Struct

from provider_drift._prompts.fingerprint import PromptFingerprint

_PROMPT_BYTES, _INDEX_KEY_BYTES = 900, 170


class IndexedPrompt(Struct, kw_only=True, eq=False, gc=False, array_like=True):
    fingerprint: PromptFingerprint
    index_keys: dict[int, int]
    """Keyed hashes. An anchor maps to its offset in the prompt, and any other key to 0."""
    follows_template: bool = False
    """The prompt repeats the previous one after a small change, or is the first of its namespace."""
    repeat_count: int = 0
    """How many prompts in a row, up to this one, mostly repeat the previous one after a change."""
    time: float = 0.0
    tool_hashes: bytes = b""
    """The result of `hash_tools`."""


class ChangeIndex:
    def __init__(self, max_bytes: int) -> None:
        self.size_bytes = 0
        self._max_bytes = max_bytes
        self._prompts_by_age: deque[IndexedPrompt] = deque()
        self._prompts_by_key: dict[int, IndexedPrompt] = {}

    def find_prompts(self, keys: Iterable[int]) -> dict[int, IndexedPrompt]:
        """Return the latest prompt for each of `keys` that has one."""
        return {key: prompt for key in keys if (prompt := self._prompts_by_key.get(key))}

    def insert(self, prompt: IndexedPrompt) -> None:
        self._prompts_by_age.append(prompt)
        self._prompts_by_key |= dict.fromkeys(prompt.index_keys, prompt)
        self.size_bytes += _estimate_size_bytes(prompt)
        while self.size_bytes > self._max_bytes:
            oldest = self._prompts_by_age.popleft()
            self.size_bytes -= _estimate_size_bytes(oldest)
            for key in oldest.index_keys:
                if self._prompts_by_key.get(key) is oldest:
                    del self._prompts_by_key[key]


def _estimate_size_bytes(prompt: IndexedPrompt) -> int:
    hash_bytes = len(prompt.fingerprint.block_hashes) + len(prompt.fingerprint.segment_hashes)
    key_bytes = _INDEX_KEY_BYTES * len(prompt.index_keys)
    return _PROMPT_BYTES + hash_bytes * 3 // 2 + key_bytes + len(prompt.tool_hashes)
