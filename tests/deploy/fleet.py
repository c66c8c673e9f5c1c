"""Simulates workers' calls, and the series that Prometheus would scrape from the Collector."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace

from .series import COLLECTOR_EXPIRY_MINUTES, MODEL_LABELS, Call, iter_increments

SCRAPE_INTERVAL_SECONDS = 60
DAY_SECONDS = 86_400


@dataclass(frozen=True, kw_only=True)
class Worker:
    instance: str
    start_time: float
    exit_time: float
    calls: list  # of (Unix time, Call)
    job: str = "shop"
    labels: dict = field(default_factory=dict)
    resource_labels: dict = field(default_factory=dict)  # only on target_info
    first_scrape_time: float = 0


def generate_workers(start_time, deploy_time):
    """Return 200 workers that live from 3 seconds to 6 hours, in and around the day after `start_time`.

    Those that start after `deploy_time` have version 2 and fewer misses. Every twentieth is a restart of
    the previous one, with the same labels; those pairs use the model `fixed-id`.
    """
    rng, workers = random.Random(19), []
    for index in range(200):
        lifetime_seconds = math.exp(rng.uniform(math.log(3), math.log(6 * 3600)))
        if index % 20 >= 18:
            lifetime_seconds = rng.uniform(1800, 7200)
        worker_start_time = start_time + rng.uniform(-2 * 3600, DAY_SECONDS)
        instance = f"worker-{index}"
        labels = {
            "service_version": "2" if worker_start_time > deploy_time else "1",
            "provider_drift_workload": rng.choice(("triage", "search", "")),
            "provider_drift_label_team": rng.choice(("care", "growth")),
        }
        labels["gen_ai_request_model"] = "fixed-id" if index % 20 >= 18 else "unique-id"
        if index % 20 == 19:
            previous = workers[-1]
            worker_start_time, instance, labels = previous.exit_time + 120, previous.instance, previous.labels
        miss_share = 0.1 if labels["service_version"] == "2" else 0.6
        calls = []
        for _ in range(rng.randint(5, 40) + int(lifetime_seconds / 30)):
            call = Call(0, rng.choice("AB"))
            if rng.random() < miss_share:
                call = replace(
                    call, outcome="miss", cause=rng.choice(("upstream_changed",) * 3 + ("expired",))
                )
            calls.append((worker_start_time + rng.uniform(0, lifetime_seconds), call))
        workers.append(
            Worker(
                instance=instance,
                start_time=worker_start_time,
                exit_time=worker_start_time + lifetime_seconds,
                calls=sorted(calls, key=lambda item: item[0]),
                labels=labels,
            )
        )
    return workers


def _get_next_scrape_time(unix_time):
    return math.ceil(unix_time / SCRAPE_INTERVAL_SECONDS) * SCRAPE_INTERVAL_SECONDS


def build_samples(workers):
    """Return (Unix time, value) lists by label pairs. A later worker overwrites series with equal labels."""
    values_by_series = defaultdict(dict)
    for worker in sorted(workers, key=lambda worker: worker.start_time):
        process_labels = {"job": worker.job, "instance": worker.instance}
        calls_by_scrape_time, totals = defaultdict(list), defaultdict(float)
        for call_time, call in worker.calls:
            calls_by_scrape_time[_get_next_scrape_time(call_time)].append(call)
        first_export_time = min(calls_by_scrape_time)
        for labels, value in (
            ({"__name__": "provider_drift_start_time_seconds"}, first_export_time),
            ({"__name__": "target_info"} | worker.resource_labels, 1),
        ):
            totals[frozenset((process_labels | labels).items())] = value
        expiry_time = int(worker.exit_time) + COLLECTOR_EXPIRY_MINUTES * 60
        for scrape_time in range(first_export_time, expiry_time, SCRAPE_INTERVAL_SECONDS):
            for call in calls_by_scrape_time[scrape_time]:
                for counter, labels, amount in iter_increments(call):
                    labels = MODEL_LABELS | process_labels | worker.labels | labels
                    labels |= {"__name__": f"provider_drift_{counter}_total"}
                    totals[frozenset((labels | {"provider_drift_upstream": call.upstream}).items())] += amount
            if scrape_time >= worker.first_scrape_time:
                for series, total in totals.items():
                    values_by_series[series][scrape_time] = total
    return {series: sorted(values.items()) for series, values in values_by_series.items()}


def sum_increments(workers, start_time, end_time, **expected_labels):
    """Return each counter's true total for the calls between the two times that have `expected_labels`."""
    totals = defaultdict(float)
    for worker in workers:
        for call_time, call in worker.calls:
            if start_time < call_time <= end_time:
                for counter, labels, amount in iter_increments(call):
                    labels = worker.labels | labels | {"provider_drift_upstream": call.upstream}
                    if expected_labels.items() <= labels.items():
                        totals[counter] += amount
    return totals
