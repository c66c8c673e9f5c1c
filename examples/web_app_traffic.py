"""Send synthetic conversations to web_app.py sequentially."""

import argparse
import json
import time
import urllib.request
import uuid

from provider_drift.simulator import generate_text

TURN_COUNT = 5


def run_conversation(url: str, pause_seconds: float) -> None:
    conversation_id = uuid.uuid4().hex
    messages = []
    for turn_index in range(TURN_COUNT):
        # The first message has 2,000 tokens, to simulate a pasted log.
        messages.append(
            {
                "role": "user",
                "content": generate_text(30 if turn_index else 2000, f"{conversation_id} {turn_index}"),
            }
        )
        request = urllib.request.Request(
            url, json.dumps(messages).encode(), {"content-type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            messages.append({"role": "assistant", "content": response.read().decode()})
        time.sleep(pause_seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--url", default="http://127.0.0.1:8000/chat", help="the app's chat endpoint")
    parser.add_argument(
        "--conversations", type=int, default=1000, help=f"number of {TURN_COUNT}-call conversations"
    )
    parser.add_argument("--pause", type=float, default=2.0, help="seconds between calls")
    options = parser.parse_args()
    for _ in range(options.conversations):
        run_conversation(options.url, options.pause)
