"""Validates the arguments of `instrument()` and their environment variables."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from provider_drift._analysis.rules import CacheRule
from provider_drift._pricing.price import Price
from provider_drift._prompts.segments import CACHE_KEY_SETTINGS
from provider_drift._records import Autofix
from provider_drift._workload import normalize_label_key
lazy from provider_drift._history.redis import is_valid_url

_HEADER_NAME_PATTERN = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_AUTOFIXES: tuple[Autofix, ...] = ("affinity", "markers")
_MAX_METRIC_LABEL_COUNT = 8
_TRUE_VALUES, _FALSE_VALUES = ("true", "1", "yes", "on"), ("false", "0", "no", "off")


class Settings(Struct, frozen=True, kw_only=True):
    tracer_provider: TracerProvider | None
    meter_provider: MeterProvider | None
    upstream_header: str | None
    prices: dict[str, Price]
    cache_rules: dict[str, CacheRule]
    request_details: bool
    history_bytes: int
    history_store: str
    export: bool
    metric_labels: frozenset[str]
    autofix: frozenset[Autofix]
    autofix_holdout: float


def read_settings(arguments: Mapping[str, Any]) -> Settings:
    """Build the settings. An argument that is None falls back to its variable, then to its default."""

    def get_setting(name: str) -> tuple[str, Any]:
        if arguments.get(name) is not None:
            return name, arguments[name]
        variable = f"PROVIDER_DRIFT_{name.upper()}"
        return variable, os.environ.get(variable, "").strip() or None

    return Settings(
        tracer_provider=_get_provider(arguments, "tracer_provider", "get_tracer"),
        meter_provider=_get_provider(arguments, "meter_provider", "get_meter"),
        upstream_header=_parse_header_name(*get_setting("upstream_header")),
        prices=_parse_table(*get_setting("prices"), Price),
        cache_rules=_parse_cache_rules(*get_setting("cache_rules")),
        request_details=_parse_boolean(*get_setting("request_details"), default=False),
        history_bytes=_parse_megabytes(*get_setting("history_mb")),
        history_store=_parse_history_store(*get_setting("history_store")),
        metric_labels=_parse_metric_labels(*get_setting("metric_labels")),
        autofix=_parse_autofix(*get_setting("autofix")),
        autofix_holdout=_parse_share(*get_setting("autofix_holdout")),
        export=_parse_boolean(*get_setting("export"), default=True),
    )


def _get_provider(arguments: Mapping[str, Any], name: str, method: str) -> Any:
    provider = arguments.get(name)
    if provider is not None and (isinstance(provider, type) or not hasattr(provider, method)):
        raise TypeError(f"{name} must be a provider with {method}(), not {type(provider).__name__}")
    return provider


def _parse_header_name(name: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise TypeError(f"{name} must be the name of a header, not {type(value).__name__}")
    if not _HEADER_NAME_PATTERN.fullmatch(header := value.strip().removesuffix(":").lower()):
        raise ValueError(f"{name} must be the name of one header, such as X-Upstream, not {value!r}")
    return header


def _parse_boolean(name: str, value: object, default: bool) -> bool:
    if value is None or isinstance(value, bool):
        return default if value is None else value
    if not name.isupper():
        raise TypeError(f"{name} must be True or False, not {value!r}")
    if (text := str(value).lower()) not in _TRUE_VALUES + _FALSE_VALUES:
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return text in _TRUE_VALUES


def _parse_megabytes(name: str, value: Any) -> int:
    """Return `value` in bytes."""
    try:
        megabytes = 32.0 if value is None else float(value)
    except TypeError, ValueError:
        megabytes = math.nan
    if isinstance(value, bool) or not 0 <= megabytes < math.inf:
        raise ValueError(f"{name} must be a number of megabytes, 0 or more, not {value!r}")
    return int(megabytes * 1e6)


def _parse_names(name: str, value: object) -> frozenset[str]:
    """Return the lowercase names in a list, or in a comma-separated string."""
    items = value.split(",") if isinstance(value, str) else value or ()
    names = list(items) if isinstance(items, Iterable) else [items]
    if not all(isinstance(each, str) for each in names):
        raise TypeError(f"{name} must be a list of names, not {value!r}")
    return frozenset(filter(None, map(normalize_label_key, names)))


def _parse_metric_labels(name: str, value: object) -> frozenset[str]:
    keys = _parse_names(name, value)
    if len(keys) > _MAX_METRIC_LABEL_COUNT or not all(re.fullmatch(r"[a-z0-9_.-]+", key) for key in keys):
        raise ValueError(
            f"{name} must be up to {_MAX_METRIC_LABEL_COUNT} label keys, such as team, not {value!r}"
        )
    return keys


def _parse_autofix(name: str, value: object) -> frozenset[Autofix]:
    text = str(value).strip().lower()
    names = (
        frozenset(_AUTOFIXES)
        if text in _TRUE_VALUES
        else _parse_names(name, "" if text in _FALSE_VALUES else value)
    )
    if names.difference(_AUTOFIXES):
        raise ValueError(f"{name} must be true, false, or a list of affinity and markers, not {value!r}")
    return frozenset(each for each in _AUTOFIXES if each in names)


def _parse_share(name: str, value: Any) -> float:
    try:
        is_percentage = isinstance(value, str) and value.rstrip().endswith("%")
        share = float(value.rstrip()[:-1]) / 100 if is_percentage else float(0 if value is None else value)
    except TypeError, ValueError:
        share = math.nan
    if isinstance(value, bool) or not 0 <= share <= 1:
        raise ValueError(f"{name} must be a share from 0 to 1, not {value!r}")
    return share


def _parse_history_store(name: str, value: object) -> str:
    """Return "local", "memory" or a Redis URL."""
    if not isinstance(value, str | None):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    scheme, separator, rest = (value or "local").strip().partition("://")
    store = scheme.lower() + separator + rest
    if store in ("local", "memory"):
        return store
    try:
        if store.startswith(("redis://", "rediss://")) and is_valid_url(store):
            return store
    except ImportError:
        raise ValueError(f"{name} is a Redis URL, which needs the extra provider-drift[redis]") from None
    # The user information and the query can hold a password.
    redacted = re.sub(
        r"\?.*", "?...", re.sub(r"^(\w+://)?.*@", r"\1...@", store, flags=re.DOTALL), flags=re.DOTALL
    )
    raise ValueError(f"{name} must be local, memory, or a URL such as redis://host:6379/0, not {redacted!r}")


def _parse_cache_rules(name: str, value: object) -> dict[str, CacheRule]:
    rules = _parse_table(name, value, CacheRule)
    for pattern, rule in rules.items():
        if rule.settings is not None:
            settings = frozenset(setting.strip().lower() for setting in rule.settings)
            if unknown := sorted(settings - CACHE_KEY_SETTINGS):
                known = ", ".join(sorted(CACHE_KEY_SETTINGS))
                raise ValueError(f"{name}[{pattern!r}].settings has unknown names {unknown}; use {known}")
            rules[pattern] = msgspec.structs.replace(rule, settings=settings)
    return rules


def _parse_table[T: (Price, CacheRule)](name: str, value: object, row_type: type[T]) -> dict[str, T]:
    if isinstance(value, str) and name.isupper():
        try:
            value = msgspec.json.decode(value)
        except msgspec.DecodeError as error:
            raise ValueError(f"{name} must be a JSON object: {error}") from None
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(
            f"{name} must map model names to {row_type.__name__}, not be a {type(value).__name__}"
        )
    table: dict[str, T] = {}
    for model, fields in (value or {}).items():
        try:
            row = msgspec.convert(msgspec.to_builtins(fields), row_type, strict=False)
        except (TypeError, msgspec.ValidationError) as error:
            raise ValueError(f"{name}[{model!r}] is not a valid {row_type.__name__}: {error}") from None
        if not isinstance(model, str) or table.setdefault(model.strip().lower(), row) != row:
            raise ValueError(f"{name} must have each model name once, as a string: {model!r}")
    return table
