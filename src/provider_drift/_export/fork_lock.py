"""Serializes forks and gRPC exports: gRPC fails in a child that was forked during one of its calls."""

import threading
import time
from collections.abc import Callable
from typing import Any

from provider_drift._fork import register_fork_hooks

_MAX_EXPORT_SECONDS = 0.5
"""A fork does not wait for an export that has run for longer."""
_locks: list[ForkLock] = []


class ForkLock:
    def __init__(self, export: Callable[..., Any]) -> None:
        self._export, self._lock = export, threading.Lock()
        self._deadline = 0.0
        self._forking_thread_id: int | None = None
        _locks.append(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._deadline = time.monotonic() + _MAX_EXPORT_SECONDS
        with self._lock:
            return self._export(*args, **kwargs)

    def acquire_for_fork(self) -> None:
        if self._lock.acquire(timeout=max(0, self._deadline - time.monotonic())):
            self._forking_thread_id = threading.get_ident()

    def release_after_fork(self) -> None:
        if self._forking_thread_id == threading.get_ident():
            self._forking_thread_id = None
            self._lock.release()


register_fork_hooks(
    before=lambda: list(map(ForkLock.acquire_for_fork, _locks)),
    after_in_parent=lambda: list(map(ForkLock.release_after_fork, _locks)),
    after_in_child=_locks.clear,
)
