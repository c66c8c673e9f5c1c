"""Subprocess, port and polling helpers for the executables that the .ci/install-* scripts install."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.parse
import urllib.request

import pytest

# Inherited values of these variables could export test data to a real backend.
_EXCLUDED_VARIABLE_PREFIXES = (
    "COLLECTOR_HOST",
    "JAEGER_ENDPOINT",
    "PIN",
)
_no_proxy_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def require_executable(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH; a .ci/install-* script installs it")


def _build_environment(variables):
    return {
        name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_VARIABLE_PREFIXES)
    } | variables


def run_command(*command, **variables):
    """Run `command` with the environment `variables`, assert exit status 0 and return its stdout."""
    result = subprocess.run(
        command, env=_build_environment(variables), capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def start_process(*command, use_pipes=False, **variables):
    """Yield the process, and terminate it on exit. Its stderr goes to the test's captured output."""
    pipe = subprocess.PIPE if use_pipes else None
    with subprocess.Popen(
        command, env=_build_environment(variables), stdin=pipe, stdout=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


def reserve_address():
    """Return a loopback `host:port` that a server can bind with `SO_REUSEADDR`.

    The port is left in TIME_WAIT, so the kernel does not assign it to a parallel test in the meantime.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        with socket.create_connection((host, port)):
            listener.accept()[0].close()
    return f"{host}:{port}"


def get_json(url, **parameters):
    with _no_proxy_opener.open(f"{url}?{urllib.parse.urlencode(parameters)}", timeout=30) as response:
        return json.load(response)


def wait_until_passes(check, timeout_seconds=60):
    """Retry `check` until it raises neither `AssertionError` nor `OSError`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return check()
        except AssertionError, OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def wait_for_listener(address):
    host, port = address.split(":")
    wait_until_passes(lambda: socket.create_connection((host, int(port))).close())
