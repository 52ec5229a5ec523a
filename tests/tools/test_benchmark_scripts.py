"""The scripts in tools/benchmarks import only names that exist."""

import ast
import runpy

import pytest

from support.cli import ROOT

DIRECTORY = ROOT / "tools" / "benchmarks"


@pytest.mark.parametrize("script", sorted(DIRECTORY.glob("*.py")), ids=lambda path: path.name)
def test_script_imports_resolve(script, monkeypatch):
    monkeypatch.syspath_prepend(DIRECTORY)
    assert runpy.run_path(str(script))["__doc__"]
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):  # includes imports in functions
        if isinstance(node, ast.ImportFrom) and node.module.startswith("paceloop"):
            exec(ast.unparse(node), {})
