"""The programs in examples/causes."""

import subprocess
import sys

import pytest

from tests.support.scripts import PROJECT_ROOT


@pytest.mark.parametrize(
    "cause", sorted(path.stem for path in PROJECT_ROOT.glob("examples/causes/[a-z]*.py"))
)
def test_example_reports_its_cause_and_no_waste_after_the_fix(cause):
    result = subprocess.run(
        [sys.executable, "-m", f"examples.causes.{cause}"], cwd=PROJECT_ROOT, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    output_before_fix, output_after_fix = result.stdout.split("With the fix")
    assert f"    {cause}" in output_before_fix
    assert "hit rate" in output_after_fix
    assert "waste        about" not in output_after_fix
