"""Rules, panels, documented queries and the Collector config use only names that the library emits."""

import re
from typing import get_args

import pytest

from provider_drift._records import Cause, Outcome
from provider_drift._telemetry import names
from provider_drift._telemetry.cardinality import OTHER

from . import config_files

promql = pytest.importorskip("promql_parser")

GAIN_RULE = "upstream:provider_drift_gain:15m"
TARGET_LABELS = {"job", "instance", "service_instance_id", "collector_instance_id", "service_version"}
SUFFIXES = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_count", "_sum"]}
ATTRIBUTES = {value for name, value in vars(names).items() if name.isupper() and isinstance(value, str)}
LABEL_VALUES = {
    "provider_drift_cache_outcome": get_args(Outcome.__value__),
    "provider_drift_miss_cause": get_args(Cause.__value__),
    "provider_drift_upstream": [OTHER],
}
SPAN_METRICS = config_files.load_yaml(config_files.COLLECTOR_CONFIG)["connectors"]["span_metrics"]


def escape_names(*dotted_names):
    return {name.replace(".", "_") for name in dotted_names}


def get_scraped_labels():
    """Return label names by series name, as translated by the Collector's Prometheus exporter."""
    dimensions = (dimension["name"] for dimension in SPAN_METRICS["dimensions"])
    series = {f"{SPAN_METRICS['namespace']}.calls_total": dimensions}
    series |= {"provider_drift_start_time_seconds": (), "up": ()}  # from the Collector and from Prometheus
    for metric in names.METRICS:
        unit = "_seconds" if metric.unit == "s" else ""
        for suffix in SUFFIXES[metric.kind]:
            series[metric.name + unit + suffix] = names.COMMON_LABELS + metric.labels
    return {name.replace(".", "_"): escape_names(*labels) | TARGET_LABELS for name, labels in series.items()}


class SeriesCatalog:
    """Infers the output labels of PromQL expressions, and asserts that each series and label exists."""

    def __init__(self):
        self.series = get_scraped_labels()
        for rule in config_files.load_rules():
            if "record" in rule:
                self.series[rule["record"]] = self.resolve_labels(rule["expr"])

    def resolve_labels(self, query):
        return self._resolve_node(promql.parse(query))

    def _resolve_node(self, node):
        match node:
            case promql.VectorSelector():
                return self._resolve_selector(node)
            case promql.MatrixSelector():
                return self._resolve_selector(node.vector_selector)
            case promql.ParenExpr() | promql.UnaryExpr() | promql.SubqueryExpr():
                return self._resolve_node(node.expr)
            case promql.Call() if node.func.name == "label_replace":
                labels = self._resolve_node(node.args[0])
                assert node.args[3].val in labels | {"__name__"}
                return labels | {node.args[1].val}
            case promql.Call():
                return set().union(*map(self._resolve_node, node.args))
            case promql.AggregateExpr():
                labels, grouping = (
                    self._resolve_node(node.expr),
                    set(node.modifier.labels if node.modifier else ()),
                )
                assert grouping <= labels
                is_without = node.modifier and node.modifier.type == promql.AggModifierType.Without
                return labels - grouping if is_without else grouping
            case promql.BinaryExpr():
                left, right = self._resolve_node(node.lhs), self._resolve_node(node.rhs)
                if node.modifier and node.modifier.matching:
                    assert set(node.modifier.matching.labels) <= left
                return left or right
        return set()

    def _resolve_selector(self, selector):
        matchers = {matcher.name: matcher.value for matcher in selector.matchers.matchers}
        pattern = matchers.pop("__name__", selector.name)
        label_sets = [labels for name, labels in self.series.items() if re.fullmatch(pattern, name)]
        assert label_sets, f"no series name matches {pattern!r}"
        labels = set().union(*label_sets)
        if pattern == GAIN_RULE and "counter" in matchers:
            for counter in matchers["counter"].split("|"):
                labels &= self.resolve_labels(f'{{__name__=~"provider_drift_{counter}(_total)?"}}') | {
                    "counter"
                }
        assert set(matchers) <= labels
        for label, valid_values in LABEL_VALUES.items():
            assert set(matchers.get(label, "").split("|")) <= {"", *valid_values}
        return labels


@pytest.fixture(scope="module")
def catalog():
    return SeriesCatalog()


@pytest.mark.parametrize("alert", config_files.load_alerts().values(), ids=list(config_files.load_alerts()))
def test_alert_expression_and_description_use_emitted_names(catalog, alert):
    template_labels = set(re.findall(r"\$labels\.(\w+)", alert["annotations"]["description"]))
    assert "gen_ai_request_model" in template_labels
    assert template_labels <= catalog.resolve_labels(alert["expr"])


@pytest.mark.parametrize("panel", config_files.load_panels(), ids=lambda panel: panel["title"])
def test_panel_query_and_legend_use_emitted_names(catalog, panel):
    queries = config_files.load_panel_queries()[panel["title"]]
    for target, query in zip(panel["targets"], queries, strict=True):
        legend_labels = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert legend_labels <= catalog.resolve_labels(query)


def test_dashboard_variables_use_emitted_names(catalog):
    _datasource, *variables = config_files.load_dashboard()["templating"]["list"]
    assert variables
    for variable in variables:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert label in catalog.resolve_labels(series)


def test_documented_queries_use_emitted_names(catalog):
    assert config_files.load_documented_queries()
    for query in config_files.load_documented_queries():
        assert catalog.resolve_labels(query)


def test_collector_reads_emitted_attributes():
    filter_attributes = set(re.findall(r'attributes\["(.+?)"\]', config_files.COLLECTOR_CONFIG.read_text()))
    dimensions = {dimension["name"] for dimension in SPAN_METRICS["dimensions"]}
    assert filter_attributes <= dimensions <= ATTRIBUTES


@pytest.mark.parametrize(
    "query",
    [
        "provider_drift_call_total",
        "model:provider_drift_hit_ratio:15m",
        'provider_drift_calls_total{upstream="A"}',
        "sum by (provider_drift_cache_outcome) (provider_drift_waste_total)",
        "sum by (provider_drift_upstream) (model:provider_drift_hit_rate:15m)",
        f'{GAIN_RULE}{{counter="cached_tokens"}}',
        f'{GAIN_RULE}{{counter="input_tokens", provider_drift_miss_cause="cold"}}',
        f'{GAIN_RULE}{{provider_drift_miss_cause=~"cold|drifted"}}',
    ],
)
def test_catalog_rejects_unknown_names(catalog, query):
    with pytest.raises(AssertionError):
        catalog.resolve_labels(query)
