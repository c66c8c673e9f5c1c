"""Converts a list of calls into the series that Prometheus would scrape, one sample a minute."""

from collections import defaultdict
from dataclasses import dataclass

MODEL_LABELS = {"job": "shop", "server_address": "gateway", "server_port": "443", "gen_ai_request_model": "m"}
INPUT_TOKENS, OUTPUT_TOKENS, CACHEABLE_TOKENS = 1000, 250, 900
HIT_COST_USD, MISS_COST_USD = 0.0002, 0.001
COLLECTOR_EXPIRY_MINUTES = 5


@dataclass(frozen=True)
class Call:
    minute: int
    upstream: str = "A"
    outcome: str = "hit"
    cause: str = ""
    error: str = ""
    worker: str = "w1"
    has_price: bool = True
    overcharge_usd: float = 0
    operation: str = "chat"
    job: str = MODEL_LABELS["job"]
    model: str = MODEL_LABELS["gen_ai_request_model"]


def build_miss(minute, upstream="A", cause="upstream_changed", **fields):
    return Call(minute, upstream, "miss", cause, **fields)


def build_failure(minute, upstream="A", **fields):
    return Call(minute, upstream, outcome="", error="InternalServerError", **fields)


def iter_increments(call):
    """Yield (counter name, counter-specific labels, amount) for each counter that `call` increments."""
    outcome = {"provider_drift_cache_outcome": call.outcome}
    cause = {"provider_drift_miss_cause": call.cause}
    source = {"provider_drift_cost_source": "reported" if call.has_price else ""}
    yield "calls", outcome | cause | {"error_type": call.error}, 1
    yield "span_calls", outcome | {"error_type": call.error, "collector_instance_id": "c"}, 1
    if call.outcome == "replayed" or (call.error and not call.outcome):
        return
    if call.has_price:
        yield "cost", outcome | source, HIT_COST_USD if call.outcome == "hit" else MISS_COST_USD
    if call.overcharge_usd:
        yield "overcharge", {}, call.overcharge_usd
    if call.outcome == "no_usage":
        return
    yield "input_tokens", outcome | source, INPUT_TOKENS
    if call.operation != "embeddings":
        yield "output_tokens", outcome | source, OUTPUT_TOKENS
    if call.outcome == "hit":
        yield "cache_read_tokens", outcome | source, CACHEABLE_TOKENS
    if call.cause not in ("", "cold", "too_short"):
        yield "missed_tokens", cause | source, CACHEABLE_TOKENS
        if call.has_price:
            yield "waste", cause | source, MISS_COST_USD - HIT_COST_USD


def _format_selector(name, call, labels):
    labels = MODEL_LABELS | labels
    labels |= {"job": call.job, "instance": call.worker, "gen_ai_request_model": call.model}
    labels |= {"gen_ai_operation_name": call.operation, "provider_drift_upstream": call.upstream}
    pairs = ",".join(f'{label}="{value}"' for label, value in labels.items() if value)
    return f"provider_drift_{name}{{{pairs}}}"


def build_series(calls, last_minute, unscraped_minutes=(), exit_minutes=None):
    """Return each series' samples for minutes 0 to `last_minute`, with `None` for a missing sample.

    `exit_minutes` maps a worker to the minute in which it exits.
    """
    calls_by_minute = defaultdict(list)
    for call in calls:
        calls_by_minute[call.minute].append(call)
    totals, worker_by_series = defaultdict(float), {}
    samples = defaultdict(lambda: [None] * (last_minute + 1))
    for minute in range(last_minute + 1):
        for call in calls_by_minute[minute]:
            for counter, labels, amount in iter_increments(call):
                series = _format_selector(f"{counter}_total", call, labels)
                totals[series] += amount
                worker_by_series[series] = call.worker
            for extra_label in ("", ',collector_instance_id="c"'):
                process_labels = f'job="{call.job}",instance="{call.worker}"{extra_label}'
                series = f"provider_drift_start_time_seconds{{{process_labels}}}"
                totals.setdefault(series, minute * 60)
                worker_by_series[series] = call.worker
            if not call.error:
                series = _format_selector("upstream_last_seen_seconds", call, {})
                totals[series] = minute * 60
                worker_by_series[series] = call.worker
        samples['up{job="collector"}'][minute] = int(minute not in unscraped_minutes)
        for series, total in totals.items():
            if (
                minute not in unscraped_minutes
                and minute
                <= (exit_minutes or {}).get(worker_by_series[series], last_minute) + COLLECTOR_EXPIRY_MINUTES
            ):
                samples[series][minute] = total
    return dict(samples)
