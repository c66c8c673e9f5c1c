"""Servers are function-scoped: after one call, the chat template's prefix is cached for every prompt."""

import contextlib

import pytest

from examples.llama_cpp import stack
from examples.llama_cpp.processes import MissingProgramError


@contextlib.contextmanager
def start_or_skip(server):
    try:
        with server as resource:
            yield resource
    except MissingProgramError as error:
        pytest.skip(str(error))


@pytest.fixture
def server_count():
    """Return the default. Override it with `pytest.mark.parametrize("server_count", [1])`."""
    return 3


@pytest.fixture
def llama_servers(server_count):
    pytest.importorskip("gguf")
    with start_or_skip(stack.llama_servers(server_count)) as addresses:
        yield addresses


@pytest.fixture
def nginx(llama_servers):
    with start_or_skip(stack.nginx(llama_servers)) as endpoint:
        yield endpoint


@pytest.fixture
def portkey(llama_servers):
    with start_or_skip(stack.portkey(llama_servers)) as endpoint:
        yield endpoint
