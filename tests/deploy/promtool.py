"""Writes and runs a test file for `promtool test rules`."""

import yaml

from tests.support import processes

from . import config_files
from .series import MODEL_LABELS, build_series


class RuleTest:
    """Input series and expected results, evaluated by `run_promtool()`."""

    def __init__(self, promtool, directory):
        self._promtool = promtool
        self._path = directory / "test.yaml"
        self.series = {}
        self.expression_tests = []
        self.alert_tests = []

    def add_calls(self, calls, last_minute, **scrape_options):
        self.series |= build_series(calls, last_minute, **scrape_options)

    def expect_query(self, minutes, query, samples):
        """Expect `samples`, a list of (labels, value), at each of `minutes`, to six decimal places."""
        expected = [
            {
                "labels": "{" + ",".join(f'{label}="{text}"' for label, text in labels.items()) + "}",
                "value": round(value * 1e6),
            }
            for labels, value in samples
        ]
        self.expression_tests += [
            {"expr": f"round(({query}) * 1e6)", "eval_time": f"{minute}m", "exp_samples": expected}
            for minute in minutes
        ]

    def expect_recorded(self, minutes, **expected_by_rule):
        """Expect each recording rule's value for `MODEL_LABELS`. `None` means no sample."""
        for name, value in expected_by_rule.items():
            self.expect_query(
                minutes, f"model:provider_drift_{name}:15m", [] if value is None else [(MODEL_LABELS, value)]
            )

    def expect_by_cause(self, minute, name, **expected_by_cause):
        samples = [
            (MODEL_LABELS | {"provider_drift_miss_cause": cause}, value)
            for cause, value in expected_by_cause.items()
        ]
        self.expect_query([minute], f"model_cause:provider_drift_{name}:15m", samples)

    def expect_firing(self, minutes, *alerts):
        """Expect exactly `alerts` to be firing at each of `minutes`."""
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        self.expect_query(minutes, query, [({"alertname": alert}, 1) for alert in alerts])

    def expect_description(self, minute, name, description):
        rule = config_files.load_alerts()[name]
        alert = {
            "exp_labels": MODEL_LABELS | rule["labels"],
            "exp_annotations": rule["annotations"] | {"description": description},
        }
        self.alert_tests.append({"eval_time": f"{minute}m", "alertname": name, "exp_alerts": [alert]})

    def expect_panel(self, minute, title, value):
        (query,) = config_files.load_panel_queries()[title]
        self.expect_query([minute], query, [] if value is None else [({}, value)])

    def run_promtool(self):
        assert self.expression_tests
        series = [
            {"series": name, "values": " ".join("_" if value is None else f"{value:f}" for value in values)}
            for name, values in self.series.items()
        ]
        test = {
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": self.expression_tests,
            "alert_rule_test": self.alert_tests,
        }
        self._path.write_text(yaml.safe_dump({"rule_files": [str(config_files.RULES)], "tests": [test]}))
        processes.run_command(self._promtool, "test", "rules", self._path)
