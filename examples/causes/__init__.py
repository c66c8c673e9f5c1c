"""Each example sends the same traffic twice to a simulated gateway: with a fault, then with its fix."""

from collections.abc import Callable

from openai import OpenAI

import provider_drift
from provider_drift.simulator import Gateway, generate_text

MODEL = "example/larch-70b"
SYSTEM_PROMPT = generate_text(4000)
QUESTIONS = [f"Where is order {number}?" for number in range(12)]


def send_question(client: OpenAI, system: object, question: str, **arguments: object) -> None:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    client.chat.completions.create(**{"model": MODEL, "messages": messages} | arguments)


def compare_traffic(
    create_gateway: Callable[[], Gateway],
    send_faulty_traffic: Callable[[OpenAI], None],
    send_fixed_traffic: Callable[[OpenAI], None],
) -> None:
    # Without a configured price, waste is unknown until a hit reveals the upstream's cache-read rate.
    provider_drift.instrument(
        export=False, history_store="memory", prices={MODEL: provider_drift.Price(1, 4, cache_read=0.1)}
    )
    for name, send_traffic in (("fault", send_faulty_traffic), ("fix", send_fixed_traffic)):
        with create_gateway() as gateway, provider_drift.workload(name):
            send_traffic(OpenAI(base_url=gateway.base_url, api_key=name))
        print(f"With the {name} (simulated gateway):\n{provider_drift.summary(workload=name)}\n")
