import ast
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(wb.__file__).parent
ORDER = [
    *("numerics", "model", "symbolic", "codegen", "experiment", "logs", "certify"),
    *("explore", "learn", "export", "assess", "studies", "report", "cli"),
]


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


def backward_imports(paths, later):
    prefixes = tuple(f"workbench.{name}." for name in later)
    trees = {str(path.relative_to(ROOT)): ast.parse(path.read_text(encoding="utf-8")) for path in paths}
    found = ((path, name) for path, tree in trees.items() for name in imported(ast.walk(tree)))
    return [(path, name) for path, name in found if f"{name}.".startswith(prefixes)]


@pytest.mark.parametrize("package", ORDER[:-1])
def test_imports_run_one_way(package):
    assert backward_imports((ROOT / package).rglob("*.py"), ORDER[ORDER.index(package) + 1 :]) == []


def test_the_modules_beside_the_packages_import_none_of_them():
    assert backward_imports(set(ROOT.glob("*.py")) - {ROOT / "__main__.py"}, ORDER) == []


def test_every_public_name_loads_and_is_documented():
    for name in wb.__all__:
        assert getattr(wb, name).__doc__, name
