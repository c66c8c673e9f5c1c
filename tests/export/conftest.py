"""Export configurations for the multi-process tests."""

from typing import NamedTuple

import pytest

from tests.support.otlp import GRPC, HTTP, OtlpReceiver
from tests.support.scripts import SET_GLOBAL_PROVIDERS

USE_PRIVATE_PIPELINE = ""


class ExportSetup(NamedTuple):
    receiver: OtlpReceiver
    setup_source: str
    environment: dict


@pytest.fixture(
    params=[
        pytest.param((USE_PRIVATE_PIPELINE, GRPC, "delta"), id="private-grpc-delta"),
        pytest.param((SET_GLOBAL_PROVIDERS, HTTP, "cumulative"), id="global-http-cumulative"),
    ]
)
def export_setup(request, runner):
    """Cover each pipeline, protocol and temporality once."""
    provider_source, protocol, temporality = request.param
    environment = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality}
    return ExportSetup(
        runner.start_receiver(protocol), f"provider_drift.instrument(); {provider_source}", environment
    )
