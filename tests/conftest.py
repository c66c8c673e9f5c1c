"""Isolates the suite from the shell's environment, and defines the fixtures that all packages share."""

import contextlib
import os
import shutil
import tempfile

import pytest

# Lazy, because openai and OpenTelemetry read variables on import: `isolate_environment` must run first.
lazy import provider_drift
lazy from provider_drift import _errors
lazy from tests.support.scripts import ScriptRunner
lazy from tests.support.telemetry import InMemoryTelemetry

CLEARED_PREFIXES = ("OTEL_", "OPENAI_", "AZURE_OPENAI_", "GW_", "PROVIDER_DRIFT_")
COLOR_VARIABLES = {
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "COLORTERM",
    "FORCE_COLOR",
    "NO_COLOR",
    "PYTHON_COLORS",
    "TTY_COMPATIBLE",
    "TTY_INTERACTIVE",
}
SUITE_VARIABLES = {"PROVIDER_DRIFT_NO_SKIPS", "PROVIDER_DRIFT_TOOLS"}
RUNTIME_DIRECTORY = tempfile.mkdtemp(prefix="provider-drift-")


def isolate_environment():
    """Reset `os.environ` for all tests, fixtures of any scope and subprocesses."""
    for name in os.environ.keys() - SUITE_VARIABLES:
        if name.startswith(CLEARED_PREFIXES) or name.lower().endswith("_proxy") or name in COLOR_VARIABLES:
            del os.environ[name]
    os.environ.update(PROVIDER_DRIFT_HISTORY_STORE="memory", XDG_RUNTIME_DIR=RUNTIME_DIRECTORY)


isolate_environment()
pytest.register_assert_rewrite("tests.support")


def pytest_unconfigure():
    shutil.rmtree(RUNTIME_DIRECTORY)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("PROVIDER_DRIFT_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def reset_instrumentation(monkeypatch):
    """Clear the record of logged warnings before each test, and uninstrument after it."""
    monkeypatch.setattr(_errors, "_logged_warnings", {})
    yield
    provider_drift.uninstrument()


@pytest.fixture(autouse=True)
def internal_errors(monkeypatch):
    """Collect the exceptions that the library suppresses. Fail the test unless it clears the list."""
    errors = []
    monkeypatch.setattr(_errors, "error_observers", [errors.append])
    yield errors
    if errors:
        raise errors[0]


@pytest.fixture
def telemetry():
    """Return in-memory providers, instrumented with default settings."""
    telemetry = InMemoryTelemetry()
    telemetry.instrument()
    return telemetry


@pytest.fixture
def runner(tmp_path):
    """Yield a `ScriptRunner`, and stop its subprocesses and servers after the test."""
    with contextlib.ExitStack() as exit_stack:
        yield ScriptRunner(tmp_path, exit_stack)
