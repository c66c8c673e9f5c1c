"""Black-box suites in ../shared/checks, outside the repository."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.client_libraries import OFFLINE_ENVIRONMENT, import_client
from tests.support.scripts import PROJECT_ROOT

CHECKS_DIRECTORY = PROJECT_ROOT.parent / "shared" / "checks"
TOOLS_DIRECTORY = Path(os.environ.get("PROVIDER_DRIFT_TOOLS", Path.home() / ".cache/provider-drift"))
FAULT_SCRIPTS = sorted(f"faults/{path.name}" for path in CHECKS_DIRECTORY.glob("faults/[a-z]*_*.py"))
COVERED_CLIENTS = [
    "openai",
    "openai-agents",
    "anthropic",
    *(
        f"anthropic-{name}"
        for name in ("async", "beta", "helpers", "openrouter", "traced", "bedrock", "vertex")
    ),
    *(f"litellm-{route}{mode}" for route in ("openai", "openrouter", "anthropic") for mode in ("", "-async")),
    "litellm-router-openai",
    "litellm-router-openrouter",
    "langchain-openai",
    "langchain-anthropic",
    "openrouter",
    "openrouter-async",
    "pydantic-ai-openrouter",
    "pydantic-ai-anthropic",
]


def assert_check_passes(script, arguments, expected_last_line, **variables):
    if not (CHECKS_DIRECTORY / script).exists():
        pytest.skip(f"../shared/checks/{script} does not exist")
    result = subprocess.run(
        [sys.executable, CHECKS_DIRECTORY / script, *arguments],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | OFFLINE_ENVIRONMENT | variables,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert expected_last_line in (None, *result.stdout.splitlines()[-1:])
    assert "provider-drift ignored" not in result.stderr


@pytest.mark.parametrize(
    ("script", "arguments", "expected_last_line"),
    [
        ("replay.py", [], "200/200 recordings right"),
        (
            "replay.py",
            [CHECKS_DIRECTORY.parent / "recordings" / "gateway_cases.jsonl"],
            "13/13 recordings right",
        ),
        ("miss_cases.py", [], "29/29 cases passed"),
        ("transparency.py", ["provider_drift"], "30/30 scenarios hold"),
    ],
    ids=["replay", "gateway_cases", "miss_cases", "transparency"],
)
def test_outside_check_passes(script, arguments, expected_last_line):
    assert_check_passes(script, arguments, expected_last_line)


@pytest.mark.parametrize("script", FAULT_SCRIPTS or ["faults"])
def test_fault_is_not_reproduced(script):
    import_client("celery")
    assert_check_passes(script, [], None)


def test_messages_recordings_pass():
    import_client("anthropic")
    recordings_path = CHECKS_DIRECTORY.parent / "recordings" / "messages.jsonl"
    assert_check_passes("replay_messages.py", [recordings_path], "74/74 recordings passed")


def test_clients_and_frameworks_are_covered():
    import_client("langchain_anthropic")
    assert_check_passes("client_coverage.py", COVERED_CLIENTS, "24/24 clients passed")


def test_openrouter_0_is_covered():
    import_client("langchain_core")
    if not (directory := TOOLS_DIRECTORY / "openrouter-0").exists():
        pytest.skip("openrouter 0 is not installed; .ci/install-clients installs it")
    names = ["openrouter", "openrouter-async", "langchain-openrouter"]
    assert_check_passes("client_coverage.py", names, "3/3 clients passed", PYTHONPATH=str(directory))
