"""Runs flushes concurrently within a timeout, which the SDK's `force_flush` does not enforce."""

import threading
import time
from collections.abc import Callable
from typing import Any

from provider_drift._errors import suppress_errors

FLUSH_TIMEOUT_SECONDS = 1.3
"""For all signals and the shared history together."""
_SDK_TIMEOUT_MILLISECONDS = 600_000  # with less, one slow exporter makes the SDK skip the next


class Flusher:
    """Calls `flush` on a daemon thread, on request and every `interval_seconds`.

    `flush` returns False on failure. Without an interval, the thread exists only during a flush.
    """

    def __init__(
        self,
        flush: Callable[[], object],
        on_timeout: Callable[[], None] = lambda: None,
        interval_seconds: float | None = None,
    ) -> None:
        self._flush, self.on_timeout, self._interval_seconds = flush, on_timeout, interval_seconds
        self.last_timeout_time: float | None = None
        self.last_progress_time = 0.0
        """When the collector last accepted a request, from `time.monotonic`."""
        self.failure_count = self.reported_failure_count = 0
        """Failed exports and dropped spans: all, and those that `flush()` has reported."""
        # A SimpleQueue would block every greenlet if gevent patches after the import.
        self._condition = threading.Condition()
        self._next_request: threading.Event | None = None
        self._is_due = self._is_running = False
        if interval_seconds:
            self._start_thread()

    def _start_thread(self) -> None:
        threading.Thread(target=self._run_loop, name="provider-drift-flush", daemon=True).start()
        self._is_running = True

    def schedule_flush(self) -> None:
        with self._condition:
            self._is_due = True
            self._condition.notify()
            if not self._is_running:
                self._start_thread()

    def request_flush(self) -> threading.Event:
        """Return an event that is set when the flush has completed."""
        with self._condition:
            request = self._next_request = self._next_request or threading.Event()
            self.schedule_flush()
        return request

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                if not self._condition.wait_for(lambda: self._is_due, self._interval_seconds or 0):
                    if not self._interval_seconds:
                        self._is_running = False
                        return
                request, self._next_request, self._is_due = self._next_request, None, False
            start_time = time.monotonic()
            if not self._run_flush():
                self.failure_count += 1
            if request:
                if time.monotonic() - start_time < FLUSH_TIMEOUT_SECONDS / 2:
                    self.last_timeout_time = None
                request.set()

    @suppress_errors
    def _run_flush(self) -> bool:
        return self._flush() is not False


def flush_provider(provider: Any) -> object:
    if hasattr(provider, "force_flush") and not getattr(provider, "_shutdown", False):
        return provider.force_flush(_SDK_TIMEOUT_MILLISECONDS)
    return True


class ConcurrentFlush:
    """One request to each of `flushers`. `wait` can be called again after an interruption."""

    def __init__(self, flushers: list[Flusher]) -> None:
        self._start_time = time.monotonic()
        self._requests = [(flusher, flusher.request_flush()) for flusher in flushers]

    def wait(
        self,
        timeout_seconds: float,
        *,
        backoff_seconds: float = 0.0,
        may_extend: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Return whether every flush completed within `timeout_seconds` of the request.

        Skip a flusher that timed out in the last `backoff_seconds` and has not been fast since.
        While `may_extend()` is true, restart a flusher's timeout whenever the collector accepts a request.
        """
        for flusher, request in self._requests:
            start_time, last_timeout_time = self._start_time, flusher.last_timeout_time
            if last_timeout_time is not None and 0 < start_time - last_timeout_time < backoff_seconds:
                continue
            while not request.wait(max(0.0, start_time + timeout_seconds - time.monotonic())):
                if flusher.last_progress_time > start_time and may_extend():
                    start_time = flusher.last_progress_time
                    continue
                if timeout_seconds >= FLUSH_TIMEOUT_SECONDS:  # a shorter one does not imply a fault
                    flusher.last_timeout_time = time.monotonic()
                    flusher.on_timeout()
                break
        return all(request.is_set() for _, request in self._requests)
