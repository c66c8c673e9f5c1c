"""One workload for each cause of a miss. Each has its own API key, and so its own history."""

import itertools
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.overhead import mock_client
from benchmarks.overhead.mock_client import Json
from benchmarks.overhead.workloads import HELLO, STREAM, build_system_message, build_user_message
from provider_drift import CacheRule
from provider_drift.simulator import generate_text

from .pairs import Calls

MARKER_MODEL, _EXPIRING_MODEL, _LIFETIME_SECONDS = "anthropic/claude-sonnet-4.5", "expiring-model", 0.001
CACHE_RULES = {_EXPIRING_MODEL: CacheRule(lifetime=_LIFETIME_SECONDS)}
_ANSWER = {"role": "assistant", "content": "Hello there."}


class Scenario:
    """Builds calls whose prompts have about `token_count` tokens."""

    def __init__(self, token_count: int) -> None:
        self.token_count, self.text = token_count, generate_text(token_count)
        self.system = build_system_message(self.text)
        self._response: Any = None
        client = mock_client.create_client(lambda: self._response)
        self._completions = client.with_options(api_key=uuid.uuid4().hex).chat.completions

    def build_unique_text(self) -> str:
        return generate_text(self.token_count, uuid.uuid4().hex)

    def prepare_call(
        self,
        *messages: Json,
        model: str = mock_client.MODEL,
        upstream: str = "A",
        input_tokens: int | None = None,
        cached_tokens: int = 0,
        **arguments: Any,
    ) -> Callable[[], Any]:
        """Set the next response, and return a function that sends `messages` and a new question."""
        usage = mock_client.build_usage(input_tokens or self.token_count + 20, cached_tokens)
        self._response = mock_client.build_completion(model=model, provider=upstream, usage=usage)
        if "stream" in arguments:
            self._response = mock_client.build_chat_stream(5)
        question = build_user_message(f"What about order {uuid.uuid4().hex}?")
        return partial(self._completions.create, model=model, messages=[*messages, question], **arguments)


def _repeat_system_prompt(scenario: Scenario, is_hit: bool = False, **arguments: Any) -> Calls:
    while True:
        yield scenario.prepare_call(scenario.system, cached_tokens=scenario.token_count * is_hit, **arguments)


def _send_short_prompts(scenario: Scenario) -> Calls:
    while True:
        yield scenario.prepare_call(input_tokens=20)


def _send_new_prompts(scenario: Scenario) -> Calls:
    while True:
        yield scenario.prepare_call(build_system_message(scenario.build_unique_text()))


def _send_twice(scenario: Scenario, **second_arguments: Any) -> Calls:
    while True:
        system = build_system_message(scenario.build_unique_text())
        scenario.prepare_call(system)()
        yield scenario.prepare_call(system, **second_arguments)


def _send_beside_open_stream(scenario: Scenario) -> Calls:
    while True:
        system = build_system_message(scenario.build_unique_text())
        with scenario.prepare_call(system, **STREAM)():
            yield scenario.prepare_call(system)


def _send_after_lifetime(scenario: Scenario) -> Calls:
    for call in _repeat_system_prompt(scenario, model=_EXPIRING_MODEL):
        time.sleep(2 * _LIFETIME_SECONDS)
        yield call


def _mark_only_system_prompt(scenario: Scenario) -> Calls:
    part = {"type": "text", "text": generate_text(2000, "system"), "cache_control": {"type": "ephemeral"}}
    prepare_call = partial(
        scenario.prepare_call,
        {"role": "system", "content": [part]},
        model=MARKER_MODEL,
        input_tokens=scenario.token_count + 2020,
        cached_tokens=2000,
    )
    history = build_user_message(scenario.text), _ANSWER
    while True:
        yield prepare_call(*history)


def _prepend_counter(scenario: Scenario) -> Calls:
    for index in itertools.count():
        yield scenario.prepare_call(build_system_message(f"Request {index}. {scenario.text}"))


def _continue_unseen_conversations(scenario: Scenario) -> Calls:
    for index in itertools.count():
        history = build_user_message(scenario.build_unique_text()), _ANSWER, HELLO, _ANSWER
        # A hit on an unknown prefix shows that other workers exist.
        yield scenario.prepare_call(*history, cached_tokens=0 if index else scenario.token_count)


WORKLOADS: dict[str | None, Callable[[Scenario], Calls]] = {
    None: partial(_repeat_system_prompt, is_hit=True),
    "too_short": _send_short_prompts,
    "cold": _send_new_prompts,
    "marker_missing": partial(_repeat_system_prompt, model=MARKER_MODEL),
    "concurrent": _send_beside_open_stream,
    "upstream_changed": partial(_send_twice, upstream="B"),
    "expired": _send_after_lifetime,
    "unexplained": _repeat_system_prompt,
    "marker_misplaced": _mark_only_system_prompt,
    "settings_changed": partial(_send_twice, extra_body={"cache_salt": "other"}),
    "prefix_changed": _prepend_counter,
    "unattributed": _continue_unseen_conversations,
}
"""By the cause that every timed call must get. None is a hit."""
