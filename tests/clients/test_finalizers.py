"""A stream that is closed early or garbage-collected is recorded once."""

import asyncio
import gc
import threading

import pytest
from opentelemetry.sdk.trace import SpanProcessor

import provider_drift
from tests.support.assertions import assert_call_abandoned
from tests.support.client_libraries import CLIENT_LIBRARIES
from tests.support.clients import open_stream
from tests.support.payloads import build_events
from tests.support.scripted_server import HOLD


@pytest.mark.parametrize("event_count", [0, 2])
@pytest.mark.parametrize("action", ["close twice", "drop", "drop in a cycle", "uninstrument"])
def test_abandoned_stream_is_recorded_once(telemetry, event_count, action):
    stream = open_stream()
    for _ in range(event_count):
        next(stream)
    if action == "close twice":
        stream.close()
        stream.close()
    elif action == "uninstrument":
        provider_drift.uninstrument()
        assert len(list(stream)) == len(build_events()) - event_count
    else:
        stream.cycle = stream if "cycle" in action else None
        del stream
        gc.collect()
    assert_call_abandoned(telemetry)


@pytest.mark.parametrize("event_count", [0, 2])
@pytest.mark.parametrize("action", ["close", "drop"])
def test_abandoned_async_stream_is_recorded_once(telemetry, event_count, action):
    async def run_call():
        stream = await open_stream(is_async=True)
        for _ in range(event_count):
            await anext(stream)
        if action == "close":
            await stream.close()
        del stream
        for iteration in range(20):
            gc.collect(2 if iteration % 10 == 0 else 0)
            await asyncio.sleep(0)
        assert_call_abandoned(telemetry)

    asyncio.run(run_call())


@pytest.mark.parametrize("in_cycle", [False, True])
def test_finalizer_does_not_deadlock_on_a_span_processor_lock(telemetry, in_cycle):
    lock = threading.Lock()

    class LockingProcessor(SpanProcessor):
        def on_end(self, span):
            assert lock.acquire(timeout=10)
            lock.release()
            ending_threads.append(threading.current_thread())

    ending_threads = []
    telemetry.tracer_provider.add_span_processor(LockingProcessor())
    stream = open_stream()
    next(stream)
    stream.cycle = stream if in_cycle else None
    with lock:
        del stream
        gc.collect()
    assert_call_abandoned(telemetry)
    assert len(ending_threads) == 1
    assert ending_threads != [threading.current_thread()]


def test_stream_left_as_the_event_loop_ends_causes_no_asyncio_error(telemetry, server, caplog):
    async def leave_stream():
        async for event in await CLIENT_LIBRARIES["openai"].send_request(server.url, True, stream=True):
            if event.choices[0].finish_reason:
                break

    server.add_stream([*CLIENT_LIBRARIES["openai"].build_chunks(), HOLD])
    asyncio.run(leave_stream())
    provider_drift.uninstrument()
    assert (len(telemetry.spans), [record for record in caplog.records if record.name == "asyncio"]) == (
        1,
        [],
    )
