"""Autofix through each client library, sync and async, on real connections."""

import asyncio
import copy

import pytest

import provider_drift
from provider_drift._analysis.rules import CacheRule
from provider_drift.simulator import Gateway, Prices, Upstream
from tests.clients.test_all_clients import all_libraries, make_call
from tests.rewrite.workloads import build_chat
from tests.support.assertions import join_finalizer_threads
from tests.support.messages import DOCUMENT, build_turns, build_user_message

pytestmark = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
MESSAGES = [build_user_message(DOCUMENT), *build_turns(3)[1:]]
RULES = {"*": CacheRule(stops="markers")}
GROUP, APPLIED = "provider_drift.autofix.group", "provider_drift.autofix.applied"
BOTH, NEITHER = (True, True), (False, False)


@pytest.fixture
def send_call(telemetry, server, library, is_async):
    telemetry.instrument(autofix=True, cache_rules=RULES)

    def send_call(*error_messages, is_served=True, stream=False):
        for message in error_messages:
            server.add_json({"error": {"code": 400, "message": message}}, 400)
        if is_served:
            server.add_stream(library.build_chunks()) if stream else server.add_json(library.build_body())
        asyncio.run(make_call(library, server.url, is_async, messages=MESSAGES, stream=stream))
        join_finalizer_threads()

    return send_call


def list_additions(server):
    return [("x-session-id" in headers, b"cache_control" in body) for headers, body in server.requests]


@all_libraries
def test_conversation_reads_each_previous_turn_on_one_upstream(telemetry, library, is_async):
    telemetry.instrument(autofix=True, cache_rules=RULES)
    upstreams = [Upstream(name, needs_marker=True, prices=Prices(cache_write=1.25)) for name in "AB"]
    turns = [body["messages"][1:] for body in build_chat(0, first_tokens=2000)]
    original = copy.deepcopy(turns)
    with Gateway(upstreams, schedule="AB") as gateway:
        for messages in turns:
            asyncio.run(
                make_call(library, gateway.anthropic_base_url, is_async, messages=messages, stream=True)
            )
    join_finalizer_threads()
    assert turns == original
    assert [call.read_tokens for call in gateway.log[2:]] == [call.input_tokens for call in gateway.log[1:-1]]
    attributes = telemetry.last_attributes
    assert (attributes[GROUP], attributes[APPLIED]) == ("treatment", ("affinity", "markers"))


@all_libraries
def test_holdout_and_default_send_the_bytes_of_the_app(telemetry, server, send_call):
    telemetry.instrument(autofix=True, autofix_holdout=1, cache_rules=RULES)
    send_call()
    assert (telemetry.last_attributes[GROUP], telemetry.last_attributes.get(APPLIED)) == ("holdout", None)
    telemetry.instrument(cache_rules=RULES)
    send_call()
    assert GROUP not in telemetry.last_attributes
    provider_drift.uninstrument()
    send_call()
    assert server.requests[0] == server.requests[1] == server.requests[2]


@all_libraries
@pytest.mark.parametrize(
    ("message", "stream", "expected_additions"),
    [
        ("Unknown field cache_control", True, (True, False)),
        ("X-Session-Id is not allowed", False, (False, True)),
        ("Bad request", False, (True, False)),
    ],
)
def test_rejected_addition_is_withdrawn(telemetry, server, send_call, message, stream, expected_additions):
    send_call(message, stream=stream)
    attributes = telemetry.last_attributes
    assert (attributes[GROUP], attributes.get(APPLIED), attributes.get("error.type")) == (
        "treatment",
        None,
        None,
    )
    send_call(stream=stream)
    assert list_additions(server) == [BOTH, NEITHER, expected_additions]
    provider_drift.uninstrument()
    send_call(stream=stream)
    assert server.requests[1] == server.requests[-1]
    assert len(telemetry.spans) == 2


@all_libraries
def test_error_of_the_apps_own_request_withdraws_nothing(server, send_call):
    with pytest.raises(Exception, match="second"):
        send_call("first", "second", is_served=False)
    send_call()
    assert list_additions(server) == [BOTH, NEITHER, BOTH]


@all_libraries
def test_failure_in_a_rewriter_sends_the_original(telemetry, server, send_call, monkeypatch, internal_errors):
    monkeypatch.setattr("provider_drift._rewrite.markers.MarkerWriter.add_markers", None)
    send_call()
    assert list_additions(server) == [NEITHER]
    assert telemetry.last_attributes["gen_ai.usage.input_tokens"] == 2000
    assert [type(error) for error in internal_errors] == [TypeError]
    internal_errors.clear()
