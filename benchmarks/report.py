"""Duration of `provider-drift report` for a week of samples: `python -m benchmarks.report`.

Requires the `test` extra, and `prometheus` on PATH, which .ci/install-backends installs.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.deploy import backfill, config_files
from tests.deploy.series import MODEL_LABELS, build_miss, iter_increments
from tests.support import processes

from .measurement import compare_durations, print_header, print_row

WEEK_SECONDS = 7 * 86_400
REPETITION_COUNT = 3
# The counters that `report` reads for a miss, with their labels and their increments for one call.
INCREMENTS = [
    increment
    for increment in iter_increments(build_miss(0))
    if increment[0] not in ("span_calls", "output_tokens")
]


def write_week(
    server, start_time: int, series_count: int, generation_count: int, scrape_interval_seconds: int
) -> tuple[int, int]:
    """Write workers that are replaced `generation_count` times. Return the sample and call counts."""
    worker_count = max(1, series_count // len(INCREMENTS) // generation_count)
    rng, call_counts, sample_count = random.Random(0), defaultdict(int), 0

    def get_batch_key(offset_seconds: int) -> tuple[int, int]:
        return offset_seconds * generation_count // WEEK_SECONDS, offset_seconds // backfill.BATCH_SECONDS

    offsets = range(scrape_interval_seconds, WEEK_SECONDS, scrape_interval_seconds)
    for (generation, _), batch_offsets in itertools.groupby(offsets, get_batch_key):
        samples = []
        for offset_seconds in batch_offsets:
            call_counts[generation] += rng.randrange(10)
            samples.append((start_time + offset_seconds, call_counts[generation]))
        for counter, labels, amount in INCREMENTS:
            labels = MODEL_LABELS | labels | {"__name__": f"provider_drift_{counter}_total"}
            encoded_samples = b"".join(backfill.encode_sample(at, count * amount) for at, count in samples)
            backfill.post_series(
                server,
                [
                    backfill.encode_labels(labels | {"instance": f"{generation}-{index}"}) + encoded_samples
                    for index in range(worker_count)
                ],
            )
            sample_count += worker_count * len(samples)
    return sample_count, worker_count * sum(call_counts.values())


def measure_report(series_count: int, generation_count: int, scrape_interval_seconds: int) -> None:
    end_time = int(time.time())
    start_time = end_time - WEEK_SECONDS
    with (
        tempfile.TemporaryDirectory() as directory,
        backfill.start_empty_prometheus("prometheus", Path(directory)) as server,
    ):
        sample_count, call_count = write_week(
            server, start_time, series_count, generation_count, scrape_interval_seconds
        )

        def run_report() -> None:
            period = (f"--since={start_time}", f"--until={end_time}")
            command = (sys.executable, "-m", "provider_drift", "report", "--json", *period)
            report = json.loads(processes.run_command(*command, f"--prometheus-url={server.address}"))
            assert report["totals"]["calls"] == call_count

        def query_panel() -> None:
            (query,) = config_files.load_panel_queries(__range_s=WEEK_SECONDS)["Total spend"]
            assert server.call_api("query", query=query, time=end_time)["result"]

        (panel_seconds, _), (seconds, ratio) = compare_durations(
            query_panel, run_report, round_count=REPETITION_COUNT, clock=time.perf_counter
        )
    print_row(
        f"{series_count:,}", f"{sample_count:,}", f"{seconds:.2f}", f"{panel_seconds:.2f}", f"{ratio:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--generations", type=int, default=8, help="of workers; 1: each lives the whole week")
    parser.add_argument("--scrape-interval", type=int, default=15, help="seconds")
    parser.add_argument("--series", type=int, nargs="+", default=[100, 1000, 10_000])
    options = parser.parse_args()
    print_header("Series", "Samples", "`report`, s", "The dashboard's total spend, s", "Ratio")
    for series_count in options.series:
        measure_report(series_count, options.generations, options.scrape_interval)


if __name__ == "__main__":
    main()
