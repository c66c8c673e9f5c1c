"""The README's sample output, and the links between pages."""

import re
import subprocess
import sys

import pytest

from tests.support.scripts import PROJECT_ROOT

PAGES = sorted(
    path for pattern in ("*.md", "docs/*.md", "examples/*/*.md") for path in PROJECT_ROOT.glob(pattern)
)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT_ROOT)))
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_readme_excerpt_matches_the_example_output():
    readme = (PROJECT_ROOT / "README.md").read_text()
    module, excerpt = re.search(
        r"`python -m (examples\.\S+)`.*?```text\n(.*?) \.\.\.\n```", readme, re.S
    ).groups()
    assert excerpt in subprocess.check_output([sys.executable, "-m", module], cwd=PROJECT_ROOT, text=True)
