"""Claude caches only up to a marker, so a marker on the system prompt leaves the conversation uncached."""

from functools import partial

from openai import OpenAI

from provider_drift.simulator import Gateway, Prices, Upstream, generate_text

from . import SYSTEM_PROMPT, compare_traffic

ANTHROPIC = Upstream(
    "Anthropic", needs_marker=True, prices=Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
)


def add_marker(message: dict) -> dict:
    part = {"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}
    return message | {"content": [part]}


def send_conversation(client: OpenAI, marks_last_message: bool) -> None:
    messages = [add_marker({"role": "system", "content": SYSTEM_PROMPT})]
    for turn_index in range(8):
        question = {"role": "user", "content": generate_text(800, turn_index)}
        last_message = add_marker(question) if marks_last_message else question
        completion = client.chat.completions.create(
            model="anthropic/claude-sonnet-4.5", messages=[*messages, last_message]
        )
        messages += [question, {"role": "assistant", "content": completion.choices[0].message.content}]


compare_traffic(
    lambda: Gateway([ANTHROPIC]),
    partial(send_conversation, marks_last_message=False),
    partial(send_conversation, marks_last_message=True),
)
