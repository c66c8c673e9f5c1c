"""Runs the ClickHouse query of docs/backends.md on chdb, over spans that the library emitted."""

import json
import re

import openai
import pytest

from provider_drift.simulator import published
from tests.support import clients, payloads

from . import config_files

# The columns of the Collector's ClickHouse exporter that the query reads, with their types.
CREATE_TABLE = """
CREATE TABLE otel_traces (Timestamp DateTime64(9), SpanAttributes Map(LowCardinality(String), String))
ENGINE = Memory
"""


def format_row(span, age_seconds=0):
    attributes = {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in span.attributes.items()
    }
    return json.dumps(
        {"Timestamp": f"{span.start_time / 1e9 - age_seconds:.9f}", "SpanAttributes": attributes}
    )


def test_documented_query_returns_upstream_count_and_hit_rate(telemetry, tmp_path):
    chdb_session = pytest.importorskip("chdb.session")
    with (
        published.create_gateway(time_scale=0) as gateway,
        openai.OpenAI(base_url=gateway.base_url, api_key="unused") as client,
    ):
        for messages in published.build_conversations():
            clients.send_chat(client, model=published.MODEL, messages=messages, stream=True)
    completion = payloads.build_completion(usage=payloads.build_usage(cached_tokens=None))
    clients.send_chat(clients.create_client(clients.build_json_response(completion)), model="unreported")
    telemetry.tracer_provider.get_tracer(__name__).start_span("GET /").end()
    rows = [*map(format_row, telemetry.spans), format_row(telemetry.spans[0], age_seconds=16 * 60)]

    (query,) = re.findall(r"```sql\n(WITH .*?)```", config_files.BACKENDS_PAGE.read_text(), re.S)
    with chdb_session.Session(str(tmp_path)) as session:
        session.query(CREATE_TABLE)
        session.query("INSERT INTO otel_traces FORMAT JSONEachRow\n" + "\n".join(rows))
        results = map(json.loads, session.query(query, "JSONEachRow").data().splitlines())
    assert sorted(results, key=lambda row: row["model"]) == [
        {"model": published.MODEL, "upstreams": 9, "hit_rate": 0.2},
        {"model": "unreported", "upstreams": None, "hit_rate": None},
    ]
