"""Runs a script in a subprocess, against a simulated gateway and an OTLP receiver."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from provider_drift.simulator import Gateway
from tests.support.otlp import OtlpReceiver

PROJECT_ROOT = Path(__file__).parents[2]
PROCESS_TIMEOUT_SECONDS = 120
SET_GLOBAL_PROVIDERS = (
    "trace.set_tracer_provider(create_tracer_provider()); metrics.set_meter_provider(create_meter_provider())"
)

# Collecting the imported modules, during the import and at exit, would take a third of a script's time.
_PREAMBLE = """
import gc; gc.disable()
import provider_drift
from opentelemetry import metrics, trace
from tests.support.app import create_meter_provider, create_tracer_provider
from tests.support.app import record_call, run_in_forks, send_request
gc.freeze(); gc.enable()
"""


def _kill_process_group(process_group_id):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process_group_id, signal.SIGKILL)


class ScriptRunner:
    def __init__(self, directory, exit_stack):
        self.directory, self._exit_stack = directory, exit_stack
        self.gateway = exit_stack.enter_context(Gateway())

    def start_receiver(self, *arguments, **options):
        return self._exit_stack.enter_context(OtlpReceiver(*arguments, **options))

    def start(self, source, receiver, command=("script.py",), pass_fds=(), **variables):
        """Write `source` to script.py and start Python with `command`. A None in `variables` unsets it."""
        (self.directory / "script.py").write_text(_PREAMBLE + textwrap.dedent(source))
        defaults = {
            "PYTHONPATH": str(PROJECT_ROOT),
            "OPENAI_BASE_URL": self.gateway.base_url,
            "OPENAI_API_KEY": "unused",
        }
        environment = os.environ | defaults | receiver.environment | variables
        process = subprocess.Popen(
            [sys.executable, *command],
            cwd=self.directory,
            env={name: value for name, value in environment.items() if value is not None},
            pass_fds=pass_fds,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._exit_stack.enter_context(process)
        self._exit_stack.callback(_kill_process_group, process.pid)
        return process

    def finish(self, process, warning_count=0, exit_codes=(0,)):
        """Wait for `process` and return its output. Require exactly `warning_count` lines on stderr."""
        stdout, stderr = process.communicate(timeout=PROCESS_TIMEOUT_SECONDS)
        assert process.returncode in exit_codes, stderr
        assert len(stderr.splitlines()) == warning_count, stderr
        return stdout + stderr

    def run(self, source, receiver, warning_count=0, **options):
        return self.finish(self.start(source, receiver, **options), warning_count)
