"""Resident memory over a million calls, on Linux: `python -m benchmarks.memory`.

Every prompt is distinct, and a tenth of the calls have a new model, upstream and workload.
"""

import argparse
import gc
import random
import re
from pathlib import Path

import provider_drift

from .isolation import isolate_history
from .measurement import instrument_in_memory, print_header, print_row
from .overhead import mock_client, workloads

_ROW_COUNT = 10


def read_resident_megabytes() -> tuple[float, float]:
    """Return the private memory, and that of mapped files, which includes the host's history."""
    gc.collect()
    kibibytes = dict(re.findall(r"Rss(\w+):\s+(\d+)", Path("/proc/self/status").read_text()))
    private, files, shared = (int(kibibytes[name]) * 1024 / 1e6 for name in ("Anon", "File", "Shmem"))
    return private, files + shared


def measure_resident_memory(call_count: int) -> None:
    rng, upstream, usage = random.Random(0), "", mock_client.build_usage(cached_tokens=0)
    client = mock_client.create_client(lambda: mock_client.build_completion(provider=upstream, usage=usage))

    def make_call(index: int) -> None:
        nonlocal upstream
        name, upstream = (f"unique-{index}",) * 2 if index % 10 == 0 else ("m", f"Upstream {index % 9}")
        messages = [
            workloads.build_system_message("Stable. " * 200),
            workloads.build_user_message(rng.randbytes(400).hex()),
        ]
        with provider_drift.workload(name):
            client.chat.completions.create(model=name, messages=messages)

    make_call(0)
    baseline = read_resident_megabytes()
    print(f"Without instrumentation: {baseline[0]:.0f} MB private, {baseline[1]:.0f} MB of mapped files")
    print_header("Calls", "Added private MB", "Added MB of mapped files", "Ratio of the total")
    with instrument_in_memory() as reader:
        for index in range(1, call_count + 1):
            make_call(index)
            if index == 1 or index % max(1, call_count // _ROW_COUNT) == 0:
                reader.get_metrics_data()
                sizes = read_resident_megabytes()
                added = (f"{size - initial:.1f}" for size, initial in zip(sizes, baseline, strict=True))
                print_row(f"{index:,}", *added, f"{sum(sizes) / sum(baseline):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    with isolate_history():
        measure_resident_memory(parser.parse_args().calls)
