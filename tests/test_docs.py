"""Every example in the docs runs, and every relative link resolves."""

import re
import shlex
import shutil
from importlib import resources
from pathlib import Path

import matplotlib
import pytest

import kernfill

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, run_cli):
    shutil.copy(resources.files("kernfill.datasets") / "penguins.csv", ".")
    text = page.read_text(encoding="utf-8")
    namespace = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            for line in re.findall("^kernfill (.*)", code, re.M):
                assert run_cli(*shlex.split(line))[0] == 0, line
    for path, anchor in re.findall(r"\]\(([^)#:]+)#?([^)]*)\)", text):
        target = page.parent / path
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_citation_and_changelog_contain_the_current_version():
    version = kernfill.__version__
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
