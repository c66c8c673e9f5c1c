"""One way to make a call through each supported client library."""

import os
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

import pytest

from tests.support.payloads import (
    MESSAGES,
    build_completion,
    build_events,
    build_message,
    build_message_events,
    encode_events,
)

OFFLINE_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise litellm loads .env files
}


def import_client(name):
    """Import the library `name` with its downloads disabled, or skip the test."""
    os.environ.update(OFFLINE_ENVIRONMENT)
    return pytest.importorskip(name, reason=f"{name} is not installed; the integration extra has it")


def call_openai(url, is_async, api_key, **arguments):
    openai = import_client("openai")
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(
        base_url=f"{url}/v1", api_key=api_key, max_retries=0
    )
    return client.chat.completions.create(model="m", **arguments)


def call_anthropic(url, is_async, api_key, **arguments):
    anthropic = import_client("anthropic")
    client_class = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    client = client_class(base_url=url, api_key=api_key, max_retries=0)
    return client.messages.create(model="m", max_tokens=100, **arguments)


def call_openrouter(url, is_async, api_key, **arguments):
    client = import_client("openrouter").OpenRouter(
        server_url=f"{url}/v1", api_key=api_key, retry_config=None
    )
    send = client.chat.send_async if is_async else client.chat.send
    return send(model="m", **arguments)


def create_litellm_caller(route, path):
    def call_litellm(url, is_async, api_key, **arguments):
        litellm = import_client("litellm")
        complete = litellm.acompletion if is_async else litellm.completion
        return complete(model=f"{route}/m", api_base=url + path, api_key=api_key, max_retries=0, **arguments)

    return call_litellm


class ClientLibrary(NamedTuple):
    call: Callable
    uses_messages: bool = False

    def send_request(self, url, is_async=False, api_key="key", **arguments):
        return self.call(url, is_async, api_key, **{"messages": MESSAGES} | arguments)

    def build_body(self):
        """Build a response with 2,000 input tokens and 10 output tokens."""
        return build_message() if self.uses_messages else build_completion(created=1, system_fingerprint=None)

    def build_chunks(self):
        """Build the same response as a stream, whose first three chunks include a token."""
        if self.uses_messages:
            return encode_events(build_message_events(), done=False)
        return encode_events([event | {"created": 1} for event in build_events()])


CLIENT_LIBRARIES = {
    "openai": ClientLibrary(call_openai),
    "anthropic": ClientLibrary(call_anthropic, uses_messages=True),
    "openrouter": ClientLibrary(call_openrouter),
    "litellm-openai": ClientLibrary(create_litellm_caller("openai", "/v1")),
    "litellm-openrouter": ClientLibrary(create_litellm_caller("openrouter", "/v1")),
    "litellm-anthropic": ClientLibrary(create_litellm_caller("anthropic", ""), uses_messages=True),
}


requires_anthropic = pytest.mark.skipif(
    not find_spec("anthropic"), reason="anthropic is not installed; the integration extra has it"
)
requires_current_responses_types = pytest.mark.skipif(
    version("openai").startswith("1."), reason="openai 1 cannot parse these Responses items on Python 3.15"
)
