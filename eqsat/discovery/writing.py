"""The text of a rule that was found, and of a file of them."""

from __future__ import annotations

import ast
import hashlib
import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from eqsat.discovery.search import Form
from eqsat.discovery.spelling import is_in_range, whole_side
from eqsat.discovery.terms import Formula, Labels, Term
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
        quoted = json.dumps(doc, ensure_ascii=False)  # It has the unit of a user's cost model.
        return f'{head}\ndef {self.name}({taken}):\n    ""{quoted}""\n    return {self.right}\n'

    def rule(self) -> Rule:
        names: dict[str, Rule] = {}
        exec(compile(f"{_IMPORTS}\n{self.text()}", f"<{self.name}>", "exec"), names)
        return names[self.name]


def drafts(formula: Formula, form: Form) -> list[Draft]:
    """For all the element types that it may hold for, and then for the program's alone."""
    names = _NAMES[: len(formula.arguments)]
    first = next(name for name, a in zip(names, formula.arguments) if a.kind == "number")
    fields = {f"a{k}": name for k, name in enumerate(names)} | {"dtype": f"{first}.dtype"}
    for name, argument in zip(names, formula.arguments):
        for axis, (dim, *others) in enumerate(argument.dims):
            if not others:
                fields.setdefault(f"n{dim}", f"{name}.shape[{axis}]" if axis else f"len({name})")
    shapes = _shapes(formula, form)
    left, right = (
        ast.unparse(ast.parse(source.format(**fields))).replace("'", '"')
        for source in (formula.source, whole_side(form.term, formula))
    )

    def draft(types: str) -> Draft:
        # A rule of the user's takes the place of any other of its name, so no two may share one.
        digest = hashlib.sha256(f"{left} {shapes} {right} {types}".encode()).hexdigest()[:4]
        name = f"{_words(formula.term)}_{digest}"
        return Draft(name, tuple(names), shapes, left, right, form.numerics, types)

    return list(map(draft, dict.fromkeys([_types(formula, form), formula.dtype.name])))


def _shapes(formula: Formula, form: Form) -> str:
    dims = (dim for argument in formula.arguments for group in argument.dims for dim in group)
    # An empty table has no row to clip an index to.
    takes = (t for t in form.term.parts() if t.op == "take" and not is_in_range(t, formula))
    clipped = {formula.dims[take.detail] for take in takes}
    letters = {d: f"({k}+1)" if d in clipped else k for d, k in zip(dict.fromkeys(dims), _LETTERS)}

    def axis(group: Labels) -> str:
        return f"({'*'.join(letters[dim] for dim in group)})" if group[1:] else letters[group[0]]

    return ",".join(
        "".join(map(axis, argument.dims)) + f":{argument.dtype}" * (argument.kind != "number")
        for argument in formula.arguments
    )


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
