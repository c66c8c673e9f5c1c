"""Runs scenarios through the real client, and pairs each call's ground truth with the library's report."""

import contextlib
import multiprocessing
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import NamedTuple

from provider_drift.simulator import Gateway, GroundTruth

from . import worker
from .scenarios import FOUR_PROCESSES, Scenario
from .worker import ReportedMiss


class CallResult(NamedTuple):
    scenario: Scenario
    call_index: int
    ground_truth: GroundTruth
    report: ReportedMiss | None

    @property
    def cause(self) -> str | None:
        return self.report.cause if self.report else None


def run_scenarios(scenarios: Iterable[Scenario]) -> list[CallResult]:
    spawn_context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as exit_stack:
        pools = [
            exit_stack.enter_context(ProcessPoolExecutor(1, spawn_context))
            for _ in range(FOUR_PROCESSES.process_count)
        ]
        return [
            result
            for scenario in scenarios
            for result in _run_scenario(scenario, pools[: scenario.fault.process_count])
        ]


def _run_scenario(scenario: Scenario, pools: Sequence[Executor]) -> Iterator[CallResult]:
    clock_offset_seconds = 0.0
    arrival_barrier = threading.Barrier(1)
    with Gateway(
        scenario.build_upstreams(),
        seed=scenario.seed,
        answer="Done.",
        clock=lambda: time.monotonic() + clock_offset_seconds,
        sleep=lambda _: arrival_barrier.wait(60),
    ) as gateway:
        for future in [pool.submit(worker.start_app, gateway.base_url) for pool in pools]:
            future.result()
        for step in scenario.generate_steps():
            clock_offset_seconds += step.pause_seconds
            arrival_barrier = threading.Barrier(len(step.requests))
            bodies = [
                {**body, "extra_headers": gateway.register_baseline(baseline)} if baseline else body
                for body, baseline in step.requests
            ]
            pools[step.process_index].submit(worker.send_requests, bodies, clock_offset_seconds).result()
        reports: dict[str, ReportedMiss] = {}
        for pool in pools:
            reports |= pool.submit(worker.stop_app).result()
    for call_index, ground_truth in enumerate(gateway.log):
        yield CallResult(
            scenario=scenario,
            call_index=call_index,
            ground_truth=ground_truth,
            report=reports.get(ground_truth.id),
        )
