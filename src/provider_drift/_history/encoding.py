"""The stored format: key prefixes and MessagePack values. A change here needs a new `FORMAT_VERSION`."""

from array import array
from typing import Any

import msgspec
from msgspec import Struct

from provider_drift._history.store import CacheEntry, CacheKey

# A key is one of these, followed by an 8-byte keyed hash.
CHECKPOINT_PREFIX = b"c"
"""A map of `StoredEntry` by cache key, and of `PendingRequest` by request ID."""
INDEX_PREFIX = b"i"
"""The key of the latest `IndexedPrompt` that has this index key."""
PROMPT_PREFIX = b"p"
TURN_PREFIX = b"t"
PROFILE_PREFIX = b"u"
"""A map of observed cache behavior and cost samples, by upstream and model."""


class StoredEntry(Struct, frozen=True, kw_only=True, gc=False, array_like=True):
    key: CacheKey
    entry: CacheEntry
    next_hashes: bytes
    """The prompt's block hashes after the checkpoint, up to the next checkpoint that all prompts have."""
    hit_bytes: int
    cached_tokens: int
    """What the prompt read of a prefix of exactly `hit_bytes`; 0 if unknown."""


def _decode_array(_: type, data: Any) -> array[int]:
    return array("I", data)


encode_value = msgspec.msgpack.Encoder(enc_hook=array.tobytes).encode


class ValueDecoder[T]:
    def __init__(self, value_type: type[T]) -> None:
        self._decode = msgspec.msgpack.Decoder(value_type, dec_hook=_decode_array).decode

    def decode_value(self, data: bytes | None) -> T | None:
        """Return None if `data` is absent or corrupt."""
        try:
            return self._decode(data) if data else None
        except msgspec.DecodeError, ValueError:
            return None
