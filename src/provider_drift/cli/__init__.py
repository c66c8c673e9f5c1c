"""The `provider-drift` command. Subcommands load lazily, because `run` imports this into the user's app."""

import io
import os
import sys
from collections.abc import Sequence

from provider_drift.cli.errors import EXIT_ERROR, CommandError, print_error
lazy from provider_drift.cli.demo import run_demo
lazy from provider_drift.cli.options import parse_options
lazy from provider_drift.cli.probe.command import run_probe
lazy from provider_drift.cli.report.command import run_report
lazy from provider_drift.cli.run import run_program

_EXIT_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # upstream names may not be encodable
    try:
        exit_status = _dispatch_command(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except CommandError as error:
        print_error(str(error))
        return EXIT_ERROR
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        return EXIT_ERROR
    return exit_status


def _dispatch_command(arguments: list[str]) -> int:
    # Arguments after `run` bypass argparse: they are the program's.
    if arguments[:1] == ["run"] and arguments[1:2] not in (["-h"], ["--help"]):
        return run_program(arguments[1:])
    options = parse_options(arguments)
    if options.command == "report":
        return run_report(options)
    return run_demo() if options.command == "demo" else run_probe(options)
