"""Hashes each tool of a prompt, so that two tool lists can be compared without their text."""

import struct
from collections.abc import Sequence
from typing import Any

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from provider_drift._prompts.segments import encode_sorted
from provider_drift._records import ChangeKind

_TOOL_HASHES = struct.Struct("4s4s")
"""Of a tool's name and of its definition."""
_MAX_CACHED_LIST_COUNT = 512
_hashes_by_list_hash: dict[int, bytes] = {}


def get_tool_name(tool: Any) -> str:
    """Return the name of a function or custom tool, or the type of a hosted one."""
    if type(tool) is not dict:
        return ""
    definition = tool.get("function") or tool.get("custom")
    return str((definition if type(definition) is dict else tool).get("name") or tool.get("type"))


def hash_tools(tools: Sequence[Any], namespace: int = 0) -> bytes:
    """Return a value that is independent of the order of `tools` and of their keys."""
    hashes = (
        _TOOL_HASHES.pack(
            xxh3_64_digest(get_tool_name(tool).encode(), namespace),
            xxh3_64_digest(encode_sorted(tool), namespace),
        )
        for tool in tools
    )
    return b"".join(sorted(hashes))


def get_tool_hashes(tools: Sequence[Any], list_hash: int, namespace: int) -> bytes:
    """Return `hash_tools`, cached by `list_hash`: the hash of the tools' segment under `namespace`."""
    if (hashes := _hashes_by_list_hash.get(list_hash)) is None:
        if len(_hashes_by_list_hash) >= _MAX_CACHED_LIST_COUNT:
            _hashes_by_list_hash.clear()
        hashes = _hashes_by_list_hash[list_hash] = hash_tools(tools, namespace)
    return hashes


def hash_tool_set(tool_hashes: bytes) -> int:
    return xxh3_64_intdigest(tool_hashes)


def classify_tool_change(old_hashes: bytes, new_hashes: bytes) -> ChangeKind:
    """Compare the `hash_tools` results of two different lists. A replaced tool counts as added."""
    if old_hashes == new_hashes:
        return "tools_reordered"
    old_names, new_names = (
        {name for name, _ in _TOOL_HASHES.iter_unpack(hashes)} for hashes in (old_hashes, new_hashes)
    )
    if new_names - old_names or len(new_hashes) > len(old_hashes):
        return "tool_added"
    return "tool_removed" if len(new_hashes) < len(old_hashes) else "text_edited"
