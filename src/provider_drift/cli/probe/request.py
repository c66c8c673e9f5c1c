"""Builds the probe's requests, omitting the optional features that the server rejected."""

import argparse
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from provider_drift._analysis.rules import resolve_cache_rule
from provider_drift._gateways.hints import CACHE_CONTROL_MARKER, Arguments, Hint, MarkerHint
from provider_drift._gateways.registry import find_hint
from provider_drift._records import Api
from provider_drift._sanitize import sanitize_label
from provider_drift._settings import Settings
from provider_drift.cli.errors import CommandError
from provider_drift.cli.probe.target import Target
from provider_drift.simulator import generate_text

MAX_PROMPT_CHARACTERS = 4_000_000
PREFIX_FEATURES = ("cache_control", "system role")
_CHARACTERS_PER_TOKEN = 4
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_OPTIONAL_LIMIT_FIELDS = {"chat": _LIMIT_FIELDS[:2], "responses": _LIMIT_FIELDS[2:], "messages": ()}
# Some gateways report the upstream or a stream's cost only if these headers are set.
_METADATA_HEADERS = {
    "X-Openrouter-Metadata": "enabled",
    "X-Litellm-Include-Cost-In-Streaming-Usage": "true",
    "X-Bf-Send-Back-Cost": "true",
}
# Matches each optional feature in a server's error message.
_FEATURE_PATTERNS = {
    "stream_options": r"stream_options|include_usage",
    "cache_control": r"cache_control|prompt_cache_breakpoint",
    "system role": r"""(?i)system['"]? (role|message|prompt|instruction)|(support|role):? ['"]?system""",
    "stream": r"(?i)\bstream(ing)?\b",
} | {limit: limit for limit in _LIMIT_FIELDS}


def read_prompt(path: Path) -> str:
    name = sanitize_label(str(path))
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_PROMPT_CHARACTERS + 1)
    except OSError as error:
        raise CommandError(f"cannot read the prompt file {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise CommandError(f"the prompt file {name} is not UTF-8 text; save it as UTF-8.")
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise CommandError(f"the prompt file {name} has more than {MAX_PROMPT_CHARACTERS:,} characters.")
    if not text.strip():
        raise CommandError(f"the prompt file {name} is empty.")
    return text.strip()


@dataclass(kw_only=True)
class RequestBuilder:
    model: str
    target: Target
    options: argparse.Namespace
    settings: Settings
    custom_prompt: str | None
    rejected_features: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        options = self.options
        self._api: Api = "messages" if options.messages else "responses" if options.responses else "chat"
        self._limit_fields = _OPTIONAL_LIMIT_FIELDS[self._api]
        host = urlsplit(self.target.url).netloc
        self.cache_rule = resolve_cache_rule([self.model.lower()], host, self.settings.cache_rules)

    @property
    def estimated_prefix_tokens(self) -> int:
        prompt = self.custom_prompt
        return len(prompt) // _CHARACTERS_PER_TOKEN if prompt else self.options.prefix_tokens

    def find_hint[T: Hint](self, hint_type: type[T], gateway: str | None = None) -> T | None:
        host = urlsplit(self.target.url).hostname or ""
        return find_hint(hint_type, host=host, gateway=gateway, model=self.model, api=self._api)

    def generate_prefix(self) -> str:
        """Return a prefix that starts with a nonce, so that its first call is a cache miss."""
        nonce = secrets.token_hex(8)
        return f"{nonce}\n{self.custom_prompt or generate_text(self.estimated_prefix_tokens, nonce)}"

    def list_features(self) -> list[str]:
        """Return the enabled optional features, in descending likelihood of rejection."""
        options, body, omitted = self.options, self.target.extra_body, self.rejected_features
        is_streaming = not options.no_stream and "stream" not in omitted
        limit_fields = [name for name in self._limit_fields if name not in omitted][:1]
        enabled = {
            **dict.fromkeys(limit_fields, body.keys().isdisjoint(_LIMIT_FIELDS)),
            "stream_options": is_streaming and self._api == "chat" and "stream_options" not in body,
            "cache_control": self.cache_rule.breakpoint_mode == "markers"
            if options.marker is None
            else options.marker,
            "system role": True,
            "stream": is_streaming,
        }
        return [feature for feature, is_enabled in enabled.items() if is_enabled and feature not in omitted]

    def find_rejected_feature(self, message: str) -> str | None:
        """Return the enabled feature that occurs first in the error `message`, or None."""
        matches = {name: re.search(_FEATURE_PATTERNS[name], message) for name in self.list_features()}
        offsets = [(match.start(), name) for name, match in matches.items() if match]
        return min(offsets)[1] if offsets else None

    def list_fallbacks(self) -> list[frozenset[str]]:
        """Return the feature sets to omit, in retry order, if an error message names no feature."""
        features = [feature for feature in self.list_features() if feature not in ("system role", "stream")]
        candidates = [*([name] for name in features), self._limit_fields, [*features, *self._limit_fields]]
        return list(dict.fromkeys(map(frozenset, filter(None, candidates))))

    def build_arguments(self, prefix: str, call_number: int, routing: Arguments) -> Arguments:
        """Return the keyword arguments of `create()`."""
        features = self.list_features()
        # Use extra_body, because older openai versions lack some of these parameters.
        body: dict[str, Any] = {name: self.options.max_tokens for name in _LIMIT_FIELDS if name in features}
        if "stream_options" in features:
            body["stream_options"] = {"include_usage": True}
        headers = {name.title(): value for name, value in routing.get("extra_headers", {}).items()}
        messages = self._build_messages(prefix, call_number, features)
        api_arguments: Arguments = {"input" if self._api == "responses" else "messages": messages}
        if self._api == "messages":
            api_arguments["max_tokens"] = self.options.max_tokens
            if "system role" in features:
                api_arguments |= {"system": messages[0]["content"], "messages": messages[1:]}
        return {
            "model": routing.get("model", self.model),
            **api_arguments,
            "stream": "stream" in features,
            "extra_body": _deep_merge(body | self.target.extra_body, routing.get("extra_body", {})),
            "extra_headers": _METADATA_HEADERS | self.target.headers | headers,
        }

    def _build_messages(self, prefix: str, call_number: int, features: list[str]) -> list[dict[str, Any]]:
        question = f"{call_number}. What is word number {call_number} of the text above? Answer in one word."
        part_type = "input_text" if self.options.responses else "text"
        marker = self.find_hint(MarkerHint) or CACHE_CONTROL_MARKER
        marked_part = {"type": part_type, "text": prefix, marker.field: marker.value}
        use_marker = "cache_control" in features
        if "system role" in features:
            system = {"role": "system", "content": [marked_part] if use_marker else prefix}
            return [system, {"role": "user", "content": question}]
        question_part = {"type": part_type, "text": question}
        content = [marked_part, question_part] if use_marker else f"{prefix}\n\n{question}"
        return [{"role": "user", "content": content}]


def _deep_merge(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {name: _deep_merge(base.get(name), value) for name, value in override.items()}
    return override
