"""The interval between calls exceeds the cache TTL of 0.25 seconds. With no interval, they hit."""

import os
import time
from functools import partial

from openai import OpenAI

from provider_drift.simulator import Gateway, Upstream

from . import QUESTIONS, SYSTEM_PROMPT, compare_traffic, send_question

os.environ["PROVIDER_DRIFT_CACHE_RULES"] = '{"example/*": {"lifetime": 0.25}}'


def send_questions(interval_seconds: float, client: OpenAI) -> None:
    for question in QUESTIONS[:5]:
        time.sleep(interval_seconds)
        send_question(client, SYSTEM_PROMPT, question)


compare_traffic(
    lambda: Gateway([Upstream("Alder", lifetime=0.25)]),
    partial(send_questions, 0.35),
    partial(send_questions, 0),
)
