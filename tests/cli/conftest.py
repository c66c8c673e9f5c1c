import contextlib
import os
import re

import pytest

from provider_drift.simulator import Gateway
from tests.cli.commands import run_in_process
from tests.cli.server import MockServer

# Variables that change terminal output or a subprocess's interpreter.
_SHELL_VARIABLES = re.compile(r"TERM|LINES|PYTHON(?!HOME|DONTWRITEBYTECODE).*")


@pytest.fixture(autouse=True)
def isolate_shell(monkeypatch):
    for name in filter(_SHELL_VARIABLES.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "120")  # otherwise rich reads the size of the terminal on stdin


@pytest.fixture
def exit_stack():
    with contextlib.ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def start_server(exit_stack):
    return lambda *handler: exit_stack.enter_context(contextlib.closing(MockServer(*handler)))


@pytest.fixture
def start_gateway(exit_stack):
    return lambda *upstreams, **options: exit_stack.enter_context(Gateway(upstreams, **options))


@pytest.fixture
def run_probe(capsys):
    """Return a function that runs a 4-call probe against a server or a URL."""

    def run_probe(server, *arguments, model="m"):
        url = getattr(server, "base_url", server)
        defaults = ("--calls", 4, "--prefix-tokens", 2000)
        return run_in_process(capsys, "probe", "--base-url", url, "--model", model, *defaults, *arguments)

    return run_probe
