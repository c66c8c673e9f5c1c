"""Observing a response neither changes it nor retains it."""

import gc
import itertools
import pickle
import tracemalloc

import openai
import pytest

from tests.support.clients import ChunkedBody, build_stream_response, create_client, httpx
from tests.support.payloads import MESSAGES, build_event, build_events, encode_events


def test_response_keeps_its_types_and_is_not_read_ahead(telemetry):
    body = ChunkedBody(encode_events(build_events()))
    stream = create_client(httpx.Response(200, stream=body)).chat.completions.create(
        model="m", messages=MESSAGES, stream=True
    )
    assert (type(stream), type(stream.response), body.read_count) == (openai.Stream, httpx.Response, 0)
    next(stream)
    assert body.read_count == 1
    list(stream)
    assert body.closed
    assert stream.response.elapsed.total_seconds() >= 0
    assert pickle.loads(pickle.dumps(stream.response)).status_code == 200


def measure_retained_bytes(word_count, prompt):
    first_chunk, word_chunk, *last_chunks = encode_events(
        [build_events()[0], build_event({"content": " word"}), *build_events()[-2:]]
    )
    copies = (bytes(memoryview(word_chunk)) for _ in range(word_count))
    client = create_client(build_stream_response(itertools.chain([first_chunk], copies, last_chunks)))
    tracemalloc.start()
    try:
        stream = client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": prompt}], stream=True
        )
        for _ in range(word_count):
            next(stream)
        gc.collect()
        filters = [tracemalloc.Filter(True, pattern) for pattern in ("*/provider_drift/*", __file__)]
        snapshot = tracemalloc.take_snapshot().filter_traces(filters)
    finally:
        tracemalloc.stop()
    stream.close()
    return sum(trace.size for trace in snapshot.traces)


@pytest.mark.parametrize("character", ["x", "é"])
def test_open_stream_retains_neither_chunks_nor_prompt(telemetry, character):
    measure_retained_bytes(1, "warm up")
    assert measure_retained_bytes(2000, character * 1_000_000) < 32_000
