"""Autofix against llama.cpp's prompt cache, behind nginx that hashes `x-session-id`."""

import openai

import provider_drift
from examples.llama_cpp.stack import UPSTREAM_HEADER
from tests.real_caches.conversations import send_conversations


def test_autofix_recovers_the_cached_share_with_no_change_to_the_app(nginx, telemetry):
    def measure_cached_share(workload, autofix):
        telemetry.instrument(upstream_header=UPSTREAM_HEADER, autofix=autofix)
        with (
            openai.OpenAI(base_url=nginx.base_url, api_key="unused") as client,
            provider_drift.workload(workload),
        ):
            send_conversations(client, nginx.model, workload, conversation_count=3)
        return provider_drift.summary(workload=workload).models[0].cached_share

    before, after = measure_cached_share("unchanged", False), measure_cached_share("autofix", True)
    print(f"cached share: {before:.2f} unchanged, {after:.2f} with autofix")
    assert before < 0.05
    assert after > 0.63  # two of three turns
