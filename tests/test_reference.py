"""The public names: which they are, that each is described, and that the reference lists them."""

import builtins
import importlib.util
import inspect
from pathlib import Path

import pytest

import cldiff
from docs import make_operations

SCRIPT = Path(__file__).parents[1] / "docs" / "make_reference.py"
specification = importlib.util.spec_from_file_location(SCRIPT.stem, SCRIPT)
reference = importlib.util.module_from_spec(specification)
specification.loader.exec_module(reference)


def test_every_public_name_has_a_docstring():
    assert not [
        f"{path}.{name}"
        for path, members in reference.sections()
        for name, member in members.items()
        if not reference.is_constant(member) and not reference.summary(member)
    ]


def test_the_reference_is_current():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.render()
    assert is_current, "run `python -m docs.make_reference`"


def test_the_page_of_operations_is_current():
    is_current = make_operations.PAGE.read_text(encoding="utf-8") == make_operations.render()
    assert is_current, "run `python -m docs.make_reference`"


@pytest.mark.parametrize("path", reference.MODULES.split())
def test_a_star_import_brings_only_public_names_and_hides_no_builtin(path):
    namespace = {}
    exec(f"from {path} import *", namespace)
    del namespace["__builtins__"]
    assert not namespace.keys() & vars(builtins).keys()
    others = namespace.keys() - reference.public_members(importlib.import_module(path)).keys()
    packages = ["cldiff.utils", "cldiff.utils.data.distributed"]
    assert {namespace[name].__name__ for name in others} <= {*reference.MODULES.split(), *packages}


def test_a_star_import_of_the_package_leaves_out_only_builtins():
    namespace = {}
    exec("from cldiff import *", namespace)
    left_out = {
        name
        for name, member in vars(cldiff).items()
        if not (name in namespace or name.startswith("_") or inspect.ismodule(member))
    }
    assert {"sum", "float", "compile"} <= left_out <= vars(builtins).keys()
