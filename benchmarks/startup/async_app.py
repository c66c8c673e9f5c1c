"""An asyncio app that prints, as JSON, the longest stall of its event loop in each phase."""

import asyncio
import gc
import itertools
import json
import sys
import time
from collections.abc import Awaitable, Callable

import httpx2
import openai

from benchmarks.overhead import instrumentors, mock_client, workloads
from benchmarks.overhead.worker import create_providers
lazy import provider_drift

_TICK_SECONDS, _PROVIDER_LATENCY_SECONDS = 0.001, 0.3
SETUP_FUNCTIONS = {
    "Not instrumented": lambda: None,
    "App's providers": lambda: instrumentors.set_up_provider_drift(*create_providers()[:2]),
    "Private OTLP pipeline": lambda: provider_drift.instrument(),
}


async def measure_stall_seconds(run_phase: Callable[[], Awaitable[object]]) -> float:
    """Return the longest delay of a task that wakes every `_TICK_SECONDS`."""
    task, times = asyncio.ensure_future(run_phase()), [time.perf_counter()]
    while not task.done():
        await asyncio.sleep(_TICK_SECONDS)
        times.append(time.perf_counter())
    task.result()
    return max(end - start for start, end in itertools.pairwise(times)) - _TICK_SECONDS


def run_busy_loop() -> None:
    deadline = time.perf_counter() + 0.1
    while time.perf_counter() < deadline:
        pass


async def main(mode: str) -> None:
    latency_seconds = 0.0
    usage = mock_client.build_usage(cached_tokens=0, has_cost=False)  # needs the list prices
    body = json.loads(mock_client.build_completion(model="gpt-4o", provider=None, usage=usage))

    async def handle_request(_: httpx2.Request) -> httpx2.Response:
        await asyncio.sleep(latency_seconds)
        return httpx2.Response(200, json=body)

    http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(handle_request))
    client = openai.AsyncOpenAI(
        api_key="unused", base_url="https://api.openai.com/v1", http_client=http_client
    )
    prompts = workloads.iter_unique_prompts(workloads.SYSTEM_8K)

    async def make_calls(call_count: int, seconds: float) -> None:
        nonlocal latency_seconds
        latency_seconds = seconds
        for _ in range(call_count):
            await client.chat.completions.create(model="gpt-4o", messages=next(prompts))

    stalls = {"openai's own first call": await measure_stall_seconds(lambda: make_calls(1, 0))}
    SETUP_FUNCTIONS[mode]()
    stalls["First call"] = await measure_stall_seconds(lambda: make_calls(1, _PROVIDER_LATENCY_SECONDS))
    stalls["Next 100 calls"] = await measure_stall_seconds(lambda: make_calls(100, 0.003))
    workloads.call_each_route(100, 10)
    provider_drift.flush()
    for name, function in {
        "Collecting 1,000 series": provider_drift.flush,
        "Baseline: a busy thread": run_busy_loop,
        "Baseline: a full garbage collection": gc.collect,
    }.items():
        stalls[name] = await measure_stall_seconds(lambda function=function: asyncio.to_thread(function))
    print(json.dumps(stalls))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
