"""A pinned upstream can still miss: Birch has eight replicas with separate caches. Pin to Alder instead."""

from functools import partial

from openai import OpenAI

from provider_drift.simulator import Gateway, Upstream

from . import QUESTIONS, SYSTEM_PROMPT, compare_traffic, send_question


def send_pinned(upstream: str, client: OpenAI) -> None:
    for question in QUESTIONS:
        send_question(client, SYSTEM_PROMPT, question, extra_body={"provider": {"only": [upstream]}})


compare_traffic(
    lambda: Gateway([Upstream("Alder"), Upstream("Birch", replicas=8)]),
    partial(send_pinned, "birch"),
    partial(send_pinned, "alder"),
)
