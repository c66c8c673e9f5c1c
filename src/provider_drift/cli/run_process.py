"""One process under `provider-drift run`. Descendants save their totals, and the main process prints all."""

import contextlib
import os
import pickle
import shutil
import sys
import threading
import time
import uuid
from pathlib import Path

import provider_drift
from provider_drift import _state
from provider_drift._export import shutdown
from provider_drift._export.flushing import FLUSH_TIMEOUT_SECONDS
from provider_drift._fork import register_fork_hooks
from provider_drift._reporting.formatting import format_count
from provider_drift._reporting.summary import build_summary
from provider_drift.cli.environment import get_environment_variable, is_export_enabled, override_environment
from provider_drift.cli.errors import print_error
lazy from provider_drift.cli.explain.process import ExplainProcess

_POLL_INTERVAL_SECONDS = 0.02


class RunProcess:
    """A descendant has the file `NAME.running` from its first call, and renames it to `NAME.totals` at exit.

    `directory` is private to the user. `main_pid` is None in a descendant that was not forked.
    `explainer` is None without `--explain`.
    """

    def __init__(self, directory: str, main_pid: int | None, explainer: ExplainProcess | None) -> None:
        self._explainer = explainer
        self._directory, self._main_pid = Path(directory), main_pid
        self._is_instrumented = False
        self._reset_report()
        register_fork_hooks(after_in_child=self._reset_report)

    def _reset_report(self) -> None:
        self._running_path = self._directory / f"{uuid.uuid4().hex}.running"
        self._report_lock = threading.RLock()
        self._has_calls = self._has_reported = False

    def instrument_clients(self) -> None:
        """Start measuring at the first import of a client."""
        if self._is_instrumented:
            return
        self._is_instrumented = True
        if self._explainer:
            self._explainer.observe_prompts()
        shutdown.first_call_callbacks.append(self._mark_running)
        shutdown.exit_callbacks.append(self._report_totals)
        if os.getpid() == self._main_pid:
            shutdown.install_signal_guards()  # only its descendants may make calls
        if _state.active:
            return
        # Pass no arguments, so that a later instrument() call in the program replaces these settings.
        name = "PROVIDER_DRIFT_EXPORT"
        export = get_environment_variable(name) or str(any(map(is_export_enabled, ("traces", "metrics"))))
        with override_environment(f"{name}|OTEL_SDK_DISABLED", **{name: export}):
            try:
                provider_drift.instrument()
            except ValueError as error:
                print_error(f"instrumentation is disabled: {error}")

    def _mark_running(self) -> None:
        if os.getpid() != self._main_pid:
            self._has_calls = True
            with contextlib.suppress(OSError):  # the main process may have exited
                self._running_path.touch()

    def report_at_exit(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # the interpreter reports the error at its final flush
                stream.flush()
        provider_drift.uninstrument()  # records the streams that are still open
        self._report_totals()

    def _report_totals(self) -> None:
        with self._report_lock, contextlib.suppress(OSError):
            if self._has_reported:
                return
            self._has_reported = True
            if os.getpid() == self._main_pid:
                self._print_summary()
            elif self._has_calls:
                if self._explainer:
                    self._explainer.send_changes()
                self._running_path.write_bytes(pickle.dumps(_state.collect_series()))
                self._running_path.replace(self._running_path.with_suffix(".totals"))

    def _print_summary(self) -> None:
        # A signal to the process group ends the descendants at the same time.
        deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
        while any(self._directory.glob("*.running")) and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        series, missing_count = _state.collect_series(), 0
        for name in sorted({path.stem for path in self._directory.glob("*") if not path.is_socket()}):
            try:
                series += pickle.loads((self._directory / f"{name}.totals").read_bytes())
            except FileNotFoundError:
                missing_count += 1
        shutil.rmtree(self._directory, ignore_errors=True)
        # The program may have closed or replaced sys.stderr.
        with open(2, "w", errors="backslashreplace", closefd=False) as stderr:
            if series or not missing_count:
                print(f"\n{build_summary(series, None)}", file=stderr)
            if self._explainer and series:
                print(f"\n{self._explainer.format_all_changes()}", file=stderr)
            if missing_count:
                workers = format_count(missing_count, "worker")
                print(f"\nNot included: the calls of {workers}, still running or killed.", file=stderr)
