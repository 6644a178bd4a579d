import ast
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(wb.__file__).parent
ORDER = ["model", "symbolic", "codegen", "experiment", "certify", "explore", "learn", "studies", "report", "cli"]
STUDIES_BUILD_ON = {"workbench.report.page", "workbench.files"}


def imported(nodes):
    """The dotted name of everything that these statements import."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_has_its_place_in_the_order():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(ORDER)


@pytest.mark.parametrize("package", ORDER[:-1])
def test_imports_run_one_way(package):
    later = tuple(f"workbench.{name}." for name in ORDER[ORDER.index(package) + 1 :])
    for path in (ROOT / package).rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        backward = {name for name in imported(ast.walk(tree)) if f"{name}.".startswith(later)}
        if package == "studies":  # a result loads its own layout when it is shown
            on_loading = {name.rpartition(".")[0] for name in backward & set(imported(tree.body))}
            backward = (on_loading - STUDIES_BUILD_ON) | {name for name in backward if ".cli" in name}
        assert not backward, path


def test_every_public_name_loads_and_is_documented():
    for name in wb.__all__:
        assert getattr(wb, name).__doc__, name
