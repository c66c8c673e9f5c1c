"""Prints the mean CPU and the percentiles of the latency that provider-drift adds to a call.

Each ratio is to the CPU of the same call without it. `settings` needs `redis-server` and the extra [redis].
"""

import argparse

from benchmarks.isolation import isolate_history
from benchmarks.measurement import print_header, print_row

from .pairs import COLUMN_TITLES
from .tables import TABLES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--pairs", type=int, default=300, help="for each row (default: 300)")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the size of each prompt")
    options = parser.parse_args()
    for name in filter(options.only.__contains__, TABLES):
        with isolate_history():
            samples = TABLES[name](options.pairs, options.scale)
        print_header(name.capitalize(), *COLUMN_TITLES)
        for row_name, each in samples.items():
            print_row(row_name, *each.format_cells())


if __name__ == "__main__":
    main()
