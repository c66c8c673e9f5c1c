"""Claude caches only up to a `cache_control` marker."""

from functools import partial

from openai import OpenAI

from provider_drift.simulator import Gateway, Prices, Upstream

from . import QUESTIONS, SYSTEM_PROMPT, compare_traffic, send_question

ANTHROPIC = Upstream(
    "Anthropic", needs_marker=True, prices=Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
)
MARKED_SYSTEM_PROMPT = [{"type": "text", "text": SYSTEM_PROMPT, "cache_control": {"type": "ephemeral"}}]


def send_questions(system: object, client: OpenAI) -> None:
    for question in QUESTIONS:
        send_question(client, system, question, model="anthropic/claude-sonnet-4.5")


compare_traffic(
    lambda: Gateway([ANTHROPIC]),
    partial(send_questions, SYSTEM_PROMPT),
    partial(send_questions, MARKED_SYSTEM_PROMPT),
)
