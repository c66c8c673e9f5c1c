"""Finishes garbage-collected streams without deadlock.

A finalizer can run at any point of any thread, even while that thread holds a lock that ending a span
needs. The task therefore runs on another thread, which the finalizer joins with a timeout.
"""

import gc
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from provider_drift._errors import suppress_errors
from provider_drift._fork import register_fork_hooks

JOIN_TIMEOUT_SECONDS = 0.05

_tasks: deque[Callable[[], None]] = deque()
_worker_lock = threading.Lock()
_collecting_thread_id: int | None = None


def _record_gc_phase(phase: str, info: Any, get_ident: Callable[[], int] = threading.get_ident) -> None:
    global _collecting_thread_id
    _collecting_thread_id = get_ident() if phase == "start" else None


def register_gc_callback() -> None:
    if _record_gc_phase not in gc.callbacks:
        gc.callbacks.append(_record_gc_phase)


def unregister_gc_callback() -> None:
    global _collecting_thread_id
    if _record_gc_phase in gc.callbacks:
        gc.callbacks.remove(_record_gc_phase)
    _collecting_thread_id = None


def is_in_finalizer(error: BaseException | None) -> bool:
    """Return whether this may be a finalizer. A suspended generator is finalized with `GeneratorExit`."""
    return type(error) is GeneratorExit or _collecting_thread_id == threading.get_ident()


@suppress_errors
def run_in_background(task: Callable[[], None]) -> None:
    _tasks.append(task)
    if _worker_lock.acquire(blocking=False):
        thread = threading.Thread(target=_run_tasks, name="provider-drift-finalizer", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # no thread is available; the exit hook records the call at the latest
            _worker_lock.release()
        else:
            thread.join(JOIN_TIMEOUT_SECONDS)


def _run_tasks() -> None:
    while True:
        while _tasks:
            _tasks.popleft()()
        _worker_lock.release()
        if not _tasks or not _worker_lock.acquire(blocking=False):
            return


def _reset_after_fork() -> None:
    global _worker_lock
    _tasks.clear()
    _worker_lock = threading.Lock()


register_fork_hooks(after_in_child=_reset_after_fork)
