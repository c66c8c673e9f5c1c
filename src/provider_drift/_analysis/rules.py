"""Providers' published cache rules. Users override them, and observed usage overrides both."""

import math
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from provider_drift._prompts.segments import CACHE_KEY_SETTINGS

type BreakpointMode = Literal["anywhere", "markers", "breakpoints"]


class CacheRule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a model caches. A field that is None keeps the built-in value."""

    minimum: Annotated[int, Meta(ge=0)] | None = None
    """The shortest prefix that is cached, in tokens."""
    lifetime: Annotated[float, Meta(gt=0)] | None = None
    """Seconds for which an unused prefix stays cached."""
    block: Annotated[int, Meta(ge=1)] | None = None
    """A hit ends on a multiple of this many tokens."""
    stops: BreakpointMode | None = None
    """Where a hit can end. "breakpoints": a marker, the end of a prompt, or of its system messages."""
    settings: frozenset[str] | None = None
    """The arguments that are part of the cache key."""


class ResolvedCacheRule(Struct, frozen=True, kw_only=True, gc=False):
    """The fields of `CacheRule`, in its order."""

    minimum_tokens: int = 1024
    ttl_seconds: float = 300
    block_tokens: int = 1
    breakpoint_mode: BreakpointMode = "anywhere"
    settings: frozenset[str] = CACHE_KEY_SETTINGS - {"prompt_cache_key", "service_tier"}


_RESOLVED_NAMES = dict(zip(CacheRule.__struct_fields__, ResolvedCacheRule.__struct_fields__, strict=True))
_CLAUDE_SETTINGS = frozenset(
    (
        "tool_choice",
        "thinking",
        "reasoning",
        "reasoning_effort",
        "speed",
        "response_format",
        "text",
        "output_config",
    )
)

# Each row has a pattern to search for in the model, one for the provider's whole name or domain, and a rule.
# Each field comes from the first matching row that sets it. An open-weight model follows its host's rules.
_BUILT_IN_RULES = (
    ("", r"llama\.cpp", CacheRule(minimum=1, lifetime=math.inf, stops="anywhere")),
    ("", "vllm", CacheRule(minimum=16, stops="anywhere")),
    (r"claude.*(opus-4[.-][56]|4[.-][56]-opus|haiku-4[.-]5|4[.-]5-haiku)", "", CacheRule(minimum=4096)),
    (r"claude.*(opus-4[.-]7|4[.-]7-opus|haiku-3[.-]5|3[.-]5-haiku)", "", CacheRule(minimum=2048)),
    (r"claude.*(opus-5|(sonnet|haiku)-5[.-]5|fable|mythos)", "", CacheRule(minimum=512)),
    ("claude", "", CacheRule(stops="markers", settings=_CLAUDE_SETTINGS)),
    (r"gpt-(5\.[6-9]|[6-9])", "", CacheRule(lifetime=1800, block=1, stops="breakpoints")),
    (r"gpt-5\.5", "", CacheRule(block=2048)),
    (r"gpt-(5|4\.1)", "", CacheRule(lifetime=1800)),
    (r"gpt-\d|(^|/)o[134]\b", "", CacheRule(block=128, settings=CACHE_KEY_SETTINGS)),
    ("gemini-2", "", CacheRule(minimum=2048)),
    ("gemini", "", CacheRule(minimum=4096)),
    ("qwen", r"alibaba( cloud.*)?|dashscope|aliyuncs\.com", CacheRule(stops="markers")),
    ("", r"deepseek(\.com)?", CacheRule(minimum=64, lifetime=3 * 3600, block=64)),
    ("", r"groq(\.com)?", CacheRule(minimum=128, lifetime=2 * 3600)),
    ("", r"mistral([.-]?ai)?", CacheRule(minimum=64, block=64)),
)


def resolve_cache_rule(
    models: list[str],
    provider: str,
    overrides: Mapping[str, CacheRule],
    *,
    underlying_model: str | None = None,
    server_software: str | None = None,
) -> ResolvedCacheRule:
    """Merge the matching rules. `models` and the shell patterns in `overrides` are lowercase.

    `provider` is a name, a host or an origin. With an `underlying_model`, `models` are a gateway's aliases.
    """
    actual_models = [underlying_model.lower()] if underlying_model else models
    names = (provider.lower().strip("/").rpartition("/")[2].partition(":")[0], server_software or "")
    rules = [
        rule
        for glob, rule in overrides.items()
        if any(fnmatchcase(model, glob) for model in (*models, *actual_models))
    ]
    rules += [
        rule
        for model_pattern, provider_pattern, rule in _BUILT_IN_RULES
        if any(re.search(model_pattern, model) for model in actual_models or [""])
        and (
            not provider_pattern or any(re.fullmatch(rf"(.*\.)?({provider_pattern})", name) for name in names)
        )
    ]
    fields = (field for rule in reversed(rules) for field in asdict(rule).items())
    return ResolvedCacheRule(**{_RESOLVED_NAMES[name]: value for name, value in fields if value is not None})
