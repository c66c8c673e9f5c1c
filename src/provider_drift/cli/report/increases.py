"""Computes each counter's exact increase in a period.

`increase()` omits the first sample of a series and extrapolates. Here a series counts as its last sample
minus its baseline, which is its last sample before the period, or 0 for a series that began in the period.
"""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from provider_drift._reporting.formatting import format_count
from provider_drift.cli.report.period import Period, format_time
from provider_drift.cli.report.prometheus import Labels, PrometheusClient, format_selector

type SeriesKey = frozenset[tuple[str, str]]
type ProcessKey = tuple[str, ...]
type Versions = dict[tuple[str | None, str | None], str]

COUNTERS = ("calls", "input_tokens", "cache_read_tokens", "cost", "missed_tokens", "waste", "overcharge")
VERSION_LABEL = "service_version"
AMBIGUOUS_VERSION = "(several versions)"
PROCESS_LABELS = ("job", "instance", "service_instance_id")
BASELINE_LOOKBACK_SECONDS = 86_400
MAX_SCRAPE_DELAY_SECONDS = 300
_CONCURRENT_QUERY_COUNT = 4
_FIRST_SAMPLE_STEP_COUNT = 200


class Increase(NamedTuple):
    counter: str
    labels: Labels
    """Without the labels that identify a process."""
    amount: float


def _format_metric_name(counter: str) -> str:
    return f"provider_drift_{counter}_total"


def _get_series_key(labels: Labels) -> SeriesKey:
    return frozenset(item for item in labels.items() if item[0] != "__name__")


def _get_process_key(labels: Labels) -> ProcessKey:
    return tuple(labels.get(label, "") for label in PROCESS_LABELS)


def sum_sample_increases(samples: Iterable[tuple[float, float]], start_time: int, skip_first: bool) -> float:
    """Sum the increases after `start_time`. A decrease is a reset, so the new value counts in full."""
    total, previous = 0.0, None
    for sample_time, value in samples:
        if sample_time > start_time and not (skip_first and previous is None):
            total += value - previous if previous is not None and value >= previous else value
        previous = value
    return total


def _merge_processes(counter: str, amounts: dict[SeriesKey, float], versions: Versions) -> list[Increase]:
    totals: dict[SeriesKey, float] = defaultdict(float)
    for key, amount in amounts.items():
        if amount > 0:
            labels = dict(key)
            instance, _ = labels.pop("instance", None), labels.pop("service_instance_id", None)
            if version := versions.get((labels.get("job"), instance)):
                labels.setdefault(VERSION_LABEL, version)
            totals[frozenset(labels.items())] += amount
    return [Increase(counter=counter, labels=dict(key), amount=total) for key, total in totals.items()]


@dataclass(kw_only=True)
class IncreaseReader:
    client: PrometheusClient
    period: Period
    filters: Labels
    notes: list[str]
    """Receives a sentence for each reason that the totals may be incomplete."""

    def read_increases(self, *, include_versions: bool) -> list[Increase]:
        call_baselines = self._query_baselines("calls")
        late_processes = self._query_old_processes() - {_get_process_key(dict(key)) for key in call_baselines}
        versions = self._query_versions() if include_versions else {}
        restarted_processes = self._query_restarted_processes()

        def read_counter(counter: str) -> list[Increase]:
            baselines = call_baselines if counter == "calls" else self._query_baselines(counter)
            amounts = self._query_differences(counter, baselines, late_processes)
            decreased_processes = {
                _get_process_key(dict(key)) for key, amount in amounts.items() if amount < 0
            }
            for process in restarted_processes | decreased_processes:
                amounts |= self._query_sample_sums(counter, process, skip_first=process in late_processes)
            return _merge_processes(counter, amounts, versions)

        with ThreadPoolExecutor(_CONCURRENT_QUERY_COUNT) as executor:
            increases = [increase for part in executor.map(read_counter, COUNTERS) for increase in part]
        if late_processes:
            self.notes.append(
                f"Prometheus has no earlier sample of {format_count(len(late_processes), 'worker')} that "
                f"started before {format_time(self.period.start_time)}, so calls before the first "
                "scrape are not counted."
            )
        if increases and not call_baselines:
            self._note_first_sample_time()
        return increases

    def _select_counter(self, counter: str, labels: Labels | None = None) -> str:
        return format_selector(_format_metric_name(counter), self.filters | (labels or {}))

    def _select_job(self, name: str, **labels: str) -> str:
        return format_selector(name, labels | ({"job": self.filters["job"]} if "job" in self.filters else {}))

    def _query_values(self, query: str, unix_time: int) -> dict[SeriesKey, float]:
        return {
            _get_series_key(series.metric): series.value[1]
            for series in self.client.run_query(query, unix_time)
        }

    def _query_baselines(self, counter: str) -> dict[SeriesKey, float]:
        query = f"last_over_time({self._select_counter(counter)}[{BASELINE_LOOKBACK_SECONDS}s])"
        return self._query_values(query, self.period.start_time)

    def _query_period(self, function: str, selector: str) -> dict[SeriesKey, float]:
        query = f"{function}({selector}[{self.period.duration_seconds}s])"
        return self._query_values(query, self.period.end_time)

    def _query_old_processes(self) -> set[ProcessKey]:
        """Return the processes whose first export was too early to belong to the period."""
        # The series with a collector_instance_id describe span metrics.
        selector = self._select_job("provider_drift_start_time_seconds", collector_instance_id="")
        start_times = self._query_period("min_over_time", selector)
        cutoff_time = self.period.start_time - MAX_SCRAPE_DELAY_SECONDS
        return {_get_process_key(dict(key)) for key, value in start_times.items() if value < cutoff_time}

    def _query_versions(self) -> Versions:
        """Return `service.version` by job and instance, for series that do not have it as a label."""
        resources = f"last_over_time({self._select_job('target_info')}[{self.period.duration_seconds}s])"
        query = f"group by (job, instance, {VERSION_LABEL}) ({resources})"
        versions: Versions = {}
        for series in self.client.run_query(query, self.period.end_time):
            if version := series.metric.get(VERSION_LABEL):
                key = series.metric.get("job"), series.metric.get("instance")
                versions[key] = AMBIGUOUS_VERSION if key in versions else version
        return versions

    def _query_differences(
        self, counter: str, baselines: dict[SeriesKey, float], late_processes: set[ProcessKey]
    ) -> dict[SeriesKey, float]:
        selector = self._select_counter(counter)
        if late_processes:  # their first sample includes calls from before the period
            baselines = baselines | {
                key: value
                for key, value in self._query_period("min_over_time", selector).items()
                if _get_process_key(dict(key)) in late_processes
            }
        return {key: value - baselines.get(key, 0) for key, value in self._query_last_values(counter).items()}

    def _query_last_values(self, counter: str) -> dict[SeriesKey, float]:
        """Return each series' last value. Scan the whole period only for instances with an ended series."""
        selector = self._select_counter(counter)
        recent_seconds = min(MAX_SCRAPE_DELAY_SECONDS, self.period.duration_seconds)
        recent_values = self._query_values(
            f"last_over_time({selector}[{recent_seconds}s])", self.period.end_time
        )
        complete_instances = {dict(key).get("instance", "") for key in recent_values} - {
            labels.get("instance", "")
            for labels in self.client.list_series(selector, *self.period)
            if _get_series_key(labels) not in recent_values
        }
        remaining_series = format_selector(_format_metric_name(counter), self.filters, complete_instances)
        return recent_values | self._query_period("last_over_time", remaining_series)

    def _format_extended_range(self) -> str:
        return f"[{self.period.duration_seconds + BASELINE_LOOKBACK_SECONDS}s]"

    def _query_restarted_processes(self) -> set[ProcessKey]:
        """Return the processes whose call counter was reset. A restart resets all counters together."""
        resets = f"resets({self._select_counter('calls')}{self._format_extended_range()}) > 0"
        processes = self.client.run_query(
            f"group by ({', '.join(PROCESS_LABELS)}) ({resets})", self.period.end_time
        )
        return {_get_process_key(process.metric) for process in processes}

    def _query_sample_sums(
        self, counter: str, process: ProcessKey, skip_first: bool
    ) -> dict[SeriesKey, float]:
        selector = self._select_counter(counter, dict(zip(PROCESS_LABELS, process, strict=True)))
        return {
            _get_series_key(series.metric): sum_sample_increases(
                series.values, self.period.start_time, skip_first
            )
            for series in self.client.run_query(
                selector + self._format_extended_range(), self.period.end_time
            )
        }

    def _note_first_sample_time(self) -> None:
        """Add a note if the data begins later than the period, as with a shorter retention."""
        step_seconds = max(self.period.duration_seconds // _FIRST_SAMPLE_STEP_COUNT, 60)
        has_samples = f"group(last_over_time({self._select_counter('calls')}[{step_seconds}s]))"
        query = f"min_over_time(timestamp({has_samples})[{self.period.duration_seconds}s:{step_seconds}s])"
        first_step_time = min(
            self._query_values(query, self.period.end_time).values(), default=self.period.end_time
        )
        if (empty_until_time := first_step_time - step_seconds) > self.period.start_time + step_seconds:
            self.notes.append(
                f"Prometheus has no calls before {format_time(empty_until_time)}. "
                "Earlier ones, if any, were not scraped or are past its retention."
            )
