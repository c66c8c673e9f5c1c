"""The public functions."""

import math
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from provider_drift import _state
from provider_drift._analysis.rules import CacheRule
from provider_drift._clients.registry import install_patches, remove_patches
from provider_drift._errors import logger
from provider_drift._export import shutdown
from provider_drift._pricing.preload import load_uncompiled_catalog
from provider_drift._pricing.price import Price
from provider_drift._sanitize import sanitize_label
from provider_drift._settings import read_settings
from provider_drift._workload import WorkloadScope, normalize_label_key
lazy from provider_drift._reporting.summary import Summary, build_summary

_MAX_TIMEOUT_SECONDS = 86_400  # a lock rejects an infinite timeout
_OUTER_NAME: Any = ...
_state_lock = threading.RLock()


def instrument(
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    upstream_header: str | None = None,
    prices: Mapping[str, Price] | None = None,
    request_details: bool | None = None,
    cache_rules: Mapping[str, CacheRule] | None = None,
    history_mb: float | None = None,
    history_store: str | None = None,
    export: bool | None = None,
    metric_labels: Iterable[str] | None = None,
    autofix: bool | Iterable[str] | None = None,
    autofix_holdout: float | None = None,
) -> None:
    """Measure every later call of the openai, anthropic, litellm and openrouter clients.

    Args:
        tracer_provider: Receives the spans. By default the global provider, else a private OTLP pipeline.
        meter_provider: The same for metrics.
        upstream_header: The response header in which your own proxy names the upstream.
        prices: By model, for calls whose response reports no cost.
        request_details: Request the usage and upstream where an API omits them by default. Off by default.
        cache_rules: By model pattern, such as "my-model-*"; they override the built-in rules.
        history_mb: The size of the history in memory, and of the host's file; 32 by default. 0 disables it.
        history_store: Who shares the history: by default this user's processes on this host; with a
            `redis://` or `rediss://` URL, any number of hosts; with "memory", this process only.
        export: If False, the private pipeline never starts.
        metric_labels: The keys of the `workload()` labels that also go on metrics.
        autofix: Change requests to avoid misses: True, or a list of "affinity" and "markers". Off by default.
        autofix_holdout: The share of conversations that `autofix` leaves unchanged, for comparison.
    """
    arguments = dict(locals())
    settings = read_settings(arguments)
    has_explicit_settings = any(value is not None for value in arguments.values())
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return
    with _state_lock:
        # The app's call takes precedence over a launcher's, which has no arguments.
        state = _state.active
        if state and (
            state.has_explicit_settings or (not has_explicit_settings and state.settings == settings)
        ):
            logger.warning(
                "provider-drift is already instrumented; call uninstrument() first to change settings."
            )
        elif install_patches():
            _state.activate_state(settings, has_explicit_settings)
            load_uncompiled_catalog()


def uninstrument() -> None:
    """Stop measuring. Open streams are recorded now, and the app can continue to read them."""
    with _state_lock:
        _state.deactivate_state()
        remove_patches()


def flush(timeout: float = 5.0) -> bool:
    """Export the finished calls and write the shared history, waiting at most `timeout` seconds.

    Return False if the time ran out, or if an export has failed since the previous flush.
    """
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
    if math.isnan(timeout) or timeout < 0:
        raise ValueError(f"timeout must be 0 or more seconds, not {timeout!r}")
    return bool(shutdown.flush_telemetry(min(timeout, _MAX_TIMEOUT_SECONDS)))


def _parse_workload_name(name: object) -> str:
    if (label := sanitize_label(name)) is None:
        error_type = ValueError if isinstance(name, str) else TypeError
        raise error_type(f"workload name must be a nonempty string, not {name!r}")
    return label


def workload(name: str = _OUTER_NAME, **labels: object) -> WorkloadScope:
    """Label the calls that start inside a `with` block or a decorated function.

    Nested blocks merge their `labels`, and the inner `name` takes precedence.
    """
    return WorkloadScope(None if name is _OUTER_NAME and labels else _parse_workload_name(name), labels)


def summary(*, workload: str | None = None, by: str | None = None) -> Summary:
    """Return this process's totals for each model, of all calls or of one `workload`.

    `by` splits each model's totals by a label key, or by "workload".
    """
    name = None if workload is None else _parse_workload_name(workload)
    if (key := normalize_label_key(by)) is None and by is not None:
        raise ValueError(f"by must be a label key or 'workload', not {by!r}")
    return build_summary(_state.collect_series(), name, key)
