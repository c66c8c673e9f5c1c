"""Starts the real servers from the deployment files, overriding only addresses and intervals."""

import contextlib
import json
import sys
import threading
from dataclasses import dataclass

import yaml

from tests.support import processes

from . import config_files


@dataclass(frozen=True)
class Prometheus:
    address: str

    def call_api(self, path, **parameters):
        response = processes.get_json(f"http://{self.address}/api/v1/{path}", **parameters)
        assert "warnings" not in response
        return response["data"]

    def query_values(self, query):
        return [float(sample["value"][1]) for sample in self.call_api("query", query=query)["result"]]


@contextlib.contextmanager
def run_prometheus(executable, directory, config, *options):
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = processes.reserve_address()
    with processes.start_process(
        processes.require_executable(executable),
        f"--config.file={directory / 'prometheus.yaml'}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address={address}",
        "--log.level=warn",
        *options,
    ):
        server = Prometheus(address)
        processes.wait_until_passes(lambda: server.query_values("up"))
        yield server


def start_prometheus(executable, directory, target, alertmanager_address, extra_rules=()):
    config = config_files.load_yaml(config_files.PROMETHEUS_CONFIG)
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager_address]}]
    config["rule_files"] = [str(config_files.RULES), "extra-rules.yaml"]
    (directory / "extra-rules.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "extra", "rules": list(extra_rules)}]})
    )
    # The defaults delay the first scrape by 5 seconds, and an alert that found no Alertmanager by a minute.
    options = ("--scrape.discovery-reload-interval=100ms", "--rules.alert.resend-delay=1s")
    return run_prometheus(executable, directory, config, *options)


@contextlib.contextmanager
def start_alertmanager(directory):
    """Yield Alertmanager's address, and a list that receives the lines that the example webhook prints."""
    executable = processes.require_executable("alertmanager")
    address, webhook_address = processes.reserve_address(), processes.reserve_address()
    config = config_files.load_yaml(config_files.ALERTMANAGER_CONFIG)
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    config["receivers"][0]["webhook_configs"][0]["url"] = f"http://{webhook_address}/"
    (directory / "alertmanager.yaml").write_text(yaml.safe_dump(config))
    webhook_script = config_files.ROOT / "examples/web_app_webhook.py"
    with (
        processes.start_process(
            sys.executable, webhook_script, f"--port={webhook_address.split(':')[1]}", use_pipes=True
        ) as webhook,
        processes.start_process(
            executable,
            f"--config.file={directory / 'alertmanager.yaml'}",
            f"--storage.path={directory / 'data'}",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        ),
    ):
        notifications = []
        threading.Thread(target=notifications.extend, args=[webhook.stdout], daemon=True).start()
        processes.wait_for_listener(webhook_address)
        processes.wait_for_listener(address)
        yield address, notifications


def _format_config_option(config):
    """Return a `--config` option for `config`, with internal metrics disabled: they bind port 8888."""
    config.setdefault("service", {})["telemetry"] = {"metrics": {"level": "none"}}
    return f"--config=yaml:{json.dumps(config)}"


@contextlib.contextmanager
def start_jaeger():
    """Yield Jaeger's OTLP and query addresses. Its default configuration would bind fixed ports."""
    otlp_address, query_address, query_grpc_address = [processes.reserve_address() for _ in range(3)]
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": otlp_address}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 10_000}}}},
            "jaeger_query": {
                "storage": {"traces": "memory"},
                "http": {"endpoint": query_address},
                "grpc": {"endpoint": query_grpc_address},
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
        },
    }
    # Otherwise Jaeger sends traces of its own queries to port 4317.
    with processes.start_process(
        processes.require_executable("jaeger"),
        _format_config_option(config),
        OTEL_TRACES_SAMPLER="always_off",
    ):
        processes.wait_for_listener(otlp_address)
        yield otlp_address, query_address


@contextlib.contextmanager
def start_collector(jaeger_otlp_address):
    """Yield the Collector's OTLP gRPC, OTLP HTTP and scrape addresses."""
    grpc_address, http_address, scrape_address = addresses = [processes.reserve_address() for _ in range(3)]
    overrides = {
        "receivers": {
            "otlp": {"protocols": {"grpc": {"endpoint": grpc_address}, "http": {"endpoint": http_address}}}
        },
        "connectors": {"span_metrics": {"metrics_flush_interval": "1s"}},
        "exporters": {"prometheus": {"endpoint": scrape_address}},
    }
    command = (
        processes.require_executable("otelcol"),
        f"--config={config_files.COLLECTOR_CONFIG}",
        _format_config_option(overrides),
    )
    with processes.start_process(*command, JAEGER_ENDPOINT=jaeger_otlp_address):
        for address in addresses:
            processes.wait_for_listener(address)
        yield addresses
