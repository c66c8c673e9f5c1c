"""Paths and loaders for the deployment files and their PromQL queries."""

import json
import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
COLLECTOR_CONFIG = ROOT / "collector-config.yaml"
COMPOSE = ROOT / "deploy/compose.yaml"
PROMETHEUS_CONFIG = ROOT / "deploy/prometheus/prometheus.yaml"
RULES = ROOT / "deploy/prometheus/rules.yaml"
DASHBOARD = ROOT / "deploy/grafana/dashboard.json"
ALERTMANAGER_CONFIG = ROOT / "deploy/alertmanager/alertmanager.yaml"
BACKENDS_PAGE = ROOT / "docs/backends.md"
DOC_PAGES = (ROOT / "docs/monitoring.md", ROOT / "docs/runbook.md")


def load_yaml(path):
    return yaml.safe_load(path.read_text())


def load_rules():
    return [rule for group in load_yaml(RULES)["groups"] for rule in group["rules"]]


def load_alerts():
    return {rule["alert"]: rule for rule in load_rules() if "alert" in rule}


def load_dashboard():
    return json.loads(DASHBOARD.read_text())


def load_panels():
    return [panel for panel in load_dashboard()["panels"] if panel["type"] != "row"]


def load_panel_queries(**variable_values):
    """Return each panel's expressions by title. A variable not in `variable_values` is set to "All"."""
    values = {
        variable["name"]: variable.get("allValue") for variable in load_dashboard()["templating"]["list"]
    }
    values |= {"__range_s": 3600} | variable_values
    return {
        panel["title"]: [
            re.sub(
                r"\$(?:([a-z]+)|\{(\w+)\})", lambda match: str(values[match[1] or match[2]]), target["expr"]
            )
            for target in panel["targets"]
        ]
        for panel in load_panels()
    }


def load_documented_queries():
    return [
        query for page in DOC_PAGES for query in re.findall(r"```promql\n(.*?)```", page.read_text(), re.S)
    ]
