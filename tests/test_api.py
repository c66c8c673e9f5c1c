"""`instrument`, `uninstrument` and `workload`."""

import threading

import pytest

import provider_drift
from provider_drift._analysis.analyzer import CacheAnalyzer
from tests.support.app import record_call
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion
from tests.support.telemetry import InMemoryTelemetry


def test_counters_continue_across_reinstrumentation():
    telemetry = InMemoryTelemetry()
    for _ in range(2):
        telemetry.instrument()
        send_chat(create_client(build_json_response(build_completion())))
        provider_drift.uninstrument()
        send_chat(create_client(build_json_response(build_completion())))
    assert (
        telemetry.get_total("calls") == provider_drift.summary().models[0].calls == len(telemetry.spans) == 2
    )


def test_summary_is_unchanged_by_reinstrumentation():
    provider_drift.instrument(export=False)
    record_call()
    expected = provider_drift.summary()
    provider_drift.uninstrument()
    provider_drift.instrument(export=False, history_mb=1)
    assert provider_drift.summary() == expected
    assert expected.models


@pytest.mark.parametrize("timeout", [-1, float("nan"), "5", None, True])
def test_flush_rejects_an_invalid_timeout(timeout):
    with pytest.raises((TypeError, ValueError), match=f"timeout .* not {timeout!r}"):
        provider_drift.flush(timeout=timeout)


def test_flush_runs_providers_and_history_concurrently(telemetry, monkeypatch):
    barrier = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(telemetry.tracer_provider, "force_flush", lambda _: barrier.wait() >= 0)
    monkeypatch.setattr(CacheAnalyzer, "flush_history", lambda *_: barrier.wait() >= 0)
    record_call()
    assert provider_drift.flush(timeout=float("inf"))
    monkeypatch.setattr(CacheAnalyzer, "flush_history", lambda *_: barrier.wait() < 0)
    assert not provider_drift.flush()


def test_uninstrument_removes_every_exit_hook(runner):
    source = """
        import _signal, atexit, os, pathlib, re

        def list_hooks():
            status = pathlib.Path("/proc/self/status").read_text()
            caught_signals = int(re.search(r"SigCgt:\\s*(\\w+)", status)[1], 16) % 2**31
            return os._exit, os.execv, os.execve, _signal.signal, caught_signals

        expected, callback_count = list_hooks(), atexit._ncallbacks()
        for _ in range(2):
            provider_drift.instrument(export=False)
            record_call()
            assert all(hook != original for hook, original in zip(list_hooks(), expected))
            provider_drift.uninstrument()
            assert list_hooks() == expected
            assert atexit._ncallbacks() <= callback_count
    """
    assert runner.run(source, runner.start_receiver()) == ""


@pytest.mark.parametrize("name", ["", " ", None, 3])
def test_workload_rejects_an_invalid_name(name):
    with pytest.raises((TypeError, ValueError), match="workload"), provider_drift.workload(name):
        pass


def test_reinstrumentation_counts_no_call_twice(runner):
    receiver = runner.start_receiver()
    source = """
        for _ in range(3):
            provider_drift.instrument()
            send_request()
            provider_drift.uninstrument()
            send_request()
        import os
        os._exit(0)  # uninstrument() has flushed
    """
    runner.run(source, receiver)
    assert receiver.get_call_counts() == (3, 3, 3)


def test_instrument_starts_no_thread_and_imports_no_large_module(runner):
    source = """
        import threading

        provider_drift.instrument()
        assert threading.active_count() == 1
    """
    # httpx imports rich if it is installed, so exclude the modules that `import openai` loads.
    (runner.directory / "launcher.py").write_text(
        "import openai, sys; before = set(sys.modules); import script; print(*set(sys.modules) - before)"
    )
    imported = runner.run(source, runner.start_receiver(), command=("launcher.py",)).split()
    large_modules = ("rich", "grpc", "provider_drift.cli", "provider_drift.simulator")
    assert "provider_drift._export.pipeline" in imported
    assert set(imported).isdisjoint(large_modules)
