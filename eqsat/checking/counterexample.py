"""A failing instance, and the Python script that shows it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from eqsat import dsl
from eqsat.ir import sizes
from eqsat.ir.attributes import Einsum, Span
from eqsat.ir.masks import Band
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sources import Constant, Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array, DType


@dataclass(frozen=True, eq=False)
class Counterexample:
    problem: str
    before: tuple[Tensor, ...]
    after: tuple[Tensor, ...]
    """Empty where the rule raised an error instead of giving a result."""
    inputs: Mapping[Tensor, Array]
    sizes: Mapping[str, int]

    def script(self) -> str:
        """A program that builds both sides and prints their values."""
        lines = [
            "from numpy import array, inf, nan",
            "from eqsat.checking import evaluate",
            "from eqsat.dsl import *",
            "",
        ]
        order = walk(self.before + self.after)
        lines += _definitions(order)
        used = {s.name for x in order for s in x.symbols}
        values = {name: value for name, value in self.sizes.items() if name in used}
        lines += [f"{name} = sizes.symbol({name!r}).expr" for name in values]
        names: dict[Tensor, str] = {}
        for x in order:
            is_named = isinstance(x, Parameter) and x.name.isidentifier()
            name = x.attributes[0] if is_named else f"v{len(names)}"
            lines.append(f"{name} = {_op(x, names)}")
            names[x] = name
        arrays = [f"    {names[x]}: {_array(a, x.dtype)}," for x, a in self.inputs.items()]
        lines += ["inputs = {", *arrays, "}"]
        for label, roots in [("before", self.before), ("after", self.after)]:
            if roots:
                arguments = f"[{', '.join(names[x] for x in roots)}], inputs"
                arguments += f", {values}" * bool(values)
                lines.append(f"print({label + ':'!r}, *evaluate({arguments}))")
        return "\n".join(lines) + "\n"


def _definitions(tensors: Sequence[Tensor]) -> list[str]:
    """Lines that fetch the classes that `eqsat.dsl` may lack, from the files that define them."""
    names = defaultdict(set)
    for x in tensors:
        for kind in (
            []
            if vars(dsl).get(type(x).__name__) is type(x)
            else [type(x), *(type(a) for a in x.attributes if isinstance(a, Enum))]
        ):
            if kind is not DType:
                names[x.infer.__code__.co_filename].add(kind.__name__)
    lines = ["import runpy"] * bool(names)
    for path, found in names.items():
        lines.append(f"defined = runpy.run_path({os.path.abspath(path)!r})")
        lines += [f"{name} = defined[{name!r}]" for name in sorted(found)]
    return lines


def _op(x: Tensor, names: Mapping[Tensor, str]) -> str:
    if isinstance(x, Constant):
        return f"constant({_array(x.array, x.dtype)}, DType.{x.dtype})"
    given = x.fields[:2] if isinstance(x, Parameter) and not x.assumed else x.fields
    return f"{type(x).__name__}({', '.join(_source(field, names) for field in given)})"


def _array(values: Array, dtype: DType) -> str:
    plain = values.astype(np.float64) if dtype.is_float else values
    text = f"array({plain.tolist()}, DType.{dtype}.numpy)"
    return text if values.size else f"{text}.reshape({values.shape})"


def _source(value: Any, names: Mapping[Tensor, str]) -> str:
    def call(function: str, *args: Any) -> str:
        return f"{function}({', '.join(_source(a, names) for a in args)})"

    match value:
        case Tensor():
            return names[value]
        case Enum():
            return f"{type(value).__name__}.{value.name}"
        case Scalar("const"):
            number = float(value.value) if value.dtype.is_float else int(value.value)
            return call("scalar.const", number, value.dtype)
        case Scalar("arg"):
            return call("scalar.arg", value.detail, value.dtype)
        case Scalar():
            named = f", to=DType.{value.dtype}" * (len(OPS[value.op].result) == 1)
            named += f", detail={value.detail!r}" * (value.detail is not None)
            return call("scalar.apply", value.op, *value.args)[:-1] + named + ")"
        case Einsum():
            return call("Einsum", *repr(value).replace("->", ",").split(","))
        case Span():
            return call("Span", *value[: 2 if value.step == 1 else 3])
        case Band():
            return call("Band", *value)
        case tuple():
            return call("", *value)[:-1] + "," * (len(value) == 1) + ")"
        case sizes.Expr():
            terms = ([str(c)] * (c != 1 or not atoms) + [_source(a, names) for a in atoms]
                     for atoms, c in value.terms)  # fmt: skip
            return " + ".join("*".join(factors) for factors in terms)
        case sizes.Symbol():
            is_loop = value.stop is not None
            return call("sizes.loop", value.name, value.stop) + ".expr" if is_loop else value.name
        case sizes.Call("min" | "max"):
            return call(f"sizes.{value.kind}imum", value.left, value.right)
        case sizes.Call():
            sign = "//" if value.kind == "floordiv" else "%"
            return f"({call('', value.left)} {sign} {call('', value.right)})"
    if is_dataclass(value):
        return call(type(value).__name__, *(getattr(value, f.name) for f in fields(value)))
    return repr(value)
