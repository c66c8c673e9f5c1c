"""Factories of mutations, each of which injects one fault into a healthy request."""

import datetime
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from .models import Model
from .workloads import Json, Turn

MIN_SUFFIX_BYTES = 7000
"""An edit counts as a prefix change only if the repeated suffix after it is long enough to cache."""


@dataclass(frozen=True, kw_only=True)
class RequestSpec:
    turn: Turn
    settings: Json
    has_markers: bool
    baseline: Turn | None = None
    """`turn` without its prefix change; None if there is no change."""


type Mutation = Callable[[RequestSpec], RequestSpec]


def inject_timestamp(rng: Random, model: Model) -> Mutation:
    now = datetime.datetime(2027, 3, 1) + datetime.timedelta(minutes=rng.randrange(500_000))
    offset = rng.choice([0, rng.randint(100, 600)])
    time_format = rng.choice(["Current time: %Y-%m-%dT%H:%M:%SZ", "It is %A, %d %B %Y, %H:%M:%S."])

    def insert_timestamp(spec: RequestSpec) -> RequestSpec:
        nonlocal now
        now += datetime.timedelta(seconds=rng.randint(1, 6))
        system, *other_messages = spec.turn.messages
        text = f"{system['content'][:offset]}\n{now:{time_format}}\n{system['content'][offset:]}".lstrip()
        turn = replace(spec.turn, messages=[{**system, "content": text}, *other_messages])
        return replace(spec, turn=turn, baseline=spec.turn)

    return insert_timestamp


def reorder_tools(rng: Random, model: Model) -> Mutation:
    def shuffle_tools(spec: RequestSpec) -> RequestSpec:
        tools = spec.turn.tools
        turn = replace(spec.turn, tools=rng.sample(tools, len(tools)))
        return replace(spec, turn=turn, baseline=spec.turn)

    return lambda spec: shuffle_tools(spec) if rng.random() < 0.5 else spec


def truncate_history(rng: Random, model: Model) -> Mutation:
    """Truncate the oldest complete tool result with probability 0.7; later requests keep the truncation."""
    truncated_ids: set[str] = set()

    def apply_truncations(turn: Turn) -> Turn:
        messages = [
            {**message, "content": message["content"][:200] + " [truncated]"}
            if message.get("tool_call_id") in truncated_ids
            else message
            for message in turn.messages
        ]
        return replace(turn, messages=messages)

    def truncate_next_result(spec: RequestSpec) -> RequestSpec:
        baseline, sent_messages = apply_truncations(spec.turn), spec.turn.messages[:-2]
        candidate_ids = [
            message["tool_call_id"]
            for index, message in enumerate(sent_messages)
            if message["role"] == "tool"
            and message["tool_call_id"] not in truncated_ids
            and len(json.dumps(sent_messages[index + 1 :])) > MIN_SUFFIX_BYTES
        ]
        if not candidate_ids or rng.random() < 0.3:
            return replace(spec, turn=baseline)
        truncated_ids.add(candidate_ids[0])
        return replace(spec, turn=apply_truncations(spec.turn), baseline=baseline)

    return truncate_next_result


def remove_markers(rng: Random, model: Model) -> Mutation:
    return lambda spec: replace(spec, has_markers=False)


def change_setting(rng: Random, model: Model) -> Mutation:
    name = rng.choice(model.cache_key_settings)

    def choose_value(turn: Turn) -> object:
        if name == "reasoning_effort":
            return rng.choice(["low", "medium", "high"])
        function = rng.choice(turn.tools)["function"]
        if name == "tool_choice":
            return {"type": "function", "function": {"name": function["name"]}}
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": function["parameters"]}}

    return lambda spec: (
        replace(spec, settings={name: choose_value(spec.turn)}) if rng.random() < 0.3 else spec
    )
