"""Registers fork handlers, on the platforms that have `fork`."""

import os
from collections.abc import Callable

from provider_drift._errors import suppress_errors


def register_fork_hooks(**hooks: Callable[[], object]) -> None:
    """Register `hooks`, named as in `os.register_at_fork`. Child hooks run in registration order."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**{phase: suppress_errors(hook) for phase, hook in hooks.items()})
