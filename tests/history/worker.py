"""Reads `[action, seed, upstream]` lines, makes a call that misses, and prints its cause."""

import json
import os
import sys
import time

import tests.support.app  # noqa: F401 - reports suppressed errors on stderr
from provider_drift import _state
from provider_drift._history import local
from provider_drift.simulator import generate_text
from tests.support.clients import ChunkedBody, create_client, httpx, send_chat
from tests.support.payloads import build_completion
from tests.support.telemetry import InMemoryTelemetry


def send_call(seed, upstream):
    def generate_body():
        _state.active.analyzer.flush_history(0.5)  # the provider's latency
        yield json.dumps(build_completion(provider=upstream)).encode()

    client = create_client(httpx.Response(200, stream=ChunkedBody(generate_body())))
    send_chat(client, messages=[{"role": "user", "content": generate_text(2000, seed)}])
    _state.active.analyzer.flush_history(0.5)
    return telemetry.last_attributes.get("provider_drift.miss.cause")


def hold_write_lock():
    """Stop in the middle of a write transaction."""
    [database] = local._databases.values()
    assert database._try_lock()
    transaction = database._environment.begin(write=True)
    for index in range(2000):
        transaction.put(str(index).encode(), b"x" * 100, db=database._generations[0])
    print("null", flush=True)
    time.sleep(600)


if __name__ == "__main__":
    telemetry = InMemoryTelemetry()
    telemetry.instrument()
    for action, seed, upstream in map(json.loads, sys.stdin):
        if action == "hold":
            hold_write_lock()
        elif action == "fork" and (pid := os.fork()):
            assert os.waitpid(pid, 0)[1] == 0
            continue
        print(json.dumps(send_call(seed, upstream)), flush=True)
        if action == "fork":
            os._exit(0)
