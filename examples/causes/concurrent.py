"""Concurrent calls all miss a cold cache. A warm-up call writes the prefix for the others."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from openai import OpenAI

from provider_drift.simulator import Gateway, Upstream

from . import QUESTIONS, SYSTEM_PROMPT, compare_traffic, send_question


def send_concurrently(client: OpenAI) -> None:
    with ThreadPoolExecutor(len(QUESTIONS)) as pool:
        for question in QUESTIONS:
            pool.submit(
                copy_context().run, send_question, client, SYSTEM_PROMPT, question
            )  # propagates the workload


def send_after_warmup(client: OpenAI) -> None:
    send_question(client, SYSTEM_PROMPT, "Are you there?")
    send_concurrently(client)


compare_traffic(lambda: Gateway([Upstream("Alder", latency=0.5)]), send_concurrently, send_after_warmup)
