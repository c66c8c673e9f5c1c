"""The gateway balances one model across four upstreams. A `session_id` routes all calls to one of them."""

from openai import OpenAI

from provider_drift.simulator import Gateway, Upstream

from . import QUESTIONS, SYSTEM_PROMPT, compare_traffic, send_question


def send_without_session(client: OpenAI) -> None:
    for question in QUESTIONS:
        send_question(client, SYSTEM_PROMPT, question)


def send_with_session(client: OpenAI) -> None:
    for question in QUESTIONS:
        send_question(client, SYSTEM_PROMPT, question, extra_body={"session_id": "support-bot"})


compare_traffic(
    lambda: Gateway([Upstream(name) for name in ("Alder", "Birch", "Cedar", "Elm")]),
    send_without_session,
    send_with_session,
)
