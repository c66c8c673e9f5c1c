"""The suite's isolation from the shell's environment variables."""

import json
import os
import subprocess
import sys

from tests.support.scripts import PROJECT_ROOT


def test_conftest_clears_shell_variables_before_importing_the_library(tmp_path):
    cleared_names = [
        "OTEL_PROPAGATORS",
        "OPENAI_BASE_URL",
        "GW_KEY",
        "PROVIDER_DRIFT_PRICES",
        "https_proxy",
        "NO_COLOR",
    ]
    kept_names = ["PROVIDER_DRIFT_NO_SKIPS", "PROVIDER_DRIFT_TOOLS"]
    variables = dict.fromkeys([*cleared_names, *kept_names, "PROVIDER_DRIFT_HISTORY_STORE"], "invalid")
    source = (
        "import json, os, sys, tests.conftest\n"
        "assert 'provider_drift' not in sys.modules\n"
        "print(json.dumps(dict(os.environ)))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", source],
        cwd=PROJECT_ROOT,
        env=os.environ | variables | {"TMPDIR": str(tmp_path)},
    )
    environment = json.loads(output)
    assert [name for name in cleared_names + kept_names if name in environment] == kept_names
    assert environment["PROVIDER_DRIFT_HISTORY_STORE"] == "memory"
    assert [environment["XDG_RUNTIME_DIR"]] == [str(path) for path in tmp_path.iterdir()]
