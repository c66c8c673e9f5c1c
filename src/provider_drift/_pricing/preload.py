"""Loads the price catalog ahead of its first use, so that neither a call nor an event loop waits."""

import contextlib
import os
import threading
from importlib.util import cache_from_source, find_spec

from provider_drift._errors import suppress_errors
from provider_drift._fork import register_fork_hooks
from provider_drift._pricing import catalog

_is_started = False


@suppress_errors
def load_uncompiled_catalog() -> None:
    """Load the catalog now if its 2 MB module has no bytecode, as after an installation by uv.

    Compiling it holds the GIL for about 0.3 seconds, so on a thread it would stall the app's event loop.
    """
    if (spec := find_spec("genai_prices")) and spec.origin:
        if not os.path.exists(cache_from_source(os.path.join(os.path.dirname(spec.origin), "data.py"))):
            catalog.load_catalog()


def preload_catalog() -> None:
    """Start loading on a thread, once in each process. A call that needs a price waits for the load."""
    global _is_started
    if not _is_started:
        _is_started = True
        load = suppress_errors(catalog.load_catalog)
        with contextlib.suppress(RuntimeError):  # no thread is available, so the call loads the catalog
            threading.Thread(target=load, name="provider-drift-prices", daemon=True).start()


def _reset_after_fork() -> None:
    global _is_started
    _is_started = False


register_fork_hooks(after_in_child=_reset_after_fork)
