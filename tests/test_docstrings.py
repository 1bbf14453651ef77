"""Every public name documents its parameters and its result, with an example that runs."""

import doctest
import inspect
import re
import subprocess
import sys

import matplotlib
import pytest

import kernfill as kf
from kernfill.diagnostics.profile import Profile
from kernfill.evaluation.comparison import Comparison
from kernfill.pooling.result import Pooled
from kernfill.tabular.results import ResultTable

matplotlib.use("agg")
RESULT_CLASSES = [Comparison, Pooled, Profile, ResultTable]


def collect_public_objects():
    """Map qualified names to kernfill's exported callables and their public methods."""
    modules = kf, kf.datasets, kf.kernels
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    objects = [item for item in exported if callable(item)] + RESULT_CLASSES
    for owner in list(filter(inspect.isclass, objects)):
        methods = inspect.getmembers(owner, inspect.isroutine)
        objects += [method for name, method in methods if not name.startswith("_")]
    by_name = {f"{getattr(item, '__module__', '')}.{item.__qualname__}": item for item in objects}
    return {name: item for name, item in by_name.items() if name.startswith("kernfill.")}


def parse_sections(item):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(item) or "", flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("name", collect_public_objects())
def test_docstring_is_complete_and_its_example_runs(name, tmp_path, monkeypatch):
    item = collect_public_objects()[name]
    sections = parse_sections(item)
    text = inspect.getdoc(item)
    assert not re.search(r"^\s*\{[\w, ]+\}$", text, re.M), "a placeholder was not expanded"
    if item not in [*RESULT_CLASSES, kf.DataWarning]:  # Users do not construct these.
        signature = inspect.signature(item)
        entries = re.findall(r"^\**(\w[\w, ]*?)(?: :.*)?$", sections.get("Parameters", ""), re.M)
        documented = {parameter for entry in entries for parameter in entry.split(", ")}
        assert documented == set(signature.parameters) - {"self"}
        if not inspect.isclass(item) and signature.return_annotation is not None:
            assert "Returns" in sections
    assert ">>>" in sections.get("Examples", "")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    assert not runner.run(example).failed


def test_expand_docstring_accepts_stripped_docstrings():
    code = "from kernfill.tabular.docstrings import expand_docstring\n"
    code += "@expand_docstring()\ndef f():\n '{X}'"
    assert subprocess.run([sys.executable, "-OO", "-c", code], check=False).returncode == 0
