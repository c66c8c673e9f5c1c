"""Error reporting for all commands."""

import sys

EXIT_ERROR = 2


class CommandError(Exception):
    """Aborts a command. The message is one sanitized line."""


def print_error(message: str) -> None:
    print(f"provider-drift: {message}", file=sys.stderr)
