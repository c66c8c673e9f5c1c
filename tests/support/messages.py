"""Builders of chat messages that are long enough to be cached."""

from provider_drift.simulator import generate_text

SYSTEM_PROMPT, DOCUMENT = generate_text(3000, "system"), generate_text(3000, "document")
MARKER = {"cache_control": {"type": "ephemeral"}}


def build_system_message(text=SYSTEM_PROMPT):
    return {"role": "system", "content": text}


def build_user_message(text):
    return {"role": "user", "content": text}


def build_turns(turn_count, seed="turns"):
    return [
        {"role": ("user", "assistant")[index % 2], "content": generate_text(400, f"{seed} {index}")}
        for index in range(turn_count)
    ]


def add_cache_marker(message):
    return message | {"content": [{"type": "text", "text": message["content"]} | MARKER]}
