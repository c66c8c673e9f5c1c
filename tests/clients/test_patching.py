"""Installing and removing the wrappers on the `openai` base clients."""

import pytest
import wrapt
from openai._base_client import AsyncAPIClient, SyncAPIClient

import provider_drift
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion
from tests.support.telemetry import InMemoryTelemetry


def test_uninstrument_restores_the_original_methods():
    original_methods = [dict(vars(client_class)) for client_class in (SyncAPIClient, AsyncAPIClient)]
    for _ in range(2):
        InMemoryTelemetry().instrument()
        assert vars(SyncAPIClient)["request"] is not original_methods[0]["request"]
        send_chat(create_client(build_json_response(build_completion())))
        provider_drift.uninstrument()
    for client_class, methods in zip((SyncAPIClient, AsyncAPIClient), original_methods, strict=True):
        assert all(vars(client_class)[name] is method for name, method in methods.items())


@pytest.mark.parametrize("name", ["request", "_process_response"])
def test_inner_wrapper_receives_the_client_instance(monkeypatch, name):
    def record_instance(wrapped, instance, args, kwargs):
        instances.append(instance)
        return wrapped(*args, **kwargs)

    client_class, instances, telemetry = SyncAPIClient, [], InMemoryTelemetry()
    monkeypatch.setattr(client_class, name, wrapt.FunctionWrapper(vars(client_class)[name], record_instance))
    telemetry.instrument()
    send_chat(client := create_client(build_json_response(build_completion())))
    provider_drift.uninstrument()
    assert (instances, len(telemetry.spans)) == ([client], 1)


@pytest.mark.parametrize("method_name", ["request", "_process_response"])
def test_unsupported_signature_disables_instrumentation(monkeypatch, caplog, method_name):
    monkeypatch.setattr(AsyncAPIClient, method_name, lambda self, unknown_parameter: None)
    telemetry = InMemoryTelemetry()
    telemetry.instrument()
    telemetry.instrument()
    assert send_chat(create_client(build_json_response(build_completion()))).id == "c-1"
    assert (telemetry.spans, len(caplog.records)) == ((), 1)
