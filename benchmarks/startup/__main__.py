"""Times the import and setup beside the peers', and the stalls of an asyncio app. Each run is a process."""

import argparse
import json
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from benchmarks.isolation import build_environment, cache_bytecode, isolate_history
from benchmarks.measurement import print_header, print_row
from benchmarks.overhead.__main__ import ROOT, get_or_create_venv
from benchmarks.overhead.instrumentors import PEERS, PROVIDER_DRIFT

from .async_app import SETUP_FUNCTIONS

_SETUP_SCRIPT = """
import sys, time
start_seconds = time.perf_counter()
from benchmarks.overhead import instrumentors, worker
worker.disable_network()
tracer_provider, meter_provider, _ = worker.create_providers()
setup_seconds = time.perf_counter()
instrumentors.SETUP_FUNCTIONS[sys.argv[1]](tracer_provider, meter_provider)
print([setup_seconds - start_seconds, time.perf_counter() - setup_seconds])
"""


class _DiscardHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


@contextmanager
def start_otlp_receiver() -> Iterator[str]:
    """Yield the URL of a server that accepts and discards every export."""
    with HTTPServer(("127.0.0.1", 0), _DiscardHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_commands(commands: dict[str, list[str]], round_count: int, **variables: str) -> dict[str, list]:
    """Run `commands` in turn, each with a new history file. Return their output after a warm-up round."""
    outputs = {name: [] for name in commands}
    for _ in range(round_count + 1):
        for name, command in commands.items():
            with isolate_history():
                output = subprocess.check_output(command, cwd=ROOT, env=build_environment(**variables))
            outputs[name].append(json.loads(output))
    return {name: rounds[1:] for name, rounds in outputs.items()}


def measure_setup(peers: list[str], round_count: int, variables: dict[str, str]) -> None:
    interpreters = {PROVIDER_DRIFT: sys.executable} | {
        name: get_or_create_venv(PEERS[name]) for name in peers
    }
    commands = {name: [python, "-c", _SETUP_SCRIPT, name] for name, python in interpreters.items()}
    outputs = run_commands(commands, round_count, **variables)
    print_header("Import and setup", "ms", "Ratio to importing openai and the SDK")
    for name, rounds in outputs.items():
        seconds = statistics.median(own for _, own in rounds)
        ratio = statistics.median(own / baseline for baseline, own in rounds)
        print_row(name, f"{seconds * 1e3:.0f}", f"{ratio:.3f}")


def measure_stalls(round_count: int, variables: dict[str, str]) -> None:
    commands = {mode: [sys.executable, "-m", f"{__package__}.async_app", mode] for mode in SETUP_FUNCTIONS}
    with start_otlp_receiver() as url:
        outputs = run_commands(commands, round_count, OTEL_EXPORTER_OTLP_ENDPOINT=url, **variables)
    print_header("Longest stall, ms: median (maximum)", *outputs)
    for phase in next(iter(outputs.values()))[0]:
        columns = ([stalls[phase] * 1e3 for stalls in rounds] for rounds in outputs.values())
        print_row(phase, *(f"{statistics.median(each):.0f} ({max(each):.0f})" for each in columns))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-bytecode", action="store_true", help="compile every module in every run")
    options = parser.parse_args()
    with cache_bytecode() as variables:
        if options.no_bytecode:
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        measure_setup(options.peers, options.rounds, variables)
        measure_stalls(options.rounds, variables)


if __name__ == "__main__":
    main()
