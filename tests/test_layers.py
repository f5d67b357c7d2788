"""Each layer imports only earlier ones, and importing the package has no side effects."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cldiff

PACKAGE = Path(cldiff.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
ROWS = PAGE.split("| Layer | Job |\n|---|---|\n")[1].split("\n\n")[0].splitlines()
# Whatever is not listed comes after all of these.
LAYERS = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in reversed(ROWS)]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imports(node):
    """Yield the dotted names that code imports when it runs, so not those for annotations."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "a relative import would escape these checks"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


@pytest.fixture(scope="module")
def edges():
    """Every import, as the importing file's layer, the file and the parts of the imported name."""
    paths = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    return [
        (path.parts[0].removesuffix(".py"), str(path), name.split("."))
        for path in paths
        for name in imports(ast.parse((PACKAGE / path).read_text(encoding="utf-8")))
    ]


def test_layers_import_only_earlier_ones(edges):
    assert RANKS.keys() <= {path.stem for path in PACKAGE.iterdir()}
    backward = [
        (file, ".".join(name))
        for layer, file, name in edges
        if name[0] == "cldiff" and layer in RANKS
        if RANKS.get([*name, ""][1], len(LAYERS)) > RANKS[layer]
    ]
    assert not backward


def test_only_the_runtime_imports_pyopencl(edges):
    assert {layer for layer, _, name in edges if name[0] == "pyopencl"} == {"runtime"}


def test_nothing_imports_another_framework(edges):
    assert not [file for _, file, name in edges if name[0] in ("torch", "jax")]


def test_importing_touches_no_driver_and_no_other_framework():
    script = """
import sys, pyopencl
del pyopencl.get_platforms
import cldiff
cldiff.nn.functional.relu, cldiff.optim.SGD, cldiff.autograd.grad, cldiff.errors.OpenCLError
print(*{"torch", "jax", "mpi4py"} & sys.modules.keys())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True)
    assert output.strip() == ""
