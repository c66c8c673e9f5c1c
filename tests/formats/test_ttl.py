"""The TTL that a request asks for."""

import pytest

from provider_drift._formats.openai.prompt import parse_prompt
from tests.support.payloads import MESSAGES


@pytest.mark.parametrize(
    ("model", "ttl", "expected_seconds"),
    [("gpt-5.6", "30m", 1800), ("anthropic/Claude-Sonnet-4.5", "30m", 300), ("claude-opus-5", "12h", 3600)],
)
def test_cache_options_ttl_depends_on_the_model(model, ttl, expected_seconds):
    body = {"model": model, "messages": MESSAGES, "prompt_cache_options": {"ttl": ttl}}
    assert parse_prompt("chat", body).ttl_seconds == expected_seconds
