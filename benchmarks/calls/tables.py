"""One function for each table. It returns the samples by the name of their row."""

import itertools
import os
import uuid
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import Manager
from threading import Barrier

lazy import redis

from benchmarks.isolation import isolate_history
from benchmarks.overhead import other_clients, workloads
from benchmarks.overhead.worker import disable_network
from tests.support.redis_server import start_redis

from . import misses
from .conversations import send_conversations
from .pairs import WARMUP_PAIR_COUNT, Samples, measure_pairs

_PROCESS_COUNT, _THREAD_COUNT, _PROMPT_TOKENS, _EVENT_COUNT = 8, 64, 8000, 20
_TARGET_CALLS_PER_SECOND, _RETENTION_SECONDS = 10_000, 3600
_PROVIDER_LATENCY_SECONDS = 0.005
"""Lets a remote lookup finish before the response, as it does in production."""


def measure_causes(pair_count: int, scale: int) -> dict[str, Samples]:
    calls = {
        cause: create_calls(misses.Scenario(_PROMPT_TOKENS * scale))
        for cause, create_calls in misses.WORKLOADS.items()
    }
    samples = measure_pairs(calls, pair_count, cache_rules=misses.CACHE_RULES)
    for cause, each in samples.items():
        if set(each.cause_counts) != {cause}:
            raise RuntimeError(f"expected the cause {cause} on every span, not {dict(each.cause_counts)}")
    return {cause or "hit": each for cause, each in samples.items()}


def measure_clients(pair_count: int, scale: int) -> dict[str, Samples]:
    os.environ.update(other_clients.OFFLINE_ENVIRONMENT)
    disable_network()
    factories = {"openai": other_clients.create_openai_runner} | other_clients.RUNNER_FACTORIES
    calls = {
        f"{client}, {name}": itertools.repeat(
            partial(create_runner(f"{uuid.uuid4()} {workloads.SYSTEM_8K['content'] * scale}", event_count), 1)
        )
        for name, event_count in (("not streamed", 0), (f"{_EVENT_COUNT} chunks", _EVENT_COUNT))
        for client, create_runner in factories.items()
    }
    return measure_pairs(calls, pair_count, clients=tuple(factories))


def measure_conversations(
    pair_count: int, scale: int, seed: int = 0, latency_seconds: float = _PROVIDER_LATENCY_SECONDS, **settings
) -> Samples:
    return measure_pairs({"": send_conversations(scale, seed, latency_seconds)}, pair_count, **settings)[""]


def measure_settings(pair_count: int, scale: int) -> dict[str, Samples]:
    all_settings = {
        "`history_mb=0`": {"history_mb": 0},
        "`memory`": {"history_store": "memory"},
        "`local`": {},
        "`local`, `request_details`": {"request_details": True},
        "`local`, autofix `affinity`": {"autofix": ["affinity"]},
        "`local`, autofix `markers`": {"autofix": ["markers"]},
        "`local`, both autofixes": {"autofix": True},
    }
    samples = {}
    for name, settings in all_settings.items():
        with isolate_history():
            samples[name] = measure_conversations(pair_count, scale, **settings)
    with start_redis("--logfile", os.devnull) as (address, _):
        url = f"redis://{address}"
        client = redis.Redis.from_url(url)
        measure_conversations(2, scale, seed=1, history_store=url)  # excludes the server's fixed memory
        start_totals = read_redis_totals(client)
        samples["Redis"] = measure_conversations(pair_count, scale, history_store=url)
        call_count, end_totals = pair_count + WARMUP_PAIR_COUNT, read_redis_totals(client)
    print_redis_sizing(*((b - a) / call_count for a, b in zip(start_totals, end_totals, strict=True)))
    return samples


def read_redis_totals(client: redis.Redis) -> list[float]:
    info = client.info()
    network_bytes = info["total_net_input_bytes"] + info["total_net_output_bytes"]
    cpu_seconds = info["used_cpu_sys"] + info["used_cpu_user"]
    return [info["total_commands_processed"], network_bytes, cpu_seconds, info["used_memory"]]


def print_redis_sizing(
    command_count: float, network_bytes: float, cpu_seconds: float, memory_bytes: float
) -> None:
    print(f"\nRedis, for each call: {command_count:.0f} commands, {network_bytes / 1e3:.1f} KB of traffic,")
    print(f"  {memory_bytes / 1e3:.1f} KB of memory, {cpu_seconds * 1e6:.0f} µs of CPU")
    print(f"One server's core is saturated at {1 / cpu_seconds:,.0f} calls a second")
    rate = _TARGET_CALLS_PER_SECOND
    print(
        f"{rate:,} calls a second: {rate * cpu_seconds:.1f} cores, {rate * network_bytes / 1e6:.0f} MB/s, "
        f"{rate * memory_bytes * _RETENTION_SECONDS / 1e9:.0f} GB for an hour"
    )


def run_worker(barrier: Barrier, store: str, pair_count: int, scale: int, seed: int) -> Samples:
    measure_conversations(2, scale, seed, history_store="memory")  # loads the prices and the lazy imports
    barrier.wait()
    return measure_conversations(pair_count, scale, seed, history_store=store)


def measure_processes(pair_count: int, scale: int) -> dict[str, Samples]:
    samples = {}
    with Manager() as manager, ProcessPoolExecutor(_PROCESS_COUNT) as executor:
        for count, store in ((1, "local"), (_PROCESS_COUNT, "memory"), (_PROCESS_COUNT, "local")):
            run = partial(run_worker, manager.Barrier(count), store, pair_count, scale)
            seeds = range(count, 2 * count)
            samples[f"{count}, `{store}`"] = sum(executor.map(run, seeds), Samples())
    return samples


def measure_threads(pair_count: int, scale: int) -> dict[str, Samples]:
    # With this latency, all threads have a call in flight.
    return {
        "1": measure_conversations(pair_count, scale, seed=1),
        str(_THREAD_COUNT): measure_conversations(
            max(2, pair_count // 16), scale, latency_seconds=0.1, thread_count=_THREAD_COUNT
        ),
    }


TABLES = {
    "causes": measure_causes,
    "settings": measure_settings,
    "processes": measure_processes,
    "threads": measure_threads,
    "clients": measure_clients,  # last, since it disables this process's sockets
}
