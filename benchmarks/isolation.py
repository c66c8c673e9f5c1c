"""Keeps a benchmark independent of other runs, and of the user's environment."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def isolate_history() -> Iterator[None]:
    """Give this process and its children an empty default history store."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_RUNTIME_DIR"] = directory
        yield


@contextmanager
def cache_bytecode() -> Iterator[dict[str, str]]:
    """Yield the variables of a child that caches bytecode. Its first run compiles, as pip does."""
    with tempfile.TemporaryDirectory() as directory:
        yield {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}


def build_environment(**variables: str) -> dict[str, str]:
    """Return this process's environment with `variables`, and without any telemetry settings."""
    prefixes = ("OTEL_", "PROVIDER_DRIFT_")
    return {key: value for key, value in os.environ.items() if not key.startswith(prefixes)} | variables
