"""The PromQL expressions of dashboard.py."""

MODEL_LABELS = "job, server_address, server_port, gen_ai_request_model"
VARIABLE_MATCHERS = ('job=~"$job"', 'server_address=~"$endpoint"', 'gen_ai_request_model=~"$model"')
PERIOD = "${__range_s}s"
PROCESS_LABELS = "job, instance, service_instance_id"


def select_recorded(level: str, name: str, *matchers: str) -> str:
    """Return a selector for a recording rule, filtered by the dashboard variables and `matchers`."""
    return f"{level}:provider_drift_{name}:15m{{{', '.join((*VARIABLE_MATCHERS, *matchers))}}}"


def select_gain(*matchers: str) -> str:
    return select_recorded("upstream", "gain", *matchers)


def build_priced_share_query(aggregation: str, *matchers: str) -> str:
    priced_tokens = select_recorded("model_cause", "priced_missed_tokens", *matchers)
    missed_tokens = select_recorded("model_cause", "missed_tokens", *matchers)
    return f"{aggregation}({priced_tokens}) / {aggregation}({missed_tokens})"


def build_upstream_share_query() -> str:
    successful_calls = select_gain(
        'counter="calls"', 'error_type=""', 'provider_drift_cache_outcome!="replayed"'
    )
    label = '"provider_drift_upstream"'
    labeled_calls = f'label_replace({successful_calls}, {label}, "(not named)", {label}, "")'
    return (
        f"sum by ({MODEL_LABELS}, provider_drift_upstream) ({labeled_calls})"
        f" / ignoring (provider_drift_upstream) group_left sum by ({MODEL_LABELS}) ({successful_calls})"
    )


def build_time_to_first_token_query(outcome: str) -> str:
    seconds, stream_count = (
        select_gain(
            f'counter="time_to_first_token_seconds_{part}"', f'provider_drift_cache_outcome="{outcome}"'
        )
        for part in ("sum", "count")
    )
    return f"sum by ({MODEL_LABELS}) ({seconds}) / sum by ({MODEL_LABELS}) ({stream_count})"


def select_counter(counter: str, *matchers: str) -> str:
    return f"provider_drift_{counter}_total{{{', '.join((*VARIABLE_MATCHERS, *matchers))}}}"


def build_sum_query(query: str, by: str) -> str:
    return f'sum by ({by}) (label_replace({query}, "{by}", "(none)", "{by}", ""))' if by else f"sum({query})"


def build_total_query(series: str, by: str = "") -> str:
    """Return a query for the increase of `series` in the selected period, by the method of `report`."""
    samples, earlier = f"{series}[{PERIOD}]", f"[1d] offset {PERIOD}"
    start_times = 'provider_drift_start_time_seconds{job=~"$job", collector_instance_id=""}'
    # A process that is older than the period but was not scraped before it counts from its first sample.
    late_processes = (
        f"min_over_time({start_times}[{PERIOD}]) < time() - ${{__range_s}} - 300"
        f' unless on ({PROCESS_LABELS}) last_over_time(provider_drift_calls_total{{job=~"$job"}}{earlier})'
    )
    baseline = (
        f"last_over_time({series}{earlier}) <= min_over_time({samples})"
        f" or min_over_time({samples}) and on ({PROCESS_LABELS}) ({late_processes})"
    )
    # PromQL can sum across a counter reset only with `increase()`, which extrapolates.
    increases = (
        f"increase({samples}) and resets({samples}) > 0"
        f" or last_over_time({samples}) - ({baseline}) or last_over_time({samples})"
    )
    return f"({build_sum_query(increases, by)} > 0)"


def build_last_value_query(series: str, by: str) -> str:
    return build_sum_query(f"last_over_time({series}[{PERIOD}])", by)


def build_usd_query(counter: str, by: str = "") -> str:
    """Return a query that is 0 where every price is 0, and has no sample where there is no price."""
    series = select_counter(counter)
    return f"{build_total_query(series, by)} or {build_last_value_query(series, by)} == 0"


def build_ratio_query(numerator_series: str, denominator_series: str, by: str) -> str:
    zero = f"0 * {build_last_value_query(denominator_series, by)}"
    return (
        f"({build_total_query(numerator_series, by)} or {zero}) / {build_total_query(denominator_series, by)}"
    )


def build_cached_share_query(by: str = "") -> str:
    read_tokens = select_counter("cache_read_tokens", 'provider_drift_cache_outcome="hit"')
    input_tokens = select_counter("input_tokens", 'provider_drift_cache_outcome=~"hit|miss"')
    return build_ratio_query(read_tokens, input_tokens, by)


def build_cost_rate_query(by: str = "") -> str:
    cost = select_counter("cost", 'provider_drift_cache_outcome!~"no_usage|replayed"')
    priced_tokens = select_counter("input_tokens", 'provider_drift_cost_source!=""')
    return f"1e6 * {build_ratio_query(cost, priced_tokens, by)}"


def build_mean_first_token_query(by: str) -> str:
    seconds, stream_count = (
        f"provider_drift_time_to_first_token_seconds_{part}{{{', '.join(VARIABLE_MATCHERS)}}}"
        for part in ("sum", "count")
    )
    return build_ratio_query(seconds, stream_count, by)
