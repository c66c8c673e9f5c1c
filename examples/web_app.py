"""A support bot as a web app. Start the simulated gateway, the app and some traffic:

    python -m provider_drift.simulator
    gunicorn --chdir examples --workers 2 web_app:app
    python examples/web_app_traffic.py

Telemetry is exported to OTEL_EXPORTER_OTLP_ENDPOINT. PIN=alder pins the upstream, which stops the drift.
Requires flask and gunicorn.
"""

import os
from collections.abc import Iterator

from flask import Flask, Response, request
from openai import OpenAI

import provider_drift
from provider_drift.simulator import generate_text, published

provider_drift.instrument()

INSTRUCTIONS = generate_text(3000, "support handbook")
GATEWAY_URL = os.environ.get("GATEWAY_URL", "http://127.0.0.1:8400/api/v1")
PINNED_UPSTREAM = os.environ.get("PIN")

app = Flask(__name__)
# The history is separate for each API key. This one is common to the workers of one run only.
client = OpenAI(base_url=GATEWAY_URL, api_key=f"simulated-{os.getpgrp()}")


@app.post("/chat")
def handle_chat() -> Response:
    """Stream the assistant's response to the JSON list of messages in the request body."""
    with provider_drift.workload("support"):
        stream = client.chat.completions.create(
            model=published.MODEL,
            messages=[{"role": "system", "content": INSTRUCTIONS}, *request.get_json()],
            stream=True,
            extra_body={"provider": {"only": [PINNED_UPSTREAM]}} if PINNED_UPSTREAM else None,
        )

    def generate_deltas() -> Iterator[str]:
        with stream:
            yield from (choice.delta.content or "" for chunk in stream for choice in chunk.choices)

    return Response(generate_deltas(), mimetype="text/plain")
