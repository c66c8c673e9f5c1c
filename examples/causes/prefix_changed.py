"""A timestamp before the system prompt changes the prefix on every call. After it, the prefix is cached."""

from datetime import datetime

from openai import OpenAI

from provider_drift.simulator import Gateway

from . import QUESTIONS, SYSTEM_PROMPT, compare_traffic, send_question


def send_timestamp_first(client: OpenAI) -> None:
    for question in QUESTIONS:
        send_question(client, f"It is {datetime.now()}. {SYSTEM_PROMPT}", question)


def send_timestamp_last(client: OpenAI) -> None:
    for question in QUESTIONS:
        send_question(client, SYSTEM_PROMPT, f"It is {datetime.now()}. {question}")


compare_traffic(Gateway, send_timestamp_first, send_timestamp_last)
