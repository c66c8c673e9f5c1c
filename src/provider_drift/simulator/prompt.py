"""Renders a request as the token sequence of a model's input."""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from .request import Request

IMAGE_TOKENS = 765

# Approximates real tokenizers: about 5 bytes per token for text, 3 for JSON and 2 to 3 for numbers.
_TOKEN_PATTERN = re.compile(r" ?[A-Za-z]{1,8}|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,2}|\s{1,8}|.")
_MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")
_IMAGE_TYPES = ("image_url", "input_image", "image")

type PrefixHashes = dict[int, int]  # token count n -> hash of the first n tokens, in ascending order of n


@dataclass(frozen=True, kw_only=True)
class Prompt:
    tokens: array[int]
    part_ends: list[int]
    marker_offsets: list[int]

    def __len__(self) -> int:
        return len(self.tokens)

    def hash_prefixes(self, key: bytes, offsets: Iterable[int]) -> PrefixHashes:
        hasher, tokens = xxhash.xxh3_64(key), memoryview(self.tokens)
        hashes, start = {}, 0
        for end in sorted(offsets):
            hasher.update(tokens[start:end])
            hashes[end] = hasher.intdigest()
            start = end
        return hashes


def tokenize(value: object) -> list[str]:
    return _TOKEN_PATTERN.findall(value if isinstance(value, str) else _encode_json(value))


def render_prompt(request: Request) -> Prompt:
    tokens = array("q")
    part_ends, marker_offsets = [], []
    for part, has_marker in _tokenize_request(request):
        tokens.extend(map(hash, part))
        part_ends.append(len(tokens))
        if has_marker:
            marker_offsets.append(len(tokens))
    if request.cache_control:
        marker_offsets.append(len(tokens))
    return Prompt(tokens=tokens, part_ends=part_ends, marker_offsets=marker_offsets)


def _tokenize_request(request: Request) -> Iterator[tuple[list[str], bool]]:
    for tool in request.tools or ():
        yield tokenize(_omit_fields(tool, *_MARKER_FIELDS)), _has_marker(tool)
    if system := request.instructions or request.system:
        yield from _tokenize_message({"role": "system", "content": system})
    if request.prompt:
        yield tokenize(request.prompt), False
    items = request.messages or request.input or []
    for item in [items] if isinstance(items, str) else items:
        yield from _tokenize_message(item if isinstance(item, dict) else {"role": "user", "content": item})


def _tokenize_message(message: dict[str, Any]) -> Iterator[tuple[list[str], bool]]:
    header_tokens = ["<start>", str(message.get("role")), "<body>"]
    if other_fields := _omit_fields(message, "role", "content", "output", "type", *_MARKER_FIELDS):
        header_tokens += tokenize(other_fields)
    content = message.get("content") or message.get("output") or ""
    parts = content if isinstance(content, list) else [content]
    for index, part in enumerate(parts):
        has_marker = _has_marker(part) or (index == len(parts) - 1 and _has_marker(message))
        yield header_tokens + _tokenize_part(part), has_marker
        header_tokens = []


def _tokenize_part(part: object) -> list[str]:
    if not isinstance(part, dict):
        return tokenize(part)
    content = _omit_fields(part, *_MARKER_FIELDS)
    if content.get("type") in _IMAGE_TYPES:
        return [_encode_json(content)] * IMAGE_TOKENS
    return tokenize(content.get("text", content))


def _has_marker(part: object) -> bool:
    return isinstance(part, dict) and any(part.get(name) for name in _MARKER_FIELDS)


def _omit_fields(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names and value is not None}


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
