"""Imports go in one direction: up the table of docs/architecture.md."""

import ast
import graphlib
import re

from helpers import ROOT

PACKAGE = ROOT / "keras_plastic"
ORDER = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)


def imported(path):
    """Imports inside functions count too."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


def imported_packages(path):
    names = imported(path)
    return {name.split(".")[1] for name in names if name.startswith("keras_plastic.")} & set(ORDER)


def test_the_table_lists_every_package():
    assert sorted(ORDER) == sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


def test_a_package_imports_only_from_those_above_it():
    wrong = [
        f"{path.relative_to(ROOT)} imports {other}"
        for place, package in enumerate(ORDER)
        for path in (PACKAGE / package).rglob("*.py")
        for other in imported_packages(path) & set(ORDER[place + 1 :])
    ]
    assert wrong == []


def test_only_the_formats_lie_at_the_root_and_any_package_may_import_them():
    assert imported_packages(PACKAGE / "formats.py") == {"_base"}
    assert sorted(path.name for path in PACKAGE.glob("*.py")) == ["__init__.py", "formats.py"]


def test_no_files_import_each_other_in_a_circle():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
        if path.name != "__init__.py"
    }
    graph = {name: set(imported(path)) & set(files) for name, path in files.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises for a circle
    backends = "keras_plastic._engine._backends"
    assert order.index(f"{backends}._backend") < order.index(f"{backends}._tensorflow")


def test_no_package_imports_from_the_private_modules_of_another():
    wrong = [
        f"{path.relative_to(ROOT)} imports {name}"
        for package in ORDER
        for path in (PACKAGE / package).rglob("*.py")
        for name in imported(path)
        if name.startswith("keras_plastic.")
        and name.split(".")[1] != package
        and any(re.match("_[a-z]", part) for part in name.split(".")[2:])
    ]
    assert wrong == []
