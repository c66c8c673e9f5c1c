"""`ProviderDriftInstrumentor`, the `BaseInstrumentor` entry point."""

import provider_drift
from provider_drift import ProviderDriftInstrumentor
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion
from tests.support.telemetry import InMemoryTelemetry


def test_instrumentor_shares_state_with_the_module_functions():
    telemetry, instrumentor = InMemoryTelemetry(), ProviderDriftInstrumentor()
    for uninstrument in (provider_drift.uninstrument, instrumentor.uninstrument):
        instrumentor.instrument(
            tracer_provider=telemetry.tracer_provider,
            meter_provider=telemetry.meter_provider,
            logger_provider=None,
        )
        assert instrumentor.is_instrumented_by_opentelemetry
        send_chat(create_client(build_json_response(build_completion())))
        uninstrument()
        assert not instrumentor.is_instrumented_by_opentelemetry
        send_chat(create_client(build_json_response(build_completion())))
    assert len(telemetry.spans) == telemetry.get_total("calls") == 2


def test_invalid_variable_is_logged_under_auto_instrumentation(monkeypatch, caplog):
    monkeypatch.setenv("PROVIDER_DRIFT_REQUEST_DETAILS", "maybe")
    ProviderDriftInstrumentor().instrument(skip_dep_check=True)
    assert not ProviderDriftInstrumentor().is_instrumented_by_opentelemetry
    assert "PROVIDER_DRIFT_REQUEST_DETAILS" in caplog.text
