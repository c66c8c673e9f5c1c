"""Healthy traffic of four application types. `size_factor` scales the length of every text."""

import base64
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from provider_drift.simulator import generate_text

type Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Turn:
    app_id: int
    conversation_id: int
    tools: list[Json]
    messages: list[Json]


class App:
    """A system prompt and tools, and the conversations that share them."""

    def __init__(
        self, rng: Random, size_factor: float, system_token_range: tuple[int, int], tool_count: int
    ) -> None:
        self.rng = rng
        self.size_factor = size_factor
        self.id = rng.getrandbits(32)
        self.system = {"role": "system", "content": self.generate_text(*system_token_range)}
        self.tools = [self._build_tool(index) for index in range(max(1, round(tool_count * size_factor)))]

    def generate_text(self, min_tokens: int, max_tokens: int) -> str:
        return generate_text(
            max(4, round(self.rng.randint(min_tokens, max_tokens) * self.size_factor)), self.rng
        )

    def generate_support_chat(self, turn_count: int) -> Iterator[Turn]:
        return self._generate_conversation(turn_count, self._build_question(), self._build_reply_and_question)

    def generate_agent_run(self, turn_count: int) -> Iterator[Turn]:
        return self._generate_conversation(
            turn_count, {"role": "user", "content": self.generate_text(60, 400)}, self._build_tool_exchange
        )

    def _generate_conversation(
        self, turn_count: int, first_message: Json, build_next_messages: Callable[[], list[Json]]
    ) -> Iterator[Turn]:
        conversation_id, messages = self.rng.getrandbits(32), [self.system, first_message]
        for _ in range(turn_count):
            yield Turn(app_id=self.id, conversation_id=conversation_id, tools=self.tools, messages=messages)
            messages = [*messages, *build_next_messages()]

    def _build_question(self) -> Json:
        random_value = self.rng.random()
        if random_value < 0.08:
            data = base64.b64encode(self.rng.randbytes(self.rng.randint(2_000, 60_000))).decode()
            image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
            return {"role": "user", "content": [image, {"type": "text", "text": self.generate_text(8, 40)}]}
        return {
            "role": "user",
            "content": self.generate_text(400, 1200) if random_value < 0.3 else self.generate_text(10, 90),
        }

    def _build_reply_and_question(self) -> list[Json]:
        return [{"role": "assistant", "content": self.generate_text(60, 300)}, self._build_question()]

    def _build_tool_exchange(self) -> list[Json]:
        call_id = f"call_{self.rng.getrandbits(64):016x}"
        name = self.rng.choice(self.tools)["function"]["name"]
        function = {"name": name, "arguments": json.dumps({"query": self.generate_text(4, 20)})}
        call = {"id": call_id, "type": "function", "function": function}
        result = self._build_json_rows() if self.rng.random() < 0.5 else self.generate_text(150, 1100)
        return [
            {"role": "assistant", "content": self.generate_text(10, 60), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]

    def _build_json_rows(self) -> str:
        return json.dumps(
            [
                {
                    "id": self.rng.getrandbits(40),
                    "total": self.rng.random(),
                    "note": self.generate_text(4, 10),
                }
                for _ in range(round(self.rng.randint(5, 30) * self.size_factor))
            ]
        )

    def _build_tool(self, tool_index: int) -> Json:
        fields = {
            f"{self._generate_word()}_{index}": {"type": "string", "description": self.generate_text(8, 20)}
            for index in range(self.rng.randint(1, 3))
        }
        function = {
            "name": f"{self._generate_word()}_{self._generate_word()}_{tool_index}",
            "description": self.generate_text(25, 80),
            "parameters": {"type": "object", "properties": fields, "required": list(fields)[:1]},
        }
        return {"type": "function", "function": function}

    def _generate_word(self) -> str:
        return generate_text(1, self.rng).lower().rstrip(".")


def _create_support_app(rng: Random, size_factor: float) -> App:
    return App(rng, size_factor, system_token_range=(1500, 3500), tool_count=4)


def _create_agent_app(rng: Random, size_factor: float) -> App:
    return App(rng, size_factor, system_token_range=(1200, 2000), tool_count=10)


def generate_support_turns(rng: Random, size_factor: float) -> Iterator[Turn]:
    app = _create_support_app(rng, size_factor)
    for _ in range(12):
        yield from app.generate_support_chat(rng.randint(1, 5))


def generate_retrieval_turns(rng: Random, size_factor: float) -> Iterator[Turn]:
    """Generate user messages of a fixed guide, three documents sampled by popularity, and a question."""
    app = App(rng, size_factor, system_token_range=(1200, 1800), tool_count=4)
    guide = app.generate_text(400, 900)
    corpus = [app.generate_text(250, 1400) for _ in range(40)]
    weights = [1 / rank for rank in range(3, 43)]
    for index in range(30):
        documents = dict.fromkeys(rng.choices(corpus, weights, k=3))
        context = "\n".join(f"<document>\n{document}\n</document>" for document in documents)
        question = {
            "role": "user",
            "content": f"{guide}\n\n{context}\n\nQuestion: {app.generate_text(10, 40)}",
        }
        yield Turn(app_id=app.id, conversation_id=index, tools=app.tools, messages=[app.system, question])


def generate_agent_turns(rng: Random, size_factor: float) -> Iterator[Turn]:
    app = _create_agent_app(rng, size_factor)
    for _ in range(3):
        yield from app.generate_agent_run(rng.randint(8, 12))


def generate_mixed_turns(rng: Random, size_factor: float) -> Iterator[Turn]:
    """Interleave 200 conversations of five apps."""
    support_apps = [_create_support_app(rng, size_factor) for _ in range(3)]
    agent_apps = [_create_agent_app(rng, size_factor) for _ in range(2)]
    conversations = [
        list(rng.choice(support_apps).generate_support_chat(rng.randint(1, 2))) for _ in range(188)
    ]
    conversations += [list(rng.choice(agent_apps).generate_agent_run(rng.randint(5, 8))) for _ in range(12)]
    order = [turns for turns in conversations for _ in turns]
    rng.shuffle(order)
    for turns in order:
        yield turns.pop(0)


WORKLOADS = {
    "support": generate_support_turns,
    "retrieval": generate_retrieval_turns,
    "agent": generate_agent_turns,
    "mix": generate_mixed_turns,
}
