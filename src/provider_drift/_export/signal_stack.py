"""Enlarges the alternate signal stack that `faulthandler` installs.

With `chain=True` its handler does not block the signal, so a burst of signals nests and overflows that stack.
"""

import ctypes
import sys
from functools import cache

_STACK_BYTES = 8 * 2**20
"""Only the pages in use become resident."""


class _SignalStack(ctypes.Structure):
    """Linux's `stack_t`."""

    _fields_ = (("address", ctypes.c_void_p), ("flags", ctypes.c_int), ("size_bytes", ctypes.c_size_t))


@cache
def enlarge_signal_stack() -> None:
    """Call on the main thread, after `faulthandler.register`. The memory is never freed."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        if address := libc.malloc(ctypes.c_size_t(_STACK_BYTES)):
            libc.sigaltstack(ctypes.byref(_SignalStack(address=address, size_bytes=_STACK_BYTES)), None)
