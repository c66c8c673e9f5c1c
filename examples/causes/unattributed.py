"""A worker that shares no history sees a conversation miss, but not where its last turn went.

A shared `history_store` would name the cause, which is drift. A `session_id` removes it.
"""

from functools import partial

from openai import OpenAI
from opentelemetry.instrumentation.utils import suppress_instrumentation

from provider_drift.simulator import Gateway, Upstream, generate_text

from . import MODEL, SYSTEM_PROMPT, compare_traffic


def send_conversations(client: OpenAI, uses_session: bool) -> None:
    for index in range(8):
        send = partial(
            client.chat.completions.create,
            model=MODEL,
            extra_body={"session_id": "support-bot"} if uses_session else None,
        )
        messages = [
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": generate_text(3000, index)},
        ]
        with suppress_instrumentation():  # stands for another worker
            answer = send(messages=messages).choices[0].message.content
        send(
            messages=[
                *messages,
                {"role": "assistant", "content": answer},
                {"role": "user", "content": "Why?"},
            ]
        )


compare_traffic(
    lambda: Gateway([Upstream("Alder"), Upstream("Birch")]),
    partial(send_conversations, uses_session=False),
    partial(send_conversations, uses_session=True),
)
