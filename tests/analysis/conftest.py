"""An instrumented client and a simulated gateway that share an adjustable clock."""

import contextlib
import time

import openai
import pytest

from provider_drift.simulator import Gateway, Upstream
from tests.support.clients import send_chat


class SimulatedApp:
    def __init__(self, telemetry, gateway, advance_clock):
        self.telemetry, self.gateway, self.advance_clock = telemetry, gateway, advance_clock
        self.client = openai.OpenAI(base_url=gateway.base_url, api_key="key", max_retries=0)

    def send_messages(self, *messages, **arguments):
        """Make one chat call and return its miss cause, or None if it has none."""
        send_chat(self.client, messages=list(messages), **arguments)
        return self.get_miss_attribute("cause")

    def get_miss_attribute(self, name):
        return self.telemetry.last_attributes.get(f"provider_drift.miss.{name}")


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that moves `time.time` and `time.perf_counter` forward by `seconds`."""
    offset_seconds = 0.0
    real_time, real_perf_counter = time.time, time.perf_counter
    monkeypatch.setattr(time, "time", lambda: real_time() + offset_seconds)
    monkeypatch.setattr(time, "perf_counter", lambda: real_perf_counter() + offset_seconds)

    def add_offset(seconds):
        nonlocal offset_seconds
        offset_seconds += seconds

    return add_offset


@pytest.fixture
def start_app(telemetry, advance_clock):
    """Return a function that starts a gateway with `upstreams` and returns its `SimulatedApp`."""
    with contextlib.ExitStack() as exit_stack:

        def create_app(*upstreams, schedule=()):
            gateway = Gateway(upstreams or [Upstream("A")], schedule=schedule, clock=time.perf_counter)
            return SimulatedApp(telemetry, exit_stack.enter_context(gateway), advance_clock)

        yield create_app
