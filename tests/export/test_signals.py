"""A fatal signal loses no call, and has the effect that it would have without the library."""

import json
import signal
import sys
import textwrap

import pytest

from tests.support.assertions import assert_counted_once, count_by_model

# Each case runs in its own fork, and uses its name as the model.
CASES_PREAMBLE = """
import asyncio, ctypes, faulthandler, hashlib, multiprocessing, os, signal, sys, threading, time
from provider_drift import _state
from provider_drift._export import shutdown

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, it is inherited as ignored

def start(model=None):
    provider_drift.instrument()
    record_call(model or sys._getframe(1).f_code.co_name)

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)

def terminate_during(function, *arguments):
    # The native timer needs no GIL. An unhandled SIGALRM ends a process that survives SIGTERM.
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    event = (ctypes.c_int * 16)(0, 0, signal.SIGTERM)
    assert libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    signal.alarm(30)
    libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 0, 0, 100_000_000), None)
    function(*arguments)
"""


def run_cases(runner, source, expected_exit_codes):
    receiver = runner.start_receiver()
    source = f"{CASES_PREAMBLE}{textwrap.dedent(source)}\nrun_in_forks({', '.join(expected_exit_codes)})"
    assert json.loads(runner.run(source, receiver)) == expected_exit_codes
    return receiver


@pytest.mark.skipif(sys.platform != "linux", reason="uses timer_create")
def test_default_action_follows_the_flush(runner):
    source = """
        def self_signal():
            start()
            terminate()
            os._exit(1)

        def hangup():
            start()
            signal.raise_signal(signal.SIGHUP)

        def repeated_signal():
            start()
            threading.Thread(target=lambda: [terminate() for _ in range(50)]).start()
            signal.pause()

        def other_thread():
            thread = threading.Thread(target=start, args=["other_thread"])
            thread.start()
            thread.join()
            terminate()

        def long_c_call():
            start()
            terminate_during(hashlib.pbkdf2_hmac, "sha256", b"", b"", 2**31 - 1)

        def reinstrumented():
            provider_drift.instrument()
            provider_drift.uninstrument()
            start()
            terminate()

        def terminated_child():
            start()
            for _ in range(5):
                child = multiprocessing.get_context("fork").Process(target=signal.pause)
                child.start()
                child.terminate()
                child.join()
                assert child.exitcode == -signal.SIGTERM
            os.execv("/bin/sh", ["sh", "-c", "exit 5"])
    """
    names = ["self_signal", "repeated_signal", "other_thread", "long_c_call", "reinstrumented"]
    expected = dict.fromkeys(names, -signal.SIGTERM) | {"hangup": -signal.SIGHUP, "terminated_child": 5}
    assert_counted_once(run_cases(runner, source, expected), dict.fromkeys(expected, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="the watchdog needs glibc")
def test_blocked_process_is_terminated(runner):
    source = """
        def holds_gil():
            start()
            terminate_during(sum, range(10**15))

        def holds_lock():
            start()
            with _state.active.providers.recorder._lock:
                terminate_during(time.sleep, 60)
    """
    receiver = runner.start_receiver()
    source = f"{CASES_PREAMBLE}{textwrap.dedent(source)}\nrun_in_forks(holds_gil, holds_lock)"
    exit_codes = runner.run(source, receiver, warning_count=1).splitlines()[0]
    assert json.loads(exit_codes) == dict.fromkeys(["holds_gil", "holds_lock"], -signal.SIGTERM)
    assert count_by_model(receiver.spans)["holds_lock"] == 1


def test_app_handlers_keep_working(runner):
    source = """
        def handler_before():
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
            start()
            terminate()

        def handler_after():
            start()
            signal.signal(signal.SIGTERM, lambda *_: os._exit(4))
            terminate()

        def handler_survives_uninstrument():
            start()
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
            provider_drift.uninstrument()
            terminate()

        def ignored():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            start()
            terminate()

        def chains_if_callable():
            start()
            previous = signal.signal(signal.SIGTERM, lambda *args: callable(previous) and previous(*args))
            assert previous is signal.SIG_DFL
            terminate()

        def restores_and_raises():
            start()
            previous = signal.signal(signal.SIGTERM, lambda n, _: (signal.signal(n, previous), terminate()))
            terminate()
            os._exit(1)

        def asyncio_handler():
            async def wait_for_signal():
                event = asyncio.Event()
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, event.set)
                terminate()
                await event.wait()

            start()
            asyncio.run(wait_for_signal())

        def closed_descriptors():
            start()
            provider_drift.flush()
            for guard in shutdown._guards.values():
                os.dup2(os.open(__file__, os.O_RDONLY), guard._read_fd)

        def native_handler():
            faulthandler.register(signal.SIGTERM, os.open(os.devnull, os.O_WRONLY))
            start()
            terminate()
    """
    expected = {"handler_before": 3, "handler_after": 4, "handler_survives_uninstrument": 5}
    expected |= dict.fromkeys(["ignored", "chains_if_callable", "asyncio_handler", "native_handler"], 0)
    expected["closed_descriptors"] = 0
    expected["restores_and_raises"] = -signal.SIGTERM
    assert_counted_once(run_cases(runner, source, expected), dict.fromkeys(expected, 1))


def test_pid_1_gets_no_handler(runner):
    # A PID namespace needs privileges. Without a handler, the kernel drops a signal to PID 1.
    source = """
        import os, signal

        os.getpid = lambda: 1
        provider_drift.instrument()
        record_call()
        signal.raise_signal(signal.SIGTERM)
    """
    receiver = runner.start_receiver()
    runner.finish(runner.start(source, receiver), exit_codes=[-signal.SIGTERM])
    assert receiver.get_call_counts() == (0, 0, 0)


def test_gevent_process_flushes_on_sigterm(runner):
    pytest.importorskip("gevent")
    (runner.directory / "launcher.py").write_text("import gevent.monkey as m; m.patch_all(); import script")
    source = """
        import time

        provider_drift.instrument()
        record_call()
        print(flush=True)
        time.sleep(60)
    """
    receiver = runner.start_receiver()
    process = runner.start(source, receiver, command=("launcher.py",))
    process.stdout.readline()
    process.terminate()
    runner.finish(process, exit_codes=[-signal.SIGTERM])
    assert_counted_once(receiver, {"m": 1})


@pytest.mark.skipif(sys.platform != "linux", reason="the signal stack is enlarged only on Linux")
def test_burst_of_signals_does_not_overflow_the_signal_stack(runner):
    source = """
        import os, signal, threading, time
        from provider_drift._export.termination import SignalGuard

        def send_signals():
            for _ in range(50):
                os.kill(os.getpid(), signal.SIGTERM)

        exit_codes = set()
        for _ in range(100):
            if not (pid := os.fork()):
                SignalGuard(signal.SIGTERM, lambda _: time.sleep(0.01)).install()
                threading.Thread(target=send_signals).start()
                time.sleep(30)
                os._exit(1)
            exit_codes.add(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        print(sorted(exit_codes))
    """
    assert json.loads(runner.run(source, runner.start_receiver())) == [-signal.SIGTERM]
