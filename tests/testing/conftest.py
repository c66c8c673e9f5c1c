"""Every client in these tests points to a loopback server that must receive no request."""

import os

import pytest

from tests.support.scripted_server import ScriptedServer


@pytest.fixture(autouse=True)
def server(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENROUTER_"))]:
        monkeypatch.delenv(name)
    with ScriptedServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("LANGSMITH_TRACING", "false")
        yield server
        assert server.requests == []
