"""Rules of the source that import-linter does not hold."""

import ast
import re
from collections import Counter
from pathlib import Path
from pkgutil import resolve_name

import pytest

import posbias
from posbias.registry import TASKS

TREES = {path: ast.parse(path.read_text()) for path in Path(posbias.__file__).parent.rglob("*.py")}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_on_self(node):
            yield node.attr


def is_on_self(node):
    return ast.unparse(node.value) in ("self", "cls", "super()")


def crossings(tree, ours):
    """A subclass may use the private names of its base, and other libraries' private names are not ours."""
    foreign = ours - set(defined(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("posbias"):
            yield from (alias.name for alias in node.names if is_private(alias.name))
        elif isinstance(node, ast.Attribute) and node.attr in foreign and not is_on_self(node):
            yield node.attr


def test_no_private_name_crosses_a_module():
    ours = {name for tree in TREES.values() for name in defined(tree) if is_private(name)}
    assert list(crossings(ast.parse("from posbias.a import _b\nresult._summary"), ours)) == ["_b", "_summary"]
    assert {path.name: found for path, tree in TREES.items() if (found := list(crossings(tree, ours)))} == {}


@pytest.mark.parametrize("path", [p for p in TREES if p.stem == "command"], ids=lambda p: p.parent.name)
def test_a_command_only_wires_and_never_measures(path):
    imported = {node.module for node in ast.walk(TREES[path]) if isinstance(node, ast.ImportFrom)}
    called = {node.attr for node in ast.walk(TREES[path]) if isinstance(node, ast.Attribute)}
    assert not any(name.startswith(("torch", "transformers")) for name in imported) and "measure" not in called


def imported_by(folder):
    trees = (tree for path, tree in TREES.items() if folder(path))
    return {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}


def test_no_code_outside_the_tasks_knows_a_kind_of_task():
    kinds = {f"posbias.accuracy.tasks.{name}" for name in (*TASKS, "picking")}
    assert imported_by(lambda path: path.parent.name == "tasks") & kinds
    assert not imported_by(lambda path: path.parent.name != "tasks") & kinds


def test_a_reader_never_sees_a_run():
    imported = imported_by(lambda path: "readers" in path.parts)
    assert "posbias.runs.logbook" in imported and "posbias.runs.run" not in imported


def test_no_two_classes_share_a_name():
    classes = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in classes.items() if count > 1 and not is_private(name)] == []


@pytest.mark.parametrize("folder", ["benchmarks", "scripts"])
def test_what_the_benchmarks_and_scripts_import_or_patch_exists(folder):
    """No test runs them, so a name that has moved would otherwise go unnoticed."""
    names = set()
    for path in (Path(__file__).parents[1] / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Constant):
                names.add(str(node.value))
    ours = [name for name in names if re.fullmatch(r"(posbias|tests)(\.\w+)+", name)]
    assert ours and all(resolve_name(name) is not None for name in ours)
