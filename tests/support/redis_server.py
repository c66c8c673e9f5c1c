"""Real Redis and Valkey servers on loopback."""

import contextlib
import tempfile

from tests.support.processes import require_executable, reserve_address, start_process, wait_for_listener


@contextlib.contextmanager
def start_redis(*options, address=None, executable="redis-server"):
    """Yield the `host:port` and the process of an empty server that does not persist its data."""
    executable, address = require_executable(executable), address or reserve_address()
    host, port = address.split(":")
    with tempfile.TemporaryDirectory() as directory:
        defaults = ("--bind", host, "--port", port, "--save", "", "--dir", directory, "--loglevel", "warning")
        with start_process(executable, *defaults, *options) as process:
            wait_for_listener(address)
            yield address, process
