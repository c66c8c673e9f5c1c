"""Delays the default action of a fatal signal until a callback has run.

A Python handler alone would not run during a long C call, so three parts cooperate:

- `faulthandler`'s C handler writes to a socket as soon as the signal arrives. Nothing reads the text.
- A thread waits on that socket, runs the callback and sends the signal again. A `Watchdog` bounds that.
- A Python handler suspends the main thread, so that the app does not continue in the meantime.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import faulthandler
import inspect
import os
import select
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType

from provider_drift._errors import suppress_errors
from provider_drift._export.signal_stack import enlarge_signal_stack
from provider_drift._export.watchdog import EXTENSION_SECONDS, TIMEOUT_SECONDS, Watchdog

_set_python_handler = inspect.unwrap(_signal.signal)
_get_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class _DefaultHandler(int):
    """Equals `SIG_DFL`, so `signal.getsignal` reports that, and an app's handler never chains to this one."""

    guard: SignalGuard

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        self.guard.notify_thread()
        if not _may_hold_lock(frame):
            with contextlib.suppress(Exception):  # gevent's hub cannot block
                self.guard.wait_for_termination()


def _may_hold_lock(frame: FrameType | None) -> bool:
    """Return whether `frame` is inside this library, not merely inside a client method that it wraps."""
    modules = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame)) if frame else ()
    return any(name.startswith("provider_drift._") and "._clients." not in name for name in modules)


class SignalGuard:
    """Intercepts `signal_number` while it has its default action. `callback` can extend the timeout."""

    def __init__(self, signal_number: int, callback: Callable[[Callable[[], None]], object]) -> None:
        self._signal_number, self._callback = signal_number, callback
        self._read_fd = self._write_fd = self._socket_inode = -1
        self._native_handler: int | None = None

    def install(self) -> None:
        number = self._signal_number
        # The kernel drops a signal to PID 1 unless it has a handler.
        if os.getpid() == 1 or _get_native_handler(number) is not None:
            return
        if not self._has_socket():
            self._start_threads()
        handler = _DefaultHandler(signal.SIG_DFL)
        handler.guard = self
        try:
            _set_python_handler(number, handler)
            has_python_handler = True
        except ValueError:  # not the main thread
            has_python_handler = False
        faulthandler.register(number, self._write_fd, all_threads=False, chain=has_python_handler)
        if has_python_handler:
            enlarge_signal_stack()
        self._native_handler = _get_native_handler(number)

    def uninstall(self) -> None:
        """Restore the default action, unless the app has replaced the handler."""
        number, native_handler, self._native_handler = self._signal_number, self._native_handler, None
        if native_handler is None or _get_native_handler(number) != native_handler:
            return
        faulthandler.unregister(number)
        try:
            _set_python_handler(number, int(signal.SIG_DFL))
        except ValueError:  # not the main thread
            _set_native_handler(number, None)

    def replace_handler[T](self, set_handler: Callable[[], T]) -> T:
        """Call the app's `set_handler`, and intercept the signal again if that restores the default."""
        result = set_handler()
        if self._native_handler is not None:
            # Otherwise faulthandler would ignore the app's own `register`, and clobber its handler at exit.
            self._native_handler, app_handler = None, _signal.getsignal(self._signal_number)
            faulthandler.unregister(self._signal_number)
            _set_python_handler(self._signal_number, app_handler)
        suppress_errors(self.install)()
        return result

    def discard_after_fork(self) -> None:
        self.uninstall()
        if self._has_socket():
            os.close(self._read_fd)
            os.close(self._write_fd)

    def _has_socket(self) -> bool:
        """Return False if the app has closed the descriptors, as a daemon does, or reused them."""
        try:
            return os.fstat(self._read_fd).st_ino == self._socket_inode
        except OSError:
            return False

    def _start_threads(self) -> None:
        # A datagram socket reports no end of file, which the watchdog would mistake for the signal.
        self._read_fd, self._write_fd = (
            each.detach() for each in socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        )
        self._socket_inode = os.fstat(self._read_fd).st_ino
        os.set_blocking(self._read_fd, True)
        os.set_blocking(self._write_fd, False)
        self._watchdog = Watchdog(self._read_fd, self._signal_number)
        threading.Thread(target=self._run_thread, name="provider-drift-signal", daemon=True).start()

    def _run_thread(self) -> None:
        if self.poll_signal(timeout_milliseconds=None):
            try:
                self._callback(self._watchdog.extend_timeout)
            finally:
                self._terminate_process()

    def poll_signal(self, timeout_milliseconds: int | None = 0) -> bool:
        """Return whether the signal has arrived."""
        if not self._has_socket():
            return False
        poller = select.poll()
        poller.register(self._read_fd, select.POLLIN)
        return bool(poller.poll(timeout_milliseconds)) and self._has_socket()

    def notify_thread(self) -> None:
        if not self._has_socket():
            self._terminate_process()
        with contextlib.suppress(OSError):
            os.write(self._write_fd, b"\1")

    def wait_for_termination(self) -> None:
        time.sleep(TIMEOUT_SECONDS + EXTENSION_SECONDS)
        self._terminate_process()

    def _terminate_process(self) -> None:
        _set_native_handler(self._signal_number, None)
        os.kill(os.getpid(), self._signal_number)
