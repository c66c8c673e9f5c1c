"""Reads and overrides environment variables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from provider_drift._settings import Settings, read_settings
from provider_drift.cli.errors import CommandError


def get_environment_variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def is_export_enabled(signal: str) -> bool:
    """Return whether an OTLP endpoint is set for `signal`. The commands never use the default endpoint."""
    if get_environment_variable("OTEL_SDK_DISABLED").lower() == "true":
        return False
    names = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    return any(map(get_environment_variable, names))


def load_settings(**arguments: object) -> Settings:
    try:
        return read_settings(arguments)
    except (TypeError, ValueError) as error:
        raise CommandError(str(error)) from None


@contextmanager
def override_environment(unset_pattern: str, **overrides: str) -> Iterator[None]:
    """Temporarily unset the variables whose names match `unset_pattern`, and set `overrides`."""
    saved = {name: os.environ.pop(name) for name in list(os.environ) if re.fullmatch(unset_pattern, name)}
    os.environ.update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            del os.environ[name]
        os.environ.update(saved)
