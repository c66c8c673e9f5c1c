"""Use the feature that an extra enables, in an environment with no other extra: `check_extra.py EXTRA`."""

import datetime
import socket
import subprocess
import sys
from functools import partial

import openai

import provider_drift
from provider_drift.simulator import Gateway, Upstream, generate_text
lazy from provider_drift.testing import assert_stable_prefix


def send_request(client: openai.OpenAI, system_prompt: str) -> None:
    messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": "Hello"}]
    client.chat.completions.create(model="example", messages=messages)


def check_testing(client: openai.OpenAI) -> None:
    assert_stable_prefix(partial(send_request, client, "Be brief."))
    message = ""
    try:
        assert_stable_prefix(lambda: send_request(client, f"Today is {datetime.date.today()}."))
    except AssertionError as error:
        message = str(error)
    assert "looks like a date" in message, message


def check_redis(client: openai.OpenAI) -> None:
    """Send one prompt from two instrumentations. The second can find the first call only in Redis."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept connections" in line for line in server.stdout)
            for _ in range(2):
                provider_drift.instrument(export=False, history_store=f"redis://127.0.0.1:{port}")
                send_request(client, generate_text(2000))
                provider_drift.uninstrument()
        finally:
            server.terminate()
    (model,) = provider_drift.summary().to_dict()["models"]
    causes = {each["cause"] for each in model["causes"]}
    assert causes == {"cold", "unexplained"}, causes


if __name__ == "__main__":
    check_extra = {"redis": check_redis, "testing": check_testing}[sys.argv[1]]
    # A lookup in Redis counts only if it ends before the response.
    with Gateway([Upstream("Alder", caches=False, latency=1.0)], time_scale=1) as gateway:
        check_extra(openai.OpenAI(base_url=gateway.base_url, api_key="unused"))
    print(f"The extra [{sys.argv[1]}] works.")
