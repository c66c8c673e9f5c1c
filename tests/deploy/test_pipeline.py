"""End-to-end export from an app through the Collector to Jaeger and to Prometheus 2 and 3."""

import contextlib
import json
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from provider_drift._telemetry import names
from provider_drift.simulator import Gateway, published
from tests.cli.commands import run_in_process
from tests.support import processes
from tests.support.redis_server import start_redis

from . import config_files, servers

WORKER_SCRIPT = Path(__file__).with_name("worker.py")
EXAMPLES_DIRECTORY = config_files.ROOT / "examples"


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    # ProviderDrift with a short `for` duration. test_rules.py tests the original 30 minutes.
    short_alert = config_files.load_alerts()["ProviderDrift"] | {"for": "1s", "alert": "ProviderDriftShort"}
    with contextlib.ExitStack() as exit_stack:
        jaeger_otlp_address, jaeger_address = exit_stack.enter_context(servers.start_jaeger())
        grpc_address, http_address, scrape_address = exit_stack.enter_context(
            servers.start_collector(jaeger_otlp_address)
        )
        alertmanager_address, notifications = exit_stack.enter_context(
            servers.start_alertmanager(tmp_path_factory.mktemp("alertmanager"))
        )
        prometheus_servers = [
            exit_stack.enter_context(
                servers.start_prometheus(
                    executable,
                    tmp_path_factory.mktemp(executable),
                    scrape_address,
                    alertmanager_address,
                    [short_alert],
                )
            )
            for executable in ("prometheus2", "prometheus")
        ]
        yield SimpleNamespace(
            grpc_address=grpc_address,
            http_address=http_address,
            jaeger_address=jaeger_address,
            prometheus_servers=prometheus_servers,
            notifications=notifications,
        )


@pytest.fixture
def gateway():
    with published.create_gateway(time_scale=0.01) as gateway:
        yield gateway


def build_export_variables(job, address, interval_ms=500):
    return {
        "OTEL_SERVICE_NAME": job,
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
        "OTEL_METRIC_EXPORT_INTERVAL": str(interval_ms),
        "OTEL_BSP_SCHEDULE_DELAY": str(interval_ms),
    }


def send_call(worker, call_index):
    print(call_index, file=worker.stdin, flush=True)
    assert worker.stdout.readline()


def wait_for_values(backends, query, *expected):
    def check_results():
        for server in backends.prometheus_servers:
            assert server.query_values(query) == pytest.approx(list(expected)), query

    processes.wait_until_passes(check_results)


def wait_for_recorded(backends, job, **expected_by_rule):
    for name, value in expected_by_rule.items():
        wait_for_values(backends, f'model:provider_drift_{name}:15m{{job="{job}"}}', value)


def wait_for_traces(backends, job, call_log):
    def check_results():
        for upstream in {call.upstream for call in call_log}:
            parameters = {"service": job, "tags": json.dumps({names.UPSTREAM: upstream})}
            traces = processes.get_json(f"http://{backends.jaeger_address}/api/traces", **parameters)["data"]
            tags = [tag for trace in traces for span in trace["spans"] for tag in span["tags"]]
            response_ids = [tag["value"] for tag in tags if tag["key"] == names.RESPONSE_ID]
            assert sorted(response_ids) == sorted(call.id for call in call_log if call.upstream == upstream)

    processes.wait_until_passes(check_results)


def test_published_run_from_two_workers_is_exported_to_every_backend(backends, gateway):
    job = "published"
    command = (sys.executable, WORKER_SCRIPT, gateway.base_url)
    # With this interval, exiting_worker exports only at exit.
    grpc_variables = build_export_variables(job, backends.grpc_address, interval_ms=3_600_000) | {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"
    }
    with (
        processes.start_process(*command, use_pipes=True, **grpc_variables) as exiting_worker,
        processes.start_process(
            *command, use_pipes=True, **build_export_variables(job, backends.http_address)
        ) as running_worker,
    ):
        for call_index in range(published.CALL_COUNT):
            send_call((exiting_worker, running_worker)[call_index % 2], call_index)
        exiting_worker.stdin.close()
        assert exiting_worker.wait(30) == 0

        call_log = gateway.log
        input_tokens = sum(call.input_tokens for call in call_log)
        total_tokens = input_tokens + sum(call.output_tokens for call in call_log)
        wait_for_recorded(backends, job, measured_calls=20, upstreams=9, hit_rate=0.2, coverage=1)
        wait_for_recorded(backends, job, span_measured_calls=20, span_upstreams=9, span_hit_rate=0.2)
        wait_for_recorded(
            backends,
            job,
            cached_share=sum(call.read_tokens for call in call_log) / input_tokens,
            cost_per_million_tokens=1e6 * sum(call.cost for call in call_log) / total_tokens,
        )
        wait_for_values(
            backends, f'count(group by (instance) (provider_drift_calls_total{{job="{job}"}}))', 2
        )
        wait_for_traces(backends, job, call_log)

        for call_index in range(published.CALL_COUNT):
            send_call(running_worker, call_index)
        wait_for_recorded(backends, job, measured_calls=40)
        wait_for_drift_alert(backends, job)


def test_span_metrics_count_only_model_call_spans(backends):
    job = "traces-only"
    upstream = 'A "quoted" {{ name }}\\'
    provider = TracerProvider(resource=Resource({"service.name": job}))
    provider.add_span_processor(
        SimpleSpanProcessor(OTLPSpanExporter(f"http://{backends.http_address}/v1/traces"))
    )
    tracer = provider.get_tracer(__name__)
    tracer.start_span("GET /").end()
    for outcome in ("hit", "miss", "unreported"):
        tracer.start_span("chat", attributes={names.UPSTREAM: upstream, names.OUTCOME: outcome}).end()
    provider.shutdown()

    wait_for_recorded(backends, job, span_upstreams=1, span_hit_rate=0.5)
    start_time = f'provider_drift_start_time_seconds{{job="{job}", collector_instance_id!=""}}'
    wait_for_values(backends, f"count(abs(time() - {start_time}) < 120)", 1)
    wait_for_values(backends, f'sum(provider_drift_span_calls_total{{job="{job}"}})', 3)
    wait_for_values(
        backends, f"sum(provider_drift_span_calls_total{{provider_drift_upstream={json.dumps(upstream)}}})", 3
    )

    def check_unrelated_span():
        assert processes.get_json(
            f"http://{backends.jaeger_address}/api/traces", service=job, operation="GET /"
        )["data"]

    processes.wait_until_passes(check_unrelated_span)


def serve_example_traffic(backends, gateway, job, worker_count=2, client_count=1, **variables):
    pytest.importorskip("flask")
    pytest.importorskip("gunicorn")
    address = processes.reserve_address()
    command = (
        sys.executable,
        "-m",
        "gunicorn",
        f"--chdir={EXAMPLES_DIRECTORY}",
        f"--bind={address}",
        f"--workers={worker_count}",
        "--preload",  # all workers are then ready at the first request
        "--no-control-socket",
    )
    variables |= build_export_variables(job, backends.http_address) | {"GATEWAY_URL": gateway.base_url}
    with (
        processes.start_process(*command, "web_app:app", **variables),
        ThreadPoolExecutor(client_count) as executor,
    ):
        processes.wait_for_listener(address)
        script = EXAMPLES_DIRECTORY / "web_app_traffic.py"
        options = (f"--url=http://{address}/chat", "--conversations=12", "--pause=0")
        runs = [
            executor.submit(processes.run_command, sys.executable, script, *options)
            for _ in range(client_count)
        ]
        for run in runs:
            run.result()
    wait_for_recorded(backends, job, measured_calls=len(gateway.log))


def wait_for_drift_alert(backends, job):
    wait_for_values(backends, f'ALERTS{{job="{job}", alertname="ProviderDrift", alertstate="pending"}}', 1)
    wait_for_values(
        backends, f'ALERTS{{job="{job}", alertname="ProviderDriftShort", alertstate="firing"}}', 1
    )


@pytest.mark.parametrize(("store", "client_count"), [("local", 8), ("memory", 4)])
def test_drift_across_eight_workers_is_reported(backends, tmp_path, capsys, store, client_count):
    job = f"eight-workers-{store}"
    variables = {"PROVIDER_DRIFT_HISTORY_STORE": store, "XDG_RUNTIME_DIR": str(tmp_path)}
    # These three cache. Reported costs reveal no cache-read rate for an upstream that never hits.
    with Gateway(published.UPSTREAMS[:3], seed=published.SEED, time_scale=0.01) as gateway:
        serve_example_traffic(backends, gateway, job, worker_count=8, client_count=client_count, **variables)
    start_times = f'provider_drift_start_time_seconds{{job="{job}", collector_instance_id=""}}'
    wait_for_values(backends, f"count(abs(time() - {start_times}) < 120)", 8)
    wait_for_drift_alert(backends, job)

    url = backends.prometheus_servers[-1].address
    report = run_in_process(capsys, "report", "--prometheus-url", url, "--job", job, "--json").json
    totals = report["totals"]
    waste_ratio = totals["waste_usd"] / sum(call.waste for call in gateway.log)
    token_ratio = totals["missed_tokens"] / sum(call.missed_tokens for call in gateway.log)
    print(f"{store}: {waste_ratio=:.3f} {token_ratio=:.3f}")
    assert totals["cost_usd"] == pytest.approx(sum(call.cost for call in gateway.log))
    if store == "local":
        assert (waste_ratio, token_ratio) == pytest.approx((1, 1), abs=0.1)
    else:
        assert "unattributed" in {cause["name"] for cause in report["causes"]}


def test_example_app_sends_a_notification_and_every_panel_query_returns_data(backends, gateway):
    pytest.importorskip("redis")
    job = "drifting"
    with start_redis(executable="valkey-server") as (valkey_address, _):
        variables = {
            "PROVIDER_DRIFT_HISTORY_STORE": f"redis://{valkey_address}",
            "OTEL_RESOURCE_ATTRIBUTES": "service.version=1.2",
            "PROVIDER_DRIFT_AUTOFIX": "markers",  # assigns the groups, and changes nothing for this model
            "PROVIDER_DRIFT_AUTOFIX_HOLDOUT": "0.5",
        }
        serve_example_traffic(backends, gateway, job, **variables)
    wait_for_drift_alert(backends, job)
    for name in ("upstream:provider_drift_gain:15m", "target_info"):
        wait_for_values(backends, f'group({name}{{job="{job}", service_version="1.2"}})', 1)

    def check_notification():
        prefix = f"ProviderDriftShort is firing. {published.MODEL} at 127.0.0.1 ({job}): "
        lines = [line for line in backends.notifications if line.startswith(prefix)]
        assert lines
        return lines[0]

    notification = processes.wait_until_passes(check_notification)
    assert notification.endswith(" Runbook: docs/runbook.md#providerdrift\n")
    # The alert can fire before the last call.
    waste_usd = float(re.search(r"wasted about \$([\d.]+) in", notification)[1])
    assert 0 < waste_usd < 1.1 * sum(call.waste for call in gateway.log)

    queries_by_panel = config_files.load_panel_queries(job=job)
    call_counts = Counter(call.upstream for call in gateway.log)
    wait_for_values(backends, *queries_by_panel["Upstreams, worst model"], len(call_counts))
    wait_for_values(backends, *queries_by_panel["Spend"], sum(call.cost for call in gateway.log))
    wait_for_values(backends, *queries_by_panel["Spend by version"], sum(call.cost for call in gateway.log))
    (share_query,) = queries_by_panel["Share of calls by upstream"]
    wait_for_values(
        backends,
        f"sort({share_query})",
        *sorted(count / call_counts.total() for count in call_counts.values()),
    )

    queries = [
        query for panel in queries_by_panel.values() for query in panel
    ] + config_files.load_documented_queries()
    for server in backends.prometheus_servers:
        # The simulated gateway bills correctly, so only the overcharge queries are empty.
        assert [
            query for query in queries if bool(server.query_values(query)) == ("overcharge" in query)
        ] == []
        assert {
            rule["health"] for group in server.call_api("rules")["groups"] for rule in group["rules"]
        } == {"ok"}


def test_example_app_does_not_drift_when_pinned(backends, gateway):
    job = "pinned"
    serve_example_traffic(backends, gateway, job, PIN="alder")
    wait_for_recorded(backends, job, upstreams=1, hit_rate=59 / 60, lost_to_drift=0)
    wait_for_values(backends, f'ALERTS{{job="{job}"}}')
