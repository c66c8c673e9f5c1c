"""Runs a server process on loopback for the duration of a `with` block."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

HOST = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 120

_proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class MissingProgramError(RuntimeError):
    pass


def find_program(program: str) -> str:
    # Debian installs nginx in /usr/sbin, which is only on root's PATH.
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    if not path:
        raise MissingProgramError(f"{program} is not on PATH: see examples/llama_cpp/README.md")
    return path


def find_free_address(port: int = 0) -> str:
    """Return `host:port`, with a free port if `port` is 0. Raise OSError if `port` is in use."""
    with socket.create_server((HOST, port)) as listener:
        return f"{HOST}:{listener.getsockname()[1]}"


def get_port(address: str) -> str:
    return address.rpartition(":")[2]


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="provider-drift-") as directory:
        yield Path(directory)


@contextlib.contextmanager
def run_server(command: Sequence[str | Path], ready_url: str) -> Iterator[None]:
    with create_temporary_directory() as directory, (directory / "log").open("wb") as log:
        # Use a minimal environment: these programs read API keys, proxies and remote stores from it.
        inherited_variables = {
            name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ
        }
        process = subprocess.Popen(
            command,
            cwd=directory,
            env={**inherited_variables, "HOME": str(directory)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not _is_ready(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    output = (directory / "log").read_text(errors="replace")[-2000:]
                    raise RuntimeError(f"{command[0]} did not start:\n{output}")
                time.sleep(0.05)
            yield
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()


def _is_ready(url: str) -> bool:
    try:
        _proxyless_opener.open(url, timeout=5).close()
    except OSError:
        return False
    return True
