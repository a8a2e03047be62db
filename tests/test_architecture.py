"""Imports point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import medlit

LAYERS = ["core", "imaging", "datasets", "methods", "evaluation", "training", "runs", "studies"]
FORBIDDEN = {
    "imaging": {"torch"},
    "methods": {"fastai", "medlit.datasets", "medlit.imaging"},
    "evaluation": {"torch", "fastai", "medlit.methods"},
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    root = Path(medlit.__file__).parent
    banned = {f"medlit.{later}" for later in [*LAYERS[LAYERS.index(layer) + 1 :], "cli"]} | FORBIDDEN.get(layer, set())
    files = list((root / layer).rglob("*.py"))
    assert files
    for file in files:
        package = ".".join(file.relative_to(root.parent).parts[:-1])
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                names = [resolve_name("." * node.level + (node.module or ""), package)]
            assert not [name for name in names for ban in banned if f"{name}.".startswith(f"{ban}.")], file
