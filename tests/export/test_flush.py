"""`flush()`, AWS Lambda, and exports that are large."""

import json
import signal

from tests.support.assertions import assert_counted_once, get_instance_ids
from tests.support.otlp import GRPC


def test_killed_process_loses_nothing_after_flush_or_on_lambda(runner):
    receiver = runner.start_receiver()
    source = """
        import os, signal

        def call_and_kill(model, flush=lambda: True):
            provider_drift.instrument()
            send_request(model)
            list(send_request(model, stream=True))
            assert flush()
            signal.raise_signal(signal.SIGKILL)

        def flushed():
            call_and_kill("flushed", provider_drift.flush)

        def on_lambda():
            os.environ["AWS_LAMBDA_FUNCTION_NAME"] = "function"
            call_and_kill("lambda")

        def elsewhere():
            call_and_kill("elsewhere")

        run_in_forks(flushed, on_lambda, elsewhere)
    """
    output = runner.run(source, receiver, OTEL_BSP_SCHEDULE_DELAY="inf")
    assert set(json.loads(output).values()) == {-signal.SIGKILL}
    assert_counted_once(receiver, {"flushed": 2, "lambda": 2})


def test_flush_reports_a_timeout_and_each_failure_once(runner):
    source = """
        provider_drift.instrument()
        print(provider_drift.flush())
        record_call()
        print(provider_drift.flush(timeout=0.01), provider_drift.flush(30), provider_drift.flush(30))
    """
    receiver = runner.start_receiver(accepted_signals=["metrics"], latency_seconds=0.1)
    assert runner.run(source, receiver, warning_count=1).split()[:4] == ["True", "False", "False", "True"]


def test_burst_is_exported_in_full_although_that_outlasts_the_flush_timeout(runner):
    receiver = runner.start_receiver(latency_seconds=0.25)
    runner.run("provider_drift.instrument()\nfor _ in range(5000): record_call()", receiver)
    assert receiver.get_call_counts() == (5000, 5000, 5000)


def test_metrics_larger_than_the_grpc_message_limit_are_split(runner):
    receiver = runner.start_receiver(GRPC)
    source = """
        import itertools

        provider_drift.instrument()
        for indexes in itertools.product(range(5), range(8), range(8)):
            record_call(*(f"{index}{'\\U0001f600' * 199}" for index in indexes))
        assert provider_drift.flush(60)
    """
    runner.run(source, receiver, OTEL_TRACES_EXPORTER="none")
    assert receiver.get_call_counts() == (0, 320, 320)
    assert sum(request.ByteSize() for request in receiver.received["metrics"]) > 2 * 4 * 2**20


def test_unrelated_processes_with_one_instance_id_keep_separate_counters(runner):
    receiver = runner.start_receiver()
    source = """
        provider_drift.instrument()
        record_call("private")
        provider_drift.uninstrument()
        provider_drift.instrument(meter_provider=create_meter_provider())
        record_call("app")
    """
    instance_id = "0b9f3c1e-5a7d-4e2b-9c64-1f8a2d7e6b30"  # has the form of a generated ID
    for _ in range(2):
        runner.run(source, receiver, OTEL_RESOURCE_ATTRIBUTES=f"service.instance.id={instance_id}")
    assert_counted_once(receiver, {"private": 2, "app": 2})
    assert all(each.startswith(instance_id) for each in get_instance_ids(receiver))


def test_unrelated_processes_without_an_instance_id_keep_separate_counters(runner):
    receiver = runner.start_receiver()
    source = """
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.resources import Resource

        reader = PeriodicExportingMetricReader(OTLPMetricExporter())
        provider_drift.instrument(meter_provider=MeterProvider([reader], Resource({"service.name": "shop"})))
        record_call("app")
    """
    for _ in range(2):
        runner.run(source, receiver)
    assert_counted_once(receiver, {"app": 2})
