"""Process exit loses no call, and waits for the export for a bounded time."""

import pytest

from tests.support.otlp import GRPC, HTTP
from tests.support.scripts import SET_GLOBAL_PROVIDERS

MAX_EXIT_DELAY_SECONDS = 1.3  # documented in docs/safety.md
# For a loaded machine. Below MAX_EXIT_DELAY_SECONDS, so that one timeout per signal fails the test.
SCHEDULING_TOLERANCE_SECONDS = 1.2
AFTER_MAIN_THREAD = """
    import threading

    provider_drift.instrument()

    def send_after_main_thread():
        threading.main_thread().join()
        send_request()
        send_request()

    threading.Thread(target=send_after_main_thread).start()
"""


@pytest.mark.parametrize(
    ("protocol", "setup_source"), [(GRPC, ""), (HTTP, SET_GLOBAL_PROVIDERS)], ids=["private", "global"]
)
def test_streams_open_at_exit_are_exported(runner, protocol, setup_source):
    receiver = runner.start_receiver(protocol)
    source = f"""
        provider_drift.instrument()
        {setup_source}
        unread_stream, started_stream = send_request(stream=True), send_request(stream=True)
        next(started_stream)
    """
    runner.run(source, receiver)
    assert receiver.get_call_counts() == (2, 2, 0)
    assert not any("error.type" in span.attributes for span in receiver.spans)


@pytest.mark.parametrize("initial_call_count", [0, 1])
def test_calls_from_atexit_handlers_are_exported(runner, initial_call_count):
    receiver = runner.start_receiver()
    (runner.directory / "launcher.py").write_text(
        "import atexit, runpy, sys\n"
        "atexit.register(lambda: sys.modules['tests.support.app'].send_request())\n"
        "runpy.run_path('script.py')\n"
    )
    source = f"""
        import atexit

        atexit.register(send_request)
        provider_drift.instrument()
        for _ in range({initial_call_count}):
            send_request()
        atexit.register(send_request)
    """
    runner.run(source, receiver, command=("launcher.py",))
    assert receiver.get_call_counts() == (3 + initial_call_count,) * 3


def test_first_call_after_main_thread_exit_is_exported(runner):
    receiver = runner.start_receiver(GRPC)
    runner.run(AFTER_MAIN_THREAD, receiver, OTEL_SERVICE_NAME="shop")
    assert receiver.get_call_counts() == (2, 2, 2)
    assert {span.resource["service.name"] for span in receiver.spans} == {"shop"}


def test_calls_after_main_thread_exit_do_not_block_on_a_hanging_collector(runner):
    runner.run(AFTER_MAIN_THREAD, runner.start_receiver(state="hanging"), 1, OTEL_EXPORTER_OTLP_TIMEOUT="600")


def test_uncaught_exception_keeps_its_exit_code(runner):
    receiver = runner.start_receiver()
    source = """
        import sys

        sys.excepthook = lambda *_: None
        provider_drift.instrument()
        send_request()
        raise RuntimeError
    """
    runner.finish(runner.start(source, receiver), exit_codes=[1])
    assert receiver.get_call_counts() == (1, 1, 1)


def test_hanging_collector_delays_exit_by_at_most_the_documented_limit(runner):
    # Registered first, this atexit handler runs last. The delay excludes start-up and interpreter teardown.
    (runner.directory / "launcher.py").write_text(
        "import atexit, time\n"
        "atexit.register(lambda: print(time.monotonic() - script.end_time))\n"
        "import script\n"
    )
    source = """
        import faulthandler, time

        provider_drift.instrument()
        send_request()
        faulthandler.dump_traceback_later(15, exit=True)  # exit code 1 if the flush has no deadline
        end_time = time.monotonic()
    """
    receiver = runner.start_receiver(state="hanging")
    output = runner.run(
        source, receiver, warning_count=1, command=("launcher.py",), OTEL_EXPORTER_OTLP_TIMEOUT="600"
    )
    exit_delay_seconds = float(output.splitlines()[0])
    assert exit_delay_seconds < MAX_EXIT_DELAY_SECONDS + SCHEDULING_TOLERANCE_SECONDS


@pytest.mark.parametrize(
    ("name", "arguments"), [("_exit", "3"), ("execv", "'/bin/sh', ['sh', '-c', 'exit 3']")]
)
def test_exit_function_imported_before_instrument_flushes(runner, name, arguments):
    receiver = runner.start_receiver()
    source = f"""
        from os import {name} as end_process

        original = end_process
        provider_drift.instrument()
        provider_drift.uninstrument()
        assert end_process is original and not hasattr(original, "__wrapped__")
        provider_drift.instrument()
        send_request()
        end_process({arguments})
    """
    runner.finish(runner.start(source, receiver), exit_codes=[3])
    assert receiver.get_call_counts() == (1, 1, 1)


def test_instrument_does_not_execute_deferred_modules(runner):
    (runner.directory / "deferred.py").write_text("print('executed')")
    source = """
        import importlib.util, sys

        spec = importlib.util.spec_from_file_location("deferred", "deferred.py")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules["deferred"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        provider_drift.instrument()
    """
    assert "executed" not in runner.run(source, runner.start_receiver())
