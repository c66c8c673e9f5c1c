"""The exit hooks, and the one flush path that they share with `flush()` and `uninstrument()`."""

import _signal  # type: ignore[import-not-found]
import atexit
import contextlib
import functools
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from provider_drift._errors import suppress_errors
from provider_drift._export.flushing import FLUSH_TIMEOUT_SECONDS, ConcurrentFlush, Flusher, flush_provider
from provider_drift._fork import register_fork_hooks
lazy from provider_drift._export.termination import SignalGuard

_FATAL_SIGNALS = (signal.SIGTERM, signal.SIGHUP) if os.name == "posix" else ()
_FINISH_TIMEOUT_SECONDS = 0.5
_MAX_EXIT_SECONDS = 10.0
"""With a backlog, and a collector that keeps accepting it."""
_BACKOFF_SECONDS = 5.0

is_shutting_down = False
"""The process may end or be frozen at any time, so `flush_after_call()` must follow each call."""
private_flushers: list[Flusher] = []
first_call_callbacks: list[Callable[[], None]] = []
exit_callbacks: list[Callable[[], None]] = []
"""Run last on the exit paths that skip `atexit`. While there is one, `uninstrument()` keeps the hooks."""

_state_flushers: list[Flusher] = []
"""For the app's providers and the shared history."""
_finish_invocations: Callable[[], None] | None = None
_guards: dict[int, SignalGuard] = {}
_are_guards_enabled = _is_exiting = _is_terminating = _has_unflushed_call = False
_history_timeout_seconds = FLUSH_TIMEOUT_SECONDS
_patches: dict[tuple[Any, str], Any] = {}
_thread_state = threading.local()


@suppress_errors
def flush_telemetry(timeout_seconds: float) -> bool:
    """Return whether the flush completed in time, and nothing has failed since the previous one."""
    reported_counts = {each: each.reported_failure_count for each in (*private_flushers, *_state_flushers)}
    is_complete = _start_flush(timeout_seconds).wait(timeout_seconds)
    for flusher in reported_counts:
        flusher.reported_failure_count = flusher.failure_count
    return is_complete and all(flusher.failure_count == count for flusher, count in reported_counts.items())


def _start_flush(timeout_seconds: float) -> ConcurrentFlush:
    """Start to flush the providers and the shared history, concurrently."""
    global _history_timeout_seconds, _has_unflushed_call
    _history_timeout_seconds, _has_unflushed_call = timeout_seconds, False
    return ConcurrentFlush([*private_flushers, *_state_flushers])


@suppress_errors
def flush_after_call() -> None:
    global _has_unflushed_call
    _has_unflushed_call = True
    if not _is_terminating and not getattr(_thread_state, "is_finishing_calls", False):
        backoff_seconds = math.inf if _is_exiting else _BACKOFF_SECONDS
        _start_flush(FLUSH_TIMEOUT_SECONDS).wait(FLUSH_TIMEOUT_SECONDS, backoff_seconds=backoff_seconds)


@suppress_errors
def _finish_open_calls() -> None:
    """Record the calls that are still open, without a flush after each."""
    _thread_state.is_finishing_calls = True
    try:
        if _finish_invocations:
            _finish_invocations()
    finally:
        _thread_state.is_finishing_calls = False


@suppress_errors
def drain_telemetry(on_extension: Callable[[], None] = lambda: None, *, is_final: bool = False) -> None:
    """Record the open calls and flush. If `is_final`, ignore `SystemExit` from the app's signal handlers."""
    if not _finish_invocations and not private_flushers:
        return
    start_time = time.monotonic()

    def may_extend() -> bool:
        on_extension()
        return time.monotonic() - start_time < _MAX_EXIT_SECONDS - FLUSH_TIMEOUT_SECONDS

    def wait_for(wait: Callable[[], bool]) -> bool:
        while is_final and time.monotonic() - start_time < _MAX_EXIT_SECONDS:
            # Celery sends SIGTERM to an exiting worker, whose handler raises SystemExit.
            with contextlib.suppress(SystemExit):
                return wait()
        return wait()

    # On another thread, since a signal handler may have interrupted this one while it held a lock.
    wait_for(partial(ConcurrentFlush([Flusher(_finish_open_calls)]).wait, _FINISH_TIMEOUT_SECONDS))
    timeout_seconds, deadline = FLUSH_TIMEOUT_SECONDS, time.monotonic() + FLUSH_TIMEOUT_SECONDS
    while timeout_seconds > 0:
        flush = _start_flush(timeout_seconds)
        wait_for(
            partial(flush.wait, timeout_seconds, backoff_seconds=_BACKOFF_SECONDS, may_extend=may_extend)
        )
        timeout_seconds = deadline - time.monotonic() if _has_unflushed_call else 0


def _flush_at_exit() -> None:
    global is_shutting_down, _is_exiting
    is_shutting_down = _is_exiting = True
    drain_telemetry(is_final=True)
    for guard in list(_guards.values()):
        if guard.poll_signal():  # the exit status must be the signal's
            guard.wait_for_termination()


def _run_exit_callbacks() -> None:
    for callback in exit_callbacks:
        suppress_errors(callback)()


def _flush_at_signal(extend_timeout: Callable[[], None]) -> None:
    global is_shutting_down, _is_terminating
    is_shutting_down = _is_terminating = True
    drain_telemetry(extend_timeout)
    if exit_callbacks:
        extend_timeout()
        _run_exit_callbacks()


def suspend_if_terminating() -> None:
    """Block a new call after a fatal signal: it would be billed, and the process would end before it."""
    if _is_terminating:
        time.sleep(_MAX_EXIT_SECONDS)


def _wrap_exit(original: Callable[..., Any], status: int) -> None:
    """Flush before `os._exit`, which ends the children of multiprocessing, Celery and RQ."""
    try:
        if _finish_invocations or exit_callbacks:
            _flush_at_exit()
            _run_exit_callbacks()
    finally:
        original(status)


def _wrap_exec(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    drain_telemetry()
    return original(*args, **kwargs)


def _wrap_set_handler(original: Callable[..., Any], signal_number: int, handler: Any) -> Any:
    """Yield a signal to the app's handler, and intercept it again if the app restores the default.

    uvicorn and handlers that chain restore the default, and then raise the signal again.
    """
    if not _are_guards_enabled or not (guard := _guards.get(signal_number)):
        return original(signal_number, handler)
    return guard.replace_handler(partial(original, signal_number, handler))


def _patch_function(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    if (module, name) not in _patches:
        original = getattr(module, name)

        @functools.wraps(original)
        def call_wrapper(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        call_wrapper.__module__ = module.__name__  # pickle looks the function up there
        _patches[module, name] = call_wrapper
        setattr(module, name, call_wrapper)


@suppress_errors
def _patch_imported_references() -> None:
    """Patch the globals that statements such as `from os import _exit` have bound to an original function."""
    wrappers = {id(wrapper.__wrapped__): wrapper for (owner, _), wrapper in _patches.items() if owner is os}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType) and module is not sys.modules[os.name]:
            # `vars(module)` would execute a module that `importlib.util.LazyLoader` has deferred.
            namespace = object.__getattribute__(module, "__dict__").copy()
            if not wrappers.keys().isdisjoint(map(id, namespace.values())):
                for name, value in namespace.items():
                    if wrapper := wrappers.get(id(value)):
                        _patches[module, name] = wrapper
                        setattr(module, name, wrapper)


def install_exit_hooks() -> None:
    """Install the hooks that need no thread: the process may still fork."""
    global _has_atexit_hook
    if not _has_atexit_hook:
        _has_atexit_hook = True
        atexit.register(_flush_at_exit)
    _patch_function(os, "_exit", _wrap_exit)
    _patch_function(os, "execv", _wrap_exec)
    _patch_function(os, "execve", _wrap_exec)
    _patch_imported_references()


@suppress_errors
def install_signal_guards() -> None:
    global _are_guards_enabled
    _are_guards_enabled = True
    _patch_function(_signal, "signal", _wrap_set_handler)
    for signal_number in _FATAL_SIGNALS:
        _guards.setdefault(signal_number, SignalGuard(signal_number, _flush_at_signal)).install()


def register_state(
    finish_invocations: Callable[[], None], flush_history: Callable[[float], bool], app_providers: list[Any]
) -> None:
    """Set what the hooks flush. Call this at a process's first call, and when its providers change."""
    global _finish_invocations, is_shutting_down
    _finish_invocations = finish_invocations
    _state_flushers[:] = [
        *(Flusher(partial(flush_provider, provider)) for provider in app_providers),
        Flusher(lambda: flush_history(_history_timeout_seconds)),
    ]
    # Lambda freezes the process when the handler returns.
    is_shutting_down = _is_exiting or _is_terminating or bool(os.environ.get("AWS_LAMBDA_FUNCTION_NAME"))
    # Handlers run in reverse order, and open calls must end before the app's providers shut down.
    atexit.unregister(_finish_open_calls)
    atexit.register(_finish_open_calls)
    install_signal_guards()
    for callback in first_call_callbacks:
        suppress_errors(callback)()


def remove_exit_hooks() -> None:
    """Remove every hook. A wrapper that another library has wrapped stays, and passes calls through."""
    global _finish_invocations, _are_guards_enabled, _has_atexit_hook, is_shutting_down
    _finish_invocations, is_shutting_down = None, False
    _state_flushers.clear()
    atexit.unregister(_finish_open_calls)
    if exit_callbacks:
        return
    _are_guards_enabled = _has_atexit_hook = False
    atexit.unregister(_flush_at_exit)
    for guard in _guards.values():
        guard.uninstall()
    for (module, name), wrapper in list(_patches.items()):
        if getattr(module, name, None) is wrapper:
            setattr(module, name, _patches.pop((module, name)).__wrapped__)


def _block_signals() -> None:
    """Block the signals during a fork: the inherited handler would terminate the parent, not the child."""
    if _are_guards_enabled:
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FATAL_SIGNALS)
        _thread_state.blocked_signals = set(_FATAL_SIGNALS) - previous_mask


def _unblock_signals() -> None:
    if blocked_signals := vars(_thread_state).pop("blocked_signals", None):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked_signals)


def _reset_after_fork() -> None:
    global _finish_invocations, is_shutting_down, _are_guards_enabled, _is_exiting, _is_terminating
    _finish_invocations = None
    is_shutting_down = _are_guards_enabled = _is_exiting = _is_terminating = False
    private_flushers.clear()
    _state_flushers.clear()
    try:
        while _guards:
            _guards.popitem()[1].discard_after_fork()
    finally:
        _unblock_signals()


# Registered on import, so that it runs after most of the app's handlers, which may make the first call.
atexit.register(_flush_at_exit)
_has_atexit_hook = True
register_fork_hooks(before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_reset_after_fork)
