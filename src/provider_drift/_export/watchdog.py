"""A native thread that terminates the process after a signal, even if a C call never releases the GIL.

No Python code can run then. The thread is a fixed sequence of libc calls, linked with `makecontext(3)`.
"""

import ctypes
import os
import platform
import signal
import socket
import sys
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any

TIMEOUT_SECONDS = 2
EXTENSION_SECONDS = 10
_SEMAPHORE_BYTES = 32
_CONTEXT_BYTES, _STACK_BYTES = 8 * 2**10, 64 * 2**10  # ucontext_t has 968 bytes on x86-64, 4,560 on AArch64


class _ContextHeader(ctypes.Structure):
    """The first fields of glibc's `ucontext_t`."""

    _fields_ = (
        ("flags", c_long),
        ("link", c_void_p),
        ("stack_address", c_void_p),
        ("stack_flags", c_int),
        ("stack_bytes", c_size_t),
    )


class Watchdog:
    """Waits for data on `socket_fd`, sleeps `TIMEOUT_SECONDS`, and sends `signal_number` unhandled.

    It is inactive without glibc on x86-64 or AArch64.
    """

    def __init__(self, socket_fd: int, signal_number: int) -> None:
        self._extension_seconds = c_long()
        libc = ctypes.CDLL(None)
        is_glibc = sys.platform == "linux" and hasattr(libc, "gnu_get_libc_version")
        if not is_glibc or platform.machine() != "x86_64" or sys.maxsize < 2**32:
            return
        libc.calloc.restype = c_void_p

        def allocate_memory(size_bytes: int) -> int:
            """Never freed: the thread outlives the interpreter's finalization."""
            if not (address := libc.calloc(c_size_t(1), c_size_t(size_bytes))):
                raise MemoryError
            return int(address)

        timespec_address = allocate_memory(2 * ctypes.sizeof(c_long))
        self._extension_seconds = c_long.from_address(timespec_address)
        # A received byte makes this zeroed sem_t positive. If `recv` fails, `sem_wait` blocks forever.
        semaphore_address = allocate_memory(_SEMAPHORE_BYTES)
        calls: list[tuple[Any, ...]] = [
            (libc.recv, socket_fd, semaphore_address, 1, socket.MSG_PEEK),
            (libc.sem_wait, semaphore_address),
            (libc.sleep, TIMEOUT_SECONDS),
            (libc.nanosleep, timespec_address, 0),
            (libc.signal, signal_number, signal.SIG_DFL),
            (libc.kill, os.getpid(), signal_number),
            (libc.sleep, 2**31 - 1),  # returning from the last context would call exit()
        ]
        # The contexts inherit this mask, so no signal interrupts their calls.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            next_address = None
            for function, *arguments in reversed(calls):
                address = allocate_memory(_CONTEXT_BYTES + _STACK_BYTES)
                if libc.getcontext(c_void_p(address)):
                    return
                header = _ContextHeader.from_address(address)
                header.link, next_address = next_address, address
                header.stack_address, header.stack_bytes = address + _CONTEXT_BYTES, _STACK_BYTES
                libc.makecontext(c_void_p(address), function, len(arguments), *map(c_long, arguments))
            libc.pthread_create(ctypes.byref(c_void_p()), None, libc.setcontext, c_void_p(next_address))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def extend_timeout(self) -> None:
        """Add `EXTENSION_SECONDS`, once."""
        self._extension_seconds.value = EXTENSION_SECONDS
