"""Compare reported miss causes and waste with the simulator's ground truth. Exit 1 on a missed target."""

import argparse
import sys

from benchmarks.isolation import isolate_history

from . import tables
from .runner import run_scenarios
from .scenarios import generate_scenarios
from .score import evaluate_targets


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.causes", description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", action="extend", metavar="N", help="default: 1")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="run the scenarios with TEXT in their name"
    )
    parser.add_argument("--disagreements", action="store_true", help="list the calls with a wrong cause")
    options = parser.parse_args()
    seeds = options.seed or [1]
    scenarios = (scenario for seed in seeds for scenario in generate_scenarios(seed))
    selected = [scenario for scenario in scenarios if options.only in scenario.name]
    if not selected:
        parser.error(f"no scenario has {options.only!r} in its name")

    with isolate_history():
        results = run_scenarios(selected)
    targets = list(evaluate_targets(results))
    print(f"{len(results):,} calls to a simulated gateway, in {len(selected)} scenarios; seeds {seeds}.")
    print("", tables.format_confusion_matrix(results), "", tables.format_targets(targets), sep="\n")
    if options.disagreements:
        print("", tables.format_disagreements(results), sep="\n")
    return 0 if all(target.is_met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
