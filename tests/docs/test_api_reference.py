"""docs/api.md lists every public name, and nothing that the code lacks or spells otherwise."""

import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from eqsat import dsl

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
each_module = pytest.mark.parametrize(
    "module", ["eqsat", "eqsat.dsl", "eqsat.extraction", "eqsat.backends"]
)


def listed(module):
    """Each name in the first column of the module's tables, with its signature or ""."""
    section = PAGE.partition(f"\n## {module}\n")[2].partition("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    return dict(re.findall(r"`([\w.]+)(\(.*?\))?`", cells))


def signature(value):
    is_op = isinstance(value, type) and issubclass(value, dsl.Tensor)
    found = value.signature if is_op else inspect.signature(value)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


@each_module
def test_every_public_name_has_a_row(module):
    assert {name for name in listed(module) if "." not in name} == set(
        import_module(module).__all__
    )


@each_module
def test_each_row_agrees_with_the_code(module):
    # These are set on each tensor or program, and not on its class.
    fields = {"Tensor.type", "Tensor.operands", "Program.functions"}
    fields |= {"DType.bits", "DType.bytes", "DType.is_float"}
    for name, written in listed(module).items():
        if name not in fields:
            value = reduce(getattr, name.split("."), import_module(module))
            if written or inspect.isfunction(value):
                assert name + written == name + signature(value)


@pytest.mark.parametrize("name", ["Span", "Box", "Spread", "Padding", "Einsum", "IndexMap"])
def test_every_method_of_an_attribute_has_a_row(name):
    attribute = getattr(dsl, name)
    members = set(vars(attribute)) - set(inspect.get_annotations(attribute))
    assert {f"{name}.{m}" for m in members if m[0] != "_"} <= set(listed("eqsat.dsl"))


def test_the_examples_hold():
    examples = re.findall(r"`(\w+\([^`]* == [^`]*)`", PAGE)
    assert examples and all(eval(example, dict(vars(dsl))) for example in examples)
