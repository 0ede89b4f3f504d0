"""Imports point down the layout only."""

import ast
from pathlib import Path

import holdstill

LAYERS = [
    {"__main__"},
    {"cli"},
    {"workflows"},
    {"__init__", "api"},
    {"report"},
    {"training"},
    {"correction"},
    {"networks", "metrics"},
    {"physics"},
    {"io"},
    {"scan"},
    {"errors", "results", "startup", "__version__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = f"{prefix}{alias.name}.__init__".split(".")
                if package == "holdstill":
                    yield part


def test_no_module_imports_from_a_layer_above_its_own():
    root = Path(holdstill.__file__).parent
    upwards = [
        (path.relative_to(root).as_posix(), part)
        for path in root.rglob("*.py")
        for part in imported_parts(path)
        if DEPTH[part] < DEPTH[path.relative_to(root).parts[0].removesuffix(".py")]
    ]
    assert upwards == []
