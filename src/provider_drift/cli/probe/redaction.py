"""Redacts credentials and prompt text from a gateway's error messages."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import unquote, urlsplit

from provider_drift.cli.environment import get_environment_variable
from provider_drift.cli.probe.target import HIDDEN, Target, list_private_segments

_SECRET_NAME_PATTERN = re.compile(r"auth|key$|token$|secret|pass|cookie|credential|^sig", re.IGNORECASE)
_WORD_PATTERN = re.compile(r"""[^\s"'`,;()<>\[\]{}]+""")
_NGRAM_CHARACTERS = 8
"""A substring of this length identifies a key, even if the server masked the remainder."""
_MIN_UNNAMED_SECRET_CHARACTERS = 12
_PLACEHOLDER = "\0"
# An escape sequence, an ASCII word, or one other character: some scripts have no spaces between words.
_TOKEN_PATTERN = re.compile(
    r"(?P<escape>\\+(?:u[0-9a-f]{4}|U[0-9a-f]{8}|x[0-9a-f]{2}|[nrt])|%[0-9a-f]{2}|&#?\w+;)"
    r"|[a-z0-9]+|[^\x00-\x7f]",
    re.IGNORECASE | re.ASCII,
)
_MAX_COINCIDENT_TOKEN_COUNT = 3
# Words that occur in any prompt and in error messages, and reveal nothing without their neighbors.
_COMMON_WORD_PATTERN = re.compile(
    r"[a-z]{1,2}|the|and|for|not|was|are|has|too|you|your|this|that|with|from|does|must|than|model|request"
    r"|error|invalid|input|tokens?|messages?|content|context|length|limit|rate|key|long|found",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Redactor:
    target: Target
    prefix: str
    is_custom_prefix: bool

    def redact_message(self, text: str) -> str:
        return self._redact_prefix(_redact_secrets(text, self.target)).replace(_PLACEHOLDER, HIDDEN)

    def _redact_prefix(self, text: str) -> str:
        """Replace each run of tokens that all occur in `prefix`, since an echo can be cut or escaped."""
        prefix, spans = self.prefix.lower(), []
        for is_in_prefix, run in groupby(
            _TOKEN_PATTERN.finditer(text), lambda token: bool(token["escape"]) or token[0].lower() in prefix
        ):
            tokens = list(run)
            is_private = self.is_custom_prefix and not all(
                _COMMON_WORD_PATTERN.fullmatch(token[0]) for token in tokens
            )
            if is_in_prefix and (is_private or len(tokens) > _MAX_COINCIDENT_TOKEN_COUNT):
                spans.append((tokens[0].start(), tokens[-1].end()))
        for start, end in reversed(spans):
            text = f"{text[:start]}{_PLACEHOLDER}{text[end:]}"
        return text


def _redact_secrets(text: str, target: Target) -> str:
    """Replace each word of `text` that shares an n-gram with a secret, or contains a shorter secret."""
    path_segments = list_private_segments(urlsplit(target.url).path)
    secrets = [
        target.api_key or "",
        *map(
            get_environment_variable,
            ("GW_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ),
        *(target.basic_auth or ()),
        *path_segments,
        *map(unquote, path_segments),
        *(
            value
            for value in (*target.headers.values(), *target.query.values())
            if len(value) >= _MIN_UNNAMED_SECRET_CHARACTERS and value[0] != "{"
        ),
        *_find_secrets([target.query, target.headers, target.extra_body]),
    ]
    words = {word for secret in secrets for word in _WORD_PATTERN.findall(secret)} - {"Bearer", "Basic"}
    ngrams = {ngram for word in words for ngram in _split_ngrams(word)}
    patterns = [rf"(?<!\w){re.escape(word)}(?!\w)" for word in words if len(word) < _NGRAM_CHARACTERS]

    def is_secret(word: str) -> bool:
        return bool(ngrams & _split_ngrams(word)) or any(re.search(pattern, word) for pattern in patterns)

    return _WORD_PATTERN.sub(lambda match: _PLACEHOLDER if is_secret(match[0]) else match[0], text)


def _find_secrets(value: object, name: str = "") -> Iterator[str]:
    """Yield the strings under credential-like names, also in embedded JSON such as Portkey's config."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _find_secrets(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _find_secrets(item, name)
    elif isinstance(value, str):
        if _SECRET_NAME_PATTERN.search(name):
            yield value
        elif value.startswith("{"):
            with contextlib.suppress(ValueError):
                yield from _find_secrets(json.loads(value))


def _split_ngrams(word: str) -> set[str]:
    return {word[start : start + _NGRAM_CHARACTERS] for start in range(len(word) - _NGRAM_CHARACTERS + 1)}
