"""Entry point of `provider-drift report`."""

import argparse
import json
import re
import time
from collections.abc import Iterable

import msgspec

from provider_drift._sanitize import sanitize_label
from provider_drift.cli.display import print_report
from provider_drift.cli.environment import get_environment_variable
from provider_drift.cli.errors import CommandError
from provider_drift.cli.report.document import build_document
from provider_drift.cli.report.increases import AMBIGUOUS_VERSION, VERSION_LABEL, Increase, IncreaseReader
from provider_drift.cli.report.models import Comparison, ComparisonSide, Report
from provider_drift.cli.report.period import Period, format_period, format_time, read_periods
from provider_drift.cli.report.prometheus import Labels, PrometheusClient, format_selector
from provider_drift.cli.report.rendering import render_markdown, render_text
from provider_drift.cli.report.totals import (
    CAUSE_LABEL,
    MODEL_LABEL,
    UPSTREAM_LABEL,
    WORKLOAD_LABEL,
    compute_fixes,
    compute_groups,
    compute_totals,
)

_GROUP_LABELS = {
    "model": MODEL_LABEL,
    "job": "job",
    "workload": WORKLOAD_LABEL,
    "upstream": UPSTREAM_LABEL,
    "cause": CAUSE_LABEL,
    "version": VERSION_LABEL,
}
_CUSTOM_LABEL_PREFIX = "provider_drift_label_"


def run_report(options: argparse.Namespace) -> int:
    report = _build_report(options)
    if options.json:
        print(json.dumps(msgspec.to_builtins(report), indent=2))
    elif options.markdown:
        print(render_markdown(build_document(report)))
    else:
        print_report(render_text(build_document(report)))
    return 0


def _build_report(options: argparse.Namespace) -> Report:
    if not (url := options.prometheus_url or get_environment_variable("PROMETHEUS_URL")):
        raise CommandError("no server to query: pass --prometheus-url, or set PROMETHEUS_URL.")
    client, periods = PrometheusClient(url, options.timeout), read_periods(options, int(time.time()))
    filters = {label: value for label, value in (("job", options.job), (MODEL_LABEL, options.model)) if value}
    group_name = _normalize_label(options.by)
    include_versions = bool(options.compare_versions) or VERSION_LABEL in (
        group_name,
        _GROUP_LABELS.get(group_name),
    )
    notes: list[str] = []
    increases_by_period = {}
    for period in periods:
        reader = IncreaseReader(client=client, period=period, filters=filters, notes=notes)
        increases_by_period[period] = reader.read_increases(include_versions=include_versions)
        if not increases_by_period[period]:
            raise CommandError(_describe_missing_data(client, period, filters))
    increases = [increase for part in increases_by_period.values() for increase in part]
    if include_versions:
        _check_versions(increases, options.compare_versions or [], notes)
    group_label = _resolve_group_label(group_name, increases)

    sides = {format_period(period): part for period, part in increases_by_period.items()}
    if options.compare_versions:
        sides = {
            f"version {sanitize_label(version)}": [
                i for i in increases if i.labels.get(VERSION_LABEL) == version
            ]
            for version in options.compare_versions
        }
    return Report(
        start=format_time(periods[0].start_time),
        end=format_time(periods[-1].end_time),
        by=group_name,
        totals=compute_totals(increases),
        groups=compute_groups(increases, group_label),
        causes=compute_groups(increases, CAUSE_LABEL),
        upstreams=compute_groups(increases, UPSTREAM_LABEL),
        fixes=compute_fixes(increases),
        comparison=_compare_sides(sides, group_label) if len(sides) > 1 else None,
        notes=notes + [f"Prometheus warns: {warning}" for warning in sorted(client.warnings)],
    )


def _compare_sides(sides: dict[str, list[Increase]], group_label: str) -> Comparison:
    before, after = (
        ComparisonSide(
            name=name,
            totals=compute_totals(increases),
            groups=compute_groups(increases, group_label),
            causes=compute_groups(increases, CAUSE_LABEL),
        )
        for name, increases in sides.items()
    )
    return Comparison(before=before, after=after)


def _normalize_label(name: str) -> str:
    """Escape `name` as the Collector does, and ignore its letter case."""
    return re.sub(r"[^a-z0-9]+", "_", name.strip().lower())


def _resolve_group_label(name: str, increases: list[Increase]) -> str:
    if name in _GROUP_LABELS:
        return _GROUP_LABELS[name]
    labels = {_normalize_label(label): label for increase in increases for label in increase.labels}
    if label := labels.get(_normalize_label(_CUSTOM_LABEL_PREFIX + name)) or labels.get(name):
        return label
    custom_names = (
        n.removeprefix(_CUSTOM_LABEL_PREFIX) for n in labels if n.startswith(_CUSTOM_LABEL_PREFIX)
    )
    raise CommandError(
        f"no call in the period has the label {name!r} on its metrics: add it to metric_labels "
        f"in the app, or pass one of {_join_names([*_GROUP_LABELS, *sorted(custom_names)])}."
    )


def _check_versions(increases: list[Increase], requested_versions: list[str], notes: list[str]) -> None:
    versions = {version for increase in increases if (version := increase.labels.get(VERSION_LABEL))}
    if not versions:
        raise CommandError(
            "no call in the period has a service.version, as a label or in target_info: "
            "run the app with OTEL_RESOURCE_ATTRIBUTES=service.version=VERSION."
        )
    if len(set(requested_versions)) < len(requested_versions):
        raise CommandError("--compare-versions needs two different versions.")
    for version in requested_versions:
        if version not in versions:
            raise CommandError(
                f"version {sanitize_label(version)} made no call in the period, "
                f"which has {_join_names(sorted(versions))}; see --since."
            )
    if AMBIGUOUS_VERSION in versions:
        notes.append(
            f"target_info has several versions for one instance, so its calls count as {AMBIGUOUS_VERSION}."
        )


def _describe_missing_data(client: PrometheusClient, period: Period, filters: Labels) -> str:
    message = f"{client.origin} has no calls {format_period(period)}"
    if filters:
        matchers = sanitize_label(format_selector("", filters))
        return f"{message} with {matchers}: check --job, --model and --since."
    if client.run_query("group(provider_drift_calls_total)", int(time.time())):
        return f"{message}, although it scrapes provider-drift now: choose another period."
    return (
        f"{message}, and no current provider_drift_calls_total series: check --since, "
        "that the app exports metrics, and that Prometheus scrapes the Collector."
    )


def _join_names(names: Iterable[str]) -> str | None:
    return sanitize_label(", ".join(names))
