"""App process: reads call indexes of the published run from stdin, and prints each response ID."""

import sys

from openai import OpenAI

import provider_drift
from provider_drift.simulator import published

provider_drift.instrument()
client = OpenAI(base_url=sys.argv[1], api_key="unused")
conversations = published.build_conversations()

for line in sys.stdin:
    chunks = list(
        client.chat.completions.create(model=published.MODEL, messages=conversations[int(line)], stream=True)
    )
    print(chunks[0].id, flush=True)
