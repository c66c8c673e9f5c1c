"""Times `provider-drift run` beside plain Python, and `assert_stable_prefix` beside its scenario alone."""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

from benchmarks.isolation import build_environment, cache_bytecode, isolate_history
from benchmarks.measurement import compare_durations, print_header, print_row
from benchmarks.overhead import mock_client, workloads
from benchmarks.overhead.__main__ import ROOT
from provider_drift.testing import assert_stable_prefix

_RUN_SIZES = ((1, 40_000), (100, 40_000), (1000, 40_000), (100, 400_000))
"""The number of calls, and the length of the system prompt."""
_SCENARIO_SIZES = ((1, 3, 4000), (5, 6, 40_000), (50, 6, 40_000), (5, 60, 40_000), (5, 6, 400_000))
"""The number of conversations, the turns of each, and the length of the system prompt."""


def format_results(results: list[tuple[float, float]]) -> list[str]:
    (baseline_seconds, _), *others = results
    return [f"{baseline_seconds:.3f}", *(f"{seconds:.3f} ({ratio:.2f})" for seconds, ratio in others)]


def run_app(launcher: list[str], call_count: int, prompt_length: int, variables: dict[str, str]) -> None:
    command = [
        sys.executable,
        *launcher,
        "-m",
        f"{__package__}.chat_app",
        str(call_count),
        str(prompt_length),
    ]
    with isolate_history():
        process = subprocess.run(
            command, cwd=ROOT, env=build_environment(**variables), capture_output=True, text=True, check=True
        )
    if "--explain" in launcher and call_count > 1 and "looks like a counter" not in process.stderr:
        raise RuntimeError(f"expected a changed counter in the output of --explain:\n{process.stderr}")


def measure_run(round_count: int) -> None:
    launchers = [], ["-m", "provider_drift", "run"], ["-m", "provider_drift", "run", "--explain"]
    print_header("Seconds (ratio)", "`python`", "`run`", "`run --explain`")
    with cache_bytecode() as variables:
        run_app(launchers[-1], *_RUN_SIZES[1], variables)
        for call_count, prompt_length in _RUN_SIZES:
            functions = (partial(run_app, each, call_count, prompt_length, variables) for each in launchers)
            results = compare_durations(*functions, round_count=round_count, clock=time.perf_counter)
            print_row(f"{call_count:,} calls of {prompt_length // 1000} KB", *format_results(results))


def measure_assertion(round_count: int, conversation_count: int, turn_count: int, prompt_length: int) -> None:
    completions = mock_client.create_client(mock_client.build_completion).chat.completions
    text, question = workloads.generate_text(prompt_length), workloads.generate_text(500, 1)

    def run_scenario(has_clock: bool = False) -> None:
        for conversation_index in range(conversation_count):
            history = []
            for turn_index in range(turn_count):
                system = workloads.build_system_message(f"{time.ctime() if has_clock else ''} {text}")
                history.append(workloads.build_user_message(f"{conversation_index}.{turn_index} {question}"))
                response = completions.create(model="m", messages=[system, *history])
                history.append({"role": "assistant", "content": response.choices[0].message.content})

    def fail_assertion() -> None:
        with suppress(AssertionError):
            assert_stable_prefix(partial(run_scenario, has_clock=True))
            raise RuntimeError("expected the assertion to fail for a prompt with a clock")

    results = compare_durations(
        lambda: (run_scenario(), run_scenario()),
        partial(assert_stable_prefix, run_scenario),
        fail_assertion,
        round_count=round_count,
    )
    name = f"{conversation_count} conversations of {turn_count} turns, {prompt_length // 1000} KB"
    print_row(name, *format_results(results))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--only", choices=("run", "assertion"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.only != "assertion":
        measure_run(options.rounds)
    if options.only != "run":
        print_header("CPU seconds (ratio)", "The scenario, twice", "A passing assertion", "A failing one")
        for size in _SCENARIO_SIZES:
            measure_assertion(options.rounds, *size)


if __name__ == "__main__":
    main()
