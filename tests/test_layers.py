"""Imports point one way. Those that exist only for the type checker do not count."""

import ast

import pytest
from support import ROOT

import llmhelper

PACKAGE = ROOT / "llmhelper"
LAYERS = [
    "providers.usage",
    "__version__ arguments errors extras lazy redaction runtime text yaml_file",
    "providers store",
    "config tokens",
    "engine",
    "builder helper many parsers partial result stream",
    "data flags inspection testing",
    "tools search benchmark",
    "cli __init__ __main__",
]


def layer(module):
    heights = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
    if module in llmhelper.__all__:
        return heights["helper"]
    return heights[module if module in heights else module.partition(".")[0]]


def imported(node, package):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.level:
        start = [*package[: len(package) - node.level + 1], *filter(None, [node.module])]
        if PACKAGE.joinpath(*start).is_dir() and len(start) < 2 and start != ["tools"]:
            yield from (".".join([*start, alias.name]) for alias in node.names)
        else:
            yield ".".join(start)
    for child in ast.iter_child_nodes(node):
        yield from imported(child, package)


def imports():
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for target in imported(ast.parse(path.read_text(encoding="utf-8")), parts[:-1]):
            yield ".".join(parts), target


def test_no_module_imports_from_above():
    found = list(imports())
    assert ("engine.execute", "store.slot") in found
    assert [(module, target) for module, target in found if layer(target) > layer(module)] == []


@pytest.mark.parametrize("package", ["search", "benchmark"])
def test_built_on_the_public_builder_alone(package):
    """Besides it they share only plumbing, which knows nothing of requests, models or records."""
    plumbing = {"arguments", "data", "errors", "redaction", "runtime", "text"}
    used = {target for module, target in imports() if module.startswith(package)} - set(llmhelper.__all__)
    inside = {target for target in used if target.partition(".")[0] not in {package, *plumbing}}
    assert inside == {"engine.progress"}
