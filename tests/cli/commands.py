"""Runs the CLI in the test process or in a subprocess."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

from provider_drift.cli import main

COMMAND = [sys.executable, "-m", "provider_drift"]


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def arms(self):
        return {result["arm"]: result for result in self.json["results"]}

    @property
    def default_arm(self):
        return self.arms["default"]

    @property
    def first_model(self):
        return self.json["models"][0]

    @property
    def error_line(self):
        """The only error message, which must be the last line of stderr."""
        [line] = [line for line in self.stderr.splitlines() if line.startswith("provider-drift: ")]
        assert self.stderr.endswith(f"{line}\n")
        return line


def run_in_process(capsys, *arguments):
    try:
        status = main([str(argument) for argument in arguments])
    except SystemExit as error:
        status = error.code
    captured = capsys.readouterr()
    return CommandResult(status=status, stdout=captured.out, stderr=captured.err)


def run_in_subprocess(*arguments, command=COMMAND, cwd=None, **variables):
    process = subprocess.run(
        [*command, *arguments],
        env=os.environ | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=60,
    )
    return CommandResult(status=process.returncode, stdout=process.stdout, stderr=process.stderr)
