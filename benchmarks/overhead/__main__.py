"""Prints the CPU time that provider-drift adds to a call, and that of the fastest peer instrumentor.

Each peer is installed in a separate virtual environment, with this interpreter's versions of Python,
the clients and the OpenTelemetry SDK. The exit status is 1 if a ratio exceeds its target.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from benchmarks.isolation import build_environment, isolate_history

from .instrumentors import PEERS, PEERS_BY_CLIENT, PROVIDER_DRIFT, SDK_BASELINE
from .workloads import WORKLOADS

TOOLS_DIRECTORY = Path(os.environ.get("PROVIDER_DRIFT_TOOLS", Path.home() / ".cache/provider-drift"))
ROOT = Path(__file__).parents[2]
_MIN_ROUND_COUNT, _SCREENING_INTERVAL_ROUNDS = 15, 2


def get_or_create_venv(*requirements: str, client: str = "openai") -> str:
    """Return the interpreter of a cached virtual environment that has `requirements` installed."""
    pinned_requirements = [
        f"{name}=={version(name)}" for name in dict.fromkeys(("openai", client, "opentelemetry-sdk"))
    ]
    venv_directory = (
        TOOLS_DIRECTORY
        / "benchmark"
        / "+".join([Path(requirements[0]).name, *requirements[1:], *pinned_requirements])
    )
    marker_file = venv_directory / f"ready-{sys.implementation.cache_tag}"
    if not marker_file.exists():
        print(f"Installing {' '.join(requirements)}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv_directory], check=True)
        install_arguments = [
            argument for name in requirements for argument in (["-e", name] if name == str(ROOT) else [name])
        ]
        # A single resolution would select an old release of a peer that has an upper bound on a pin.
        for arguments in (install_arguments, pinned_requirements):
            subprocess.run(
                [*uv, "pip", "install", "--python", venv_directory / "bin/python", *arguments], check=True
            )
        marker_file.touch()
    return str(venv_directory / "bin/python")


class Worker(contextlib.AbstractContextManager):
    def __init__(self, instrumentor: str, is_sampled: bool, companion: str | None, client: str) -> None:
        if companion:
            python = get_or_create_venv(str(ROOT), PEERS[companion])
        elif distribution := PEERS_BY_CLIENT[client].get(instrumentor):
            python = get_or_create_venv(distribution, client=client)
        else:
            python = sys.executable
        command = [
            python,
            "-m",
            "benchmarks.overhead.worker",
            json.dumps([instrumentor, is_sampled, companion, client]),
        ]
        # Fix glibc's dynamic thresholds, or the page faults for large buffers vary between processes.
        environment = build_environment(MALLOC_TRIM_THRESHOLD_=str(2**30), MALLOC_MMAP_THRESHOLD_=str(2**25))
        self._process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def run_round(self, workload: str) -> float | None:
        """Return the added microseconds per call, or `None` if the call is not instrumented."""
        assert self._process.stdin
        assert self._process.stdout
        print(workload, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def measure_workload(
    workers: dict[str, Worker], workload: str, duration_seconds: float
) -> dict[str, list[float]]:
    """Return each instrumentor's samples, measured round-robin. Drop peers far slower than the fastest."""
    samples = {
        name: [first_sample]
        for name, worker in workers.items()
        if (first_sample := worker.run_round(workload)) is not None
    }
    deadline = time.monotonic() + duration_seconds
    while len(samples[PROVIDER_DRIFT]) < _MIN_ROUND_COUNT or time.monotonic() < deadline:
        for name, added_microseconds in samples.items():
            added_microseconds.append(workers[name].run_round(workload) or 0.0)
        if len(samples[PROVIDER_DRIFT]) % _SCREENING_INTERVAL_ROUNDS == 0:
            peers = {
                name: added_microseconds
                for name, added_microseconds in samples.items()
                if name != PROVIDER_DRIFT
            }
            cutoff_microseconds = 2 * max(min(map(statistics.median, peers.values()), default=0), 100)
            for name, added_microseconds in peers.items():
                if statistics.quantiles(added_microseconds)[0] > cutoff_microseconds:
                    del samples[name]
    return samples


def calculate_margin(samples: list[float]) -> float:
    """Return the half-width of the median's 95% confidence interval, as in a notched box plot."""
    lower_quartile, _, upper_quartile = statistics.quantiles(samples)
    return 1.58 * (upper_quartile - lower_quartile) / len(samples) ** 0.5


def print_row(workload: str, samples: dict[str, list[float]]) -> bool:
    """Print the table row for `workload`. Return `False` if the ratio exceeds its target."""
    added_microseconds = {name: statistics.median(times) for name, times in samples.items()}
    own_microseconds, target_ratio = added_microseconds.pop(PROVIDER_DRIFT), WORKLOADS[workload].target_ratio
    if not added_microseconds:
        margin = calculate_margin(samples[PROVIDER_DRIFT])
        print(f"| {workload} | {own_microseconds:,.0f} ± {margin:,.0f} | none | | | | |", flush=True)
        return True
    peer = min(added_microseconds, key=added_microseconds.__getitem__)
    if added_microseconds[peer] <= 2 * calculate_margin(samples[peer]):
        ratio, status = "", "lost in noise"
    else:
        ratio = f"{own_microseconds / added_microseconds[peer]:.2f}"
        status = "yes" if own_microseconds <= target_ratio * added_microseconds[peer] else "**no**"
    own_cell, peer_cell = (
        f"{statistics.median(samples[name]):,.0f} ± {calculate_margin(samples[name]):,.0f}"
        for name in (PROVIDER_DRIFT, peer)
    )
    print(
        "|",
        *(f"{cell} |" for cell in (workload, own_cell, peer, peer_cell, ratio, target_ratio, status)),
        flush=True,
    )
    return status != "**no**"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each workload (default: 10)")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="workloads with TEXT in their name"
    )
    peer_names = list({name: None for peers in PEERS_BY_CLIENT.values() for name in peers})
    parser.add_argument("--peers", nargs="+", default=peer_names, choices=peer_names)
    parser.add_argument(
        "--floor",
        action="store_true",
        help="time only provider-drift's SDK calls; for sync, non-streaming calls",
    )
    options = parser.parse_args()
    workload_names = [name for name in WORKLOADS if any(text in name for text in options.only)]

    print(
        "| Workload | Added µs | Leanest peer | Its µs | Ratio | Target | Met |",
        "|---|--:|---|--:|--:|--:|---|",
        sep="\n",
    )
    all_targets_met = True
    for (is_sampled, companion, client), group in groupby(
        workload_names,
        lambda name: (WORKLOADS[name].is_sampled, WORKLOADS[name].companion, WORKLOADS[name].client),
    ):
        with isolate_history(), contextlib.ExitStack() as exit_stack:
            # Only provider-drift runs with `companion`; each peer is measured alone.
            workers = {
                PROVIDER_DRIFT: exit_stack.enter_context(
                    Worker(SDK_BASELINE if options.floor else PROVIDER_DRIFT, is_sampled, companion, client)
                )
            }
            workers |= {
                name: exit_stack.enter_context(Worker(name, is_sampled, None, client))
                for name in options.peers
                if name in PEERS_BY_CLIENT[client]
            }
            for name in group:
                all_targets_met &= print_row(name, measure_workload(workers, name, options.seconds))
    return 0 if all_targets_met else 1


if __name__ == "__main__":
    sys.exit(main())
