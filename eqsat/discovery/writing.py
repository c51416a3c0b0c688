"""The text of a rule that was found, and of a file of them."""

from __future__ import annotations

import ast
import hashlib
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from eqsat.discovery.search import Form
from eqsat.discovery.spelling import is_in_range, whole_side
from eqsat.discovery.terms import Formula, Term
from eqsat.rewrite.numerics import Numerics
from eqsat.rewrite.rule import Rule

_WIDTH = 100
_IMPORTS = "import numpy as np\n\nfrom eqsat.dsl import numpy_rule\n"
_NAMES, _LETTERS = "abcde", "ijklmnpqr"
_WORDS = {"dot": "product", "mul": "product", "add": "sum", "sub": "difference", "div": "quotient"}
_ON_INTEGERS = {"argument", "add", "sub", "mul", "square", "neg", "sum", "dot", "cumsum", "take"}
_ON_INTEGERS |= {"literal", "size", "band", "range", "where", "number"}


@dataclass(frozen=True)
class Draft:
    name: str
    arguments: tuple[str, ...]
    shapes: str
    left: str
    right: str
    numerics: Numerics
    types: str

    def text(self, doc: str = "") -> str:
        used = {node.id for node in ast.walk(ast.parse(self.right)) if isinstance(node, ast.Name)}
        options = [f"lambda {', '.join(self.arguments)}: {self.left}", f'"{self.shapes}"']
        options += [f'numerics="{self.numerics}"'] * (self.numerics != "strict")
        options.append(f'types="{self.types}"')
        head = f"@numpy_rule({', '.join(options)})"
        if len(head) > _WIDTH:
            head = "@numpy_rule(\n" + "".join(f"    {option},\n" for option in options) + ")"
        taken = ", ".join(name for name in self.arguments if name in used)
        body = f'    """{doc}"""\n' * bool(doc) + f"    return {self.right}\n"
        return f"{head}\ndef {self.name}({taken}):\n{body}"

    def rule(self) -> Rule:
        names: dict[str, Rule] = {}
        exec(compile(f"{_IMPORTS}\n{self.text()}", f"<{self.name}>", "exec"), names)
        return names[self.name]


def drafts(formula: Formula, form: Form) -> list[Draft]:
    """For all the element types that it may hold for, and then for the program's alone."""
    names = _NAMES[: len(formula.arguments)]
    first = next(name for name, a in zip(names, formula.arguments) if a.kind == "number")
    fields = {f"a{k}": name for k, name in enumerate(names)} | {"dtype": f"{first}.dtype"}
    letters: dict[int, str] = {}
    for name, argument in zip(names, formula.arguments):
        for axis, group in enumerate(argument.dims):
            letters |= {
                dim: _LETTERS[len({*letters, *group[:k]})]
                for k, dim in enumerate(group)
                if dim not in letters
            }
            if len(group) == 1:
                fields.setdefault(
                    f"n{group[0]}", f"{name}.shape[{axis}]" if axis else f"len({name})"
                )
    for take in (t for t in form.term.parts() if t.op == "take" and not is_in_range(t, formula)):
        dim = formula.dims[take.detail]  # An empty table has no row to clip an index to.
        letters[dim] = f"({letters[dim].strip('(+1)')}+1)"
    shapes = ",".join(
        "".join(
            letters[g[0]] if len(g) == 1 else f"({'*'.join(letters[d] for d in g)})" for g in a.dims
        )
        + f":{a.dtype}" * (a.kind != "number")
        for a in formula.arguments
    )
    left, right = (
        ast.unparse(ast.parse(source.format(**fields))).replace("'", '"')
        for source in (formula.source, whole_side(form.term, formula))
    )
    # A rule of the user's takes the place of any other of its name, so no two may share one.
    digest = hashlib.sha256(f"{left} {shapes} {right}".encode()).hexdigest()[:4]
    name = f"{_words(formula.term)}_{digest}"
    options = dict.fromkeys([_types(formula, form), formula.dtype.name])
    return [
        Draft(name, tuple(names), shapes, left, right, form.numerics, types) for types in options
    ]


def _words(term: Term) -> str:
    inner = max(term.args, key=lambda arg: len(list(arg.parts())), default=term)
    ops = [term.op, *[inner.op] * (inner.op != "argument" and inner is not term)]
    return "_of_".join(_WORDS.get(op, op) for op in ops)


def _types(formula: Formula, form: Form) -> str:
    if not formula.dtype.is_float:
        return "integer"
    numbers = [t for side in (formula.term, form.term) for t in side.parts() if t.kind == "number"]
    is_whole = all(t.op != "literal" or t.detail % 1 == 0 for t in numbers)
    is_ring = is_whole and all(t.op in _ON_INTEGERS for t in numbers)
    # A 16-bit float may overflow or lose all its digits where the program's type does not.
    floats = dict.fromkeys([formula.dtype.name, "f32", "f64"])
    return ",".join(sorted(floats)) + ",integer" * is_ring


def commented(text: str) -> str:
    return textwrap.fill(
        " ".join(text.split()), _WIDTH, initial_indent="# ", subsequent_indent="# "
    )


def rule_file(rules: Sequence[str]) -> str:
    if not rules:
        return '"""`eqsat rules discover` found no rule."""\n\n__all__ = []\n'
    doc = '"""Found by `eqsat rules discover`. Each saving is with the rules above it in use."""'
    return "\n\n".join([f"{doc}\n\n{_IMPORTS}", *rules])
