"""Static checks of the deployment files, which need no traffic, Grafana or Docker engine."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.redis_server import start_redis

from . import config_files


@pytest.fixture(scope="module")
def services():
    """Return the services of compose.yaml, as validated and resolved by Docker Compose."""
    options = ("--file", config_files.COMPOSE, "--profile=example")
    return json.loads(
        processes.run_command(
            processes.require_executable("docker-compose"), *options, "config", "--format=json"
        )
    )["services"]


def test_compose_pins_every_image(services):
    images = [service["image"] for service in services.values() if "build" not in service]
    assert images
    assert [image for image in images if not re.fullmatch(r".+:v?\d+\.\d+\.\d+", image)] == []


def test_dockerfile_uses_the_project_python_version():
    python_version = (config_files.ROOT / ".python-version").read_text().strip()
    assert f"\nFROM python:{python_version}." in (config_files.ROOT / "deploy/Dockerfile").read_text()


def test_compose_publishes_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }


def test_compose_alertmanager_has_no_gossip_listener(services):
    assert "--cluster.listen-address=" in services["alertmanager"]["command"]


def test_compose_valkey_is_bounded_and_not_persistent(services):
    redis = pytest.importorskip("redis")
    assert services["app"]["environment"]["PROVIDER_DRIFT_HISTORY_STORE"] == "redis://valkey:6379"
    executable, *options = services["valkey"]["command"]
    with (
        start_redis(*options, executable=executable) as (address, _),
        redis.from_url(f"redis://{address}") as client,
    ):
        assert client.config_get("maxmemory", "maxmemory-policy", "save", "appendonly") == {
            "maxmemory": str(256 * 2**20),
            "maxmemory-policy": "allkeys-lru",
            "save": "",
            "appendonly": "no",
        }


def test_compose_mounts_and_copies_files_that_exist(services):
    mounted_paths = [
        Path(volume["source"]) for service in services.values() for volume in service.get("volumes", ())
    ]
    context = Path(services["app"]["build"]["context"])
    dockerfile = (context / services["app"]["build"]["dockerfile"]).read_text()
    copied_paths = [
        context / name for names in re.findall(r"^COPY (.+) \S+$", dockerfile, re.M) for name in names.split()
    ]
    assert mounted_paths
    assert copied_paths
    assert [path for path in mounted_paths + copied_paths if not path.exists()] == []


@pytest.mark.parametrize("promtool", ["promtool2", "promtool"])
def test_prometheus_config_and_rules_are_valid(promtool):
    output = processes.run_command(
        processes.require_executable(promtool),
        "check",
        "config",
        "--lint-fatal",
        config_files.PROMETHEUS_CONFIG,
    )
    assert f"{len(config_files.load_rules())} rules found" in output


@pytest.mark.parametrize(
    ("variables", "expected_host"), [({}, "127.0.0.1"), ({"COLLECTOR_HOST": "0.0.0.0"}, "0.0.0.0")]
)
def test_collector_binds_loopback_unless_collector_host_is_set(variables, expected_host):
    resolved_config = processes.run_command(
        processes.require_executable("otelcol"),
        "print-config",
        "--config",
        config_files.COLLECTOR_CONFIG,
        **variables,
    )
    for port in (4317, 4318, 8889):
        assert f"endpoint: {expected_host}:{port}" in resolved_config


def test_dashboard_json_matches_generator_output():
    pytest.importorskip("grafana_foundation_sdk")
    assert (
        json.loads(processes.run_command(sys.executable, config_files.DASHBOARD.with_suffix(".py")))
        == config_files.load_dashboard()
    )


def test_dashboard_uses_the_datasource_variable():
    datasource_variable, *variables = config_files.load_dashboard()["templating"]["list"]
    assert (datasource_variable["type"], datasource_variable["query"]) == ("datasource", "prometheus")
    assert {element["datasource"]["uid"] for element in variables + config_files.load_panels()} == {
        f"${{{datasource_variable['name']}}}"
    }


@pytest.mark.parametrize("name", config_files.load_alerts())
def test_alert_links_to_its_runbook_section(name):
    page, anchor = config_files.load_alerts()[name]["annotations"]["runbook_url"].split("#")
    assert anchor == name.lower()
    assert f"\n## {name}\n" in (config_files.ROOT / page).read_text()
