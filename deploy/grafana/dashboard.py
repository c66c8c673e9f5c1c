"""Prints dashboard.json: python deploy/grafana/dashboard.py > deploy/grafana/dashboard.json"""

import itertools
from collections.abc import Sequence

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueGraphMode,
    DataSourceRef,
    LegendDisplayMode,
    LegendPlacement,
    VizOrientation,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    Threshold,
    ThresholdsMode,
    VariableOption,
    VariableRefresh,
)
from queries import (
    build_cached_share_query,
    build_cost_rate_query,
    build_mean_first_token_query,
    build_priced_share_query,
    build_time_to_first_token_query,
    build_total_query,
    build_upstream_share_query,
    build_usd_query,
    select_counter,
    select_gain,
    select_recorded,
)

DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
MODEL_LEGEND = "{{gen_ai_request_model}} at {{server_address}}:{{server_port}} ({{job}})"
CAUSE_LEGEND = "{{provider_drift_miss_cause}}"
DRIFT_CAUSES = 'provider_drift_miss_cause=~"upstream_changed|unexplained|unattributed"'
TOKEN_COUNTERS = 'counter=~"input_tokens|output_tokens"'


def build_stat_panel(
    title: str, description: str, unit: str, expr: str, warning_threshold: float | None = None
) -> stat.Panel:
    steps = [Threshold(color="text")]
    if warning_threshold is not None:
        steps.append(Threshold(value=warning_threshold, color="orange"))
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        # An instant query shows no stale value when the current one is unknown.
        .with_target(prometheus.Dataquery().ref_id("A").expr(expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .graph_mode(BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .unit(unit)
        .no_value("No data")
        .span(4)
        .height(4)
    )


def build_timeseries_panel(
    title: str, description: str, unit: str, queries: dict[str, str], width: int = 8
) -> timeseries.Panel:
    """Build a panel from `queries`, which maps each legend to its expression."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .legend(legend.placement(LegendPlacement.BOTTOM))
        .unit(unit)
        .min(0)
        .span(width)
        .height(8)
    )
    for ref_id, (label, expr) in zip("AB", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(ref_id).expr(expr).legend_format(label).range())
    return panel.max(1) if unit == "percentunit" else panel


def build_summary_panels() -> list[stat.Panel]:
    lost_share = select_recorded("model", "lost_to_drift")
    priced_tokens = f"sum({select_recorded('model', 'priced_tokens')})"
    all_tokens = f"sum({select_gain(TOKEN_COUNTERS)})"
    cost = select_gain('counter="cost"')
    return [
        build_stat_panel(
            "Upstreams, worst model",
            "Named upstreams that served one model. More than one is drift. No data: none was named.",
            "none",
            f"max({select_recorded('model', 'upstreams')})",
            warning_threshold=2,
        ),
        build_stat_panel(
            "Input lost, worst model (est.)",
            "Input tokens whose inferred cause is upstream_changed, unexplained or unattributed.",
            "percentunit",
            f"max({lost_share})",
            warning_threshold=0.05,
        ),
        build_stat_panel(
            "Waste from drift (est.)",
            "What those misses cost above the same calls, warm. Only tokens with a price count.",
            "currencyUSD",
            f"sum({select_recorded('model_cause', 'waste', DRIFT_CAUSES)}) or max({lost_share}) == 0",
        ).decimals(4),
        build_stat_panel(
            "Lost tokens with a price",
            "The share of the lost tokens that the waste covers.",
            "percentunit",
            build_priced_share_query("sum", DRIFT_CAUSES),
        ),
        build_stat_panel(
            "Spend",
            "The cost of the calls that have a price, reported or estimated.",
            "currencyUSD",
            f"sum({cost}) or 0 * {priced_tokens}",
        ).decimals(4),
        build_stat_panel(
            "All tokens with a price",
            "The share of the reported tokens that the spend covers.",
            "percentunit",
            f"({priced_tokens} or 0 * {all_tokens}) / {all_tokens}",
        ),
    ]


def build_model_panel(title: str, description: str, unit: str, name: str) -> timeseries.Panel:
    return build_timeseries_panel(title, description, unit, {MODEL_LEGEND: select_recorded("model", name)})


def build_routing_panels() -> list[timeseries.Panel]:
    return [
        build_timeseries_panel(
            "Share of calls by upstream",
            "Of each model's successful calls.",
            "percentunit",
            {"{{provider_drift_upstream}}: " + MODEL_LEGEND: build_upstream_share_query()},
            width=16,
        ),
        build_model_panel("Distinct upstreams", "More than one is drift.", "none", "upstreams").decimals(0),
    ]


def build_cache_panels() -> list[timeseries.Panel]:
    return [
        build_model_panel("Hit rate", "Hits, of hits and misses.", "percentunit", "hit_rate"),
        build_model_panel("Cached share", "Of those calls' input tokens.", "percentunit", "cached_share"),
        build_model_panel(
            "Coverage", "The share of calls that are a known hit or miss.", "percentunit", "coverage"
        ),
    ]


def build_cost_panels() -> list[timeseries.Panel]:
    by_cause = "sum by (provider_drift_miss_cause) "
    return [
        build_timeseries_panel(
            "Waste by inferred cause",
            "Cost above the same calls, warm. Only tokens with a price count.",
            "currencyUSD",
            {CAUSE_LEGEND: f"{by_cause}({select_recorded('model_cause', 'waste')})"},
        ),
        build_timeseries_panel(
            "Missed tokens with a price",
            "The share of each cause's missed tokens that its waste covers.",
            "percentunit",
            {CAUSE_LEGEND: build_priced_share_query(by_cause)},
        ),
        build_timeseries_panel(
            "Missed tokens by inferred cause",
            "Tokens that a warm cache would have read, with or without a price.",
            "short",
            {CAUSE_LEGEND: f"{by_cause}({select_recorded('model_cause', 'missed_tokens')})"},
        ),
        build_timeseries_panel(
            "Mean time to first token, warm and cold",
            "Streamed hits and misses. Their prompts may differ in length.",
            "s",
            {
                f"warm: {MODEL_LEGEND}": build_time_to_first_token_query("hit"),
                f"cold: {MODEL_LEGEND}": build_time_to_first_token_query("miss"),
            },
            width=16,
        ),
        build_model_panel(
            "Cost per million tokens",
            "Input and output tokens of the calls that have a price.",
            "currencyUSD",
            "cost_per_million_tokens",
        ),
    ]


def build_total_panels() -> list[stat.Panel]:
    return [
        build_stat_panel(
            "Total spend",
            "The cost of the calls that have a price, reported or estimated.",
            "currencyUSD",
            build_usd_query("cost"),
        ),
        build_stat_panel(
            "Total waste (est.)",
            "Cost above the same calls, warm. Only tokens with a price count.",
            "currencyUSD",
            build_usd_query("waste"),
        ),
        build_stat_panel(
            "Total calls", "However they ended.", "short", build_total_query(select_counter("calls"))
        ),
        build_stat_panel(
            "Overall cached share",
            "Of the input tokens of hits and misses.",
            "percentunit",
            build_cached_share_query(),
        ),
        build_stat_panel(
            "Cost per 1M input tokens",
            "The whole cost of the priced calls, output included, over their input tokens.",
            "currencyUSD",
            build_cost_rate_query(),
        ),
        build_stat_panel(
            "Total overcharge",
            "Reported cost above the expected cost. Only calls with a known price are checked.",
            "currencyUSD",
            build_total_query(select_counter("overcharge")),
            warning_threshold=0,
        ).no_value("None found"),
    ]


def build_split_panel(title: str, unit: str, label: str, expr: str) -> bargauge.Panel:
    query = prometheus.Dataquery().ref_id("A").expr(f"sort_desc({expr})").legend_format(f"{{{{{label}}}}}")
    return (
        bargauge.Panel()
        .title(title)
        .description(f"Over the selected period, by the label {label}.")
        .datasource(DATASOURCE)
        .with_target(query.instant())
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .orientation(VizOrientation.HORIZONTAL)
        .thresholds(
            dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps([Threshold(color="blue")])
        )
        .unit(unit)
        .min(0)
        .span(8)
        .height(6)
    )


def build_split_panels() -> list[bargauge.Panel]:
    workload, version, cause = "provider_drift_workload", "service_version", "provider_drift_miss_cause"
    panels = []
    for name, label in (("workload", workload), ("version", version)):
        spend, waste = (
            build_usd_query("cost", label),
            build_usd_query("waste", label),
        )
        panels += [
            build_split_panel(f"Spend by {name}", "currencyUSD", label, spend),
            build_split_panel(f"Waste by {name} (est.)", "currencyUSD", label, waste),
            build_split_panel(
                f"Cached share by {name}", "percentunit", label, build_cached_share_query(label)
            ),
        ]
    return [
        *panels,
        build_split_panel(
            "Cost per 1M input tokens by version", "currencyUSD", version, build_cost_rate_query(version)
        ).span(12),
        build_split_panel(
            "Total waste by inferred cause",
            "currencyUSD",
            cause,
            build_usd_query("waste", cause),
        ).span(12),
    ]


def build_autofix_panels() -> list[bargauge.Panel]:
    group = "provider_drift_autofix_group"
    conversations = build_total_query(select_counter("autofix_conversations"), group)
    too_few = f'label_replace({conversations} < 30, "{group}", "$1: too few to tell", "{group}", "(.+)")'
    panels = (
        ("Conversations by group", "short", f"{conversations} >= 30 or {too_few}"),
        ("Cached share by group", "percentunit", build_cached_share_query(group)),
        ("Cost per 1M input tokens by group", "currencyUSD", build_cost_rate_query(group)),
        ("Mean time to first token by group", "s", build_mean_first_token_query(group)),
    )
    return [build_split_panel(title, unit, group, expr).span(6) for title, unit, expr in panels]


def build_query_variable(name: str, label: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values(upstream:provider_drift_gain:15m, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(VariableOption(text="All", value="$__all"))
    )


def build_dashboard() -> dashboard.Dashboard:
    builder = (
        dashboard.Dashboard("Provider drift")
        .uid("provider-drift")
        .description("Each row's title gives the period that it covers. Needs provider-drift's rules.yaml.")
        .time("now-1h", "now")
        .refresh("1m")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(build_query_variable("job", "job"))
        .with_variable(build_query_variable("endpoint", "server_address"))
        .with_variable(build_query_variable("model", "gen_ai_request_model"))
    )
    rows: dict[str, Sequence[stat.Panel | timeseries.Panel | bargauge.Panel]] = {
        "Am I drifting, and what does it cost? (last 15 minutes)": build_summary_panels(),
        "Totals (selected period)": build_total_panels(),
        "Totals by workload, version and cause (selected period)": build_split_panels(),
        "Autofix against its holdout (selected period)": build_autofix_panels(),
        "Who served the calls (15-minute windows)": build_routing_panels(),
        "What was cached (15-minute windows)": build_cache_panels(),
        "What the misses cost (15-minute windows)": build_cost_panels(),
    }
    panel_ids = itertools.count(1)
    for title, panels in rows.items():
        builder.with_row(dashboard.Row(title).id(next(panel_ids)))
        for panel in panels:
            builder.with_panel(panel.id(next(panel_ids)))
    return builder


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=2).encode(build_dashboard().build()))
