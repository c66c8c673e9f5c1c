import re
import sys

from tests.cli.commands import run_in_process, run_in_subprocess


def test_version_and_help(capsys):
    assert re.fullmatch(r"provider-drift \d+\.\d+\S*\n", run_in_process(capsys, "--version").stdout)
    assert run_in_process(capsys).status == 2
    for command in ("demo", "run", "probe"):
        assert run_in_process(capsys, command, "--help").stdout.startswith(f"usage: provider-drift {command}")


def test_help_imports_no_subcommand():
    script = "import sys, provider_drift.cli as cli\ntry: cli.main(['--help'])\nfinally: print(*sys.modules)"
    modules = set(run_in_subprocess("-c", script, command=[sys.executable]).stdout.split())
    assert "provider_drift.cli.options" in modules
    assert not {"openai", "rich", "provider_drift.cli.demo", "provider_drift.cli.probe"} & modules
