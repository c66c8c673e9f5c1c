"""Replays the simulator's published run of 20 calls over 9 upstreams."""

import openai

import provider_drift
from provider_drift.simulator import published
from tests.support.clients import send_chat
from tests.support.telemetry import InMemoryTelemetry


def replay_published_run(**tracer_options):
    """Make the calls in the workload "audit", and return the telemetry and the gateway log."""
    telemetry = InMemoryTelemetry(**tracer_options)
    telemetry.instrument()
    with published.create_gateway(time_scale=0) as gateway, provider_drift.workload("audit"):
        client = openai.OpenAI(base_url=gateway.base_url, api_key="key")
        for messages in published.build_conversations():
            send_chat(client, model=published.MODEL, messages=messages, stream=True)
        return telemetry, gateway.log
