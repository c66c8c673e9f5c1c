"""Simulated traffic: interleaved conversations behind one system prompt, over four upstreams."""

import json
import random
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.overhead import mock_client
from provider_drift.simulator import generate_text

from .misses import MARKER_MODEL
from .pairs import Calls


def generate_prompts(rng: random.Random, scale: int) -> Iterator[str]:
    """Yield messages as JSON, from 20 conversations of 1 to 8 turns at a time."""
    system, conversations = {"role": "system", "content": generate_text(2000 * scale)}, {}
    text = generate_text(5000 * scale, "turns")

    def build_message(role: str) -> dict:
        return {
            "role": role,
            "content": f"{rng.random()} {text[rng.randrange(len(text) // 2) :][: 3000 * scale]}",
        }

    while True:
        slot = rng.randrange(20)
        if slot in conversations and rng.random() < 0.75 and len(conversations[slot]) < 16:
            conversations[slot] += [build_message("assistant"), build_message("user")]
        else:
            conversations[slot] = [system, build_message("user")]
        yield json.dumps(conversations[slot])


def send_conversations(scale: int, seed: int = 0, latency_seconds: float = 0) -> Calls:
    """Yield calls that all miss, with a mean prompt of about 28 KB times `scale`."""
    rng, usage = random.Random(seed), mock_client.build_usage(8200 * scale, cached_tokens=0)
    responses = [mock_client.build_completion(provider=name, usage=usage) for name in "ABCD"]

    def get_response() -> bytes:
        time.sleep(latency_seconds)
        return rng.choice(responses)

    completions = mock_client.create_client(get_response).chat.completions
    for prompt in generate_prompts(rng, scale):
        yield partial(completions.create, model=MARKER_MODEL, messages=json.loads(prompt))
