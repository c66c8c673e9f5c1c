"""`provider-drift run`: executes `python PROGRAM` with a start-up hook that instruments it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from itertools import takewhile
from pathlib import Path

from provider_drift.cli.environment import load_settings
from provider_drift.cli.errors import CommandError

_HOOK_DIRECTORY = Path(__file__).with_name("startup")
_EXPLAIN_VARIABLE = "_PROVIDER_DRIFT_RUN_EXPLAIN"
_FLAGS = ("--explain", "--autofix")


def run_program(arguments: list[str]) -> int:
    flags = list(takewhile(_FLAGS.__contains__, arguments))
    arguments = arguments[len(flags) :]
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    if arguments and re.fullmatch(r"python[\d.]*", arguments[0]) and not os.path.exists(arguments[0]):
        arguments = arguments[1:]
    # Reject other interpreter options: -I, -E and -S would disable the hook.
    if arguments in ([], ["-m"]) or (arguments[0].startswith("-") and not arguments[0].startswith("-m")):
        raise CommandError(
            "run takes a script or -m MODULE, then its arguments: "
            "provider-drift run [--explain] [--autofix] app.py"
        )
    load_settings()  # fail on an invalid variable before the program starts

    environment = dict(os.environ)
    if "--autofix" in flags:
        environment["PROVIDER_DRIFT_AUTOFIX"] = "true"
    environment.pop(_EXPLAIN_VARIABLE, None)
    if "--explain" in flags:
        environment[_EXPLAIN_VARIABLE] = "1"
    # Every descendant inherits the hook. The main process removes the first variable, and prints the summary.
    environment["_PROVIDER_DRIFT_RUN_MAIN"] = "1"
    environment["_PROVIDER_DRIFT_RUN_DIRECTORY"] = tempfile.mkdtemp(prefix="provider-drift-run-")
    original_path = environment.get("PYTHONPATH")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_HOOK_DIRECTORY), original_path)))
    command = [sys.executable, *arguments]
    if os.name != "nt":
        os.execve(sys.executable, command, environment)
    # On Windows, exec would return to the shell immediately. The child receives Ctrl-C directly.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command, env=environment)
