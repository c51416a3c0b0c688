"""The numpy back end: a program as readable Python source."""

from __future__ import annotations

import base64
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eqsat.ir import primitives, scalar, sizes
from eqsat.ir.attributes import Box, IndexMap, Span
from eqsat.ir.calling import Body, Computation
from eqsat.ir.compute import Contract, Generic, Reduce, combining_body
from eqsat.ir.graph import postorder
from eqsat.ir.interpreter import compute
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import numpy_name
from eqsat.ir.sizes import Call, Size, Symbol
from eqsat.ir.sources import Constant, Empty, Fill, Iota, Parameter
from eqsat.ir.tensor import Sizes, Tensor, walk
from eqsat.ir.types import Array, DType
from eqsat.planner.plan import is_known

_MATMULS = {"ac,cb->ab": "{0} @ {1}", "ac,bc->ab": "{0} @ {1}.T", "abd,adc->abc": "{0} @ {1}"}


class SourceWriter:
    """Writes `run(sizes, *arrays)`, which gives a list of results."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.constants: dict[str, Array] = {}
        self.symbols: dict[str, str] = {}
        self.lines: list[str] = []
        self.names = {x: f"arg{k}" for k, x in enumerate(computation.parameters)}
        known: set[Tensor] = set()
        for x in walk(computation.results):
            if is_known(x, known.issuperset(x.operands)):
                known.add(x)
        ahead = {x for x in known if isinstance(x, Constant | Generic | Reduce | Contract | Gather)}
        order = postorder(computation.results, lambda x: () if x in ahead else x.operands)
        wanted = [x for x in order if x in ahead]
        for k, (x, value) in enumerate(zip(wanted, compute(wanted))):
            self.names[x], self.constants[f"CONSTANT{k}"] = f"CONSTANT{k}", value
        steps = [x for x in order if x not in self.names]
        uses = Counter([*computation.results, *(y for x in steps for y in x.operands)])
        for k, x in enumerate(steps):
            value = self.tensor(x, [self.names[y] for y in x.operands])
            self.names[x] = f"v{k}"
            self.lines.append(f"v{k} = {value}  # {x.type}".replace("\n", " "))
            uses.subtract(x.operands)
            done = [
                self.names[y]
                for y in dict.fromkeys(x.operands)
                if not uses[y] and self.names[y][0] == "v"
            ]
            if done and not isinstance(x, Slice | Reshape | Transpose | Broadcast):
                self.lines.append(f"del {', '.join(done)}")

    def function(self) -> str:
        parameters = "".join(f", arg{k}" for k in range(len(self.computation.parameters)))
        results = ", ".join(
            f'np.array({self.names[x]}, order="C")' for x in self.computation.results
        )
        lines = [f"{local} = sizes[{name!r}]" for name, local in self.symbols.items()]
        body = "".join(f"    {line}\n" for line in [*lines, *self.lines, f"return [{results}]"])
        return f'@np.errstate(all="ignore")\ndef run(sizes{parameters}):\n{body}'

    def size(self, size: Size) -> str:
        def atom(a: Symbol | Call) -> str:
            if isinstance(a, Symbol):
                return (
                    a.name
                    if a.stop is not None
                    else self.symbols.setdefault(a.name, f"n{len(self.symbols)}")
                )
            left, right = self.size(a.left), self.size(a.right)
            if a.kind in ("min", "max"):
                return (
                    f"np.{a.kind}imum({left}, {right})"
                    if sizes.loops(a.expr)
                    else f"{a.kind}({left}, {right})"
                )
            right = right if isinstance(a.right, int) else f"max({right}, 1)"
            return f"(({left}) {'//' if a.kind == 'floordiv' else '%'} {right})"

        parts = (
            " * ".join([str(c)] * (c != 1 or not atoms) + [atom(a) for a in atoms])
            for atoms, c in sizes.terms(size)
        )
        return " + ".join(parts) or "0"

    def shape(self, shape: Iterable[Size]) -> str:
        return _tuple([self.size(n) for n in shape])

    def slices(self, box: Box) -> str:
        def one(span: Span) -> str:
            step = "" if span.step == 1 else f":{self.size(span.step)}"
            return f"{self.size(span.start)}:{self.size(span.at(span.size))}{step}"

        return ", ".join(map(one, box)) or "..."

    def indices(self, mapping: IndexMap) -> list[str]:
        if mapping.shape:
            names = _tuple([f"d{k}" for k in range(len(mapping.shape))])
            self.lines.append(
                f"{names} = np.indices({self.shape(mapping.shape)}, np.int64, sparse=True)"
            )
        return [self.size(i) for i in mapping.index]

    def scalars(
        self, results: Sequence[Scalar], args: Sequence[str], lines: list[str]
    ) -> list[str]:
        """Source for each result. All but the last step go to `lines`, reusing dead names."""
        steps = [s for s in scalar.walk(results) if s.args]
        uses = Counter([*results, *(a for s in steps for a in s.args)])
        names: dict[Scalar, str] = {}

        def name(s: Scalar) -> str:
            return names[s] if s.args else _literal(s) if s.op == "const" else args[s.detail]

        for step in steps:
            text = scalar.source(step, [name(a) for a in step.args])
            uses.subtract(step.args)
            taken = {n for s, n in names.items() if uses[s]}
            names = {s: n for s, n in names.items() if uses[s]}
            if step is steps[-1] and len(results) == 1:
                return [text]
            names[step] = next(f"t{k}" for k in range(len(taken) + 1) if f"t{k}" not in taken)
            lines.append(f"{names[step]} = {text}")
        return [name(result) for result in results]

    def everywhere(self, value: Scalar, args: Sequence[str], shape: Iterable[Size]) -> str:
        [text] = self.scalars([value], args, self.lines)
        varies = any(s.op == "arg" for s in scalar.walk([value]))
        return text if varies else f"np.broadcast_to({text}, {self.shape(shape)})"

    def tensor(self, x: Tensor, args: list[str]) -> str:
        shape = self.shape(x.shape)
        match x:
            case Fill():
                return f"np.broadcast_to({_literal(x.value)}, {shape})"
            case Empty():
                return f"np.zeros({shape}, {numpy_name(x.dtype)})"
            case Iota():
                return (
                    f"np.broadcast_to(np.asarray({self.indices(x.mapping)[0]}, np.int64), {shape})"
                )
            case Slice():
                return f"{args[0]}[{self.slices(x.box)}]"
            case Reshape():
                return f"{args[0]}.reshape({shape})"
            case Transpose():
                return f"{args[0]}.transpose({x.order})"
            case Broadcast():
                return f"np.broadcast_to(np.expand_dims({args[0]}, {x.spread.new_axes}), {shape})"
            case Window():
                index = [f"np.broadcast_to({i}, {shape})" for i in self.indices(x.mapping)]
                return f"np.broadcast_to({args[0]}[{_tuple(index)}], {shape})"
            case Pad():
                where = self.slices(Box(map(Span, x.padding.low, x.x.shape)))
                return f"inserted(np.broadcast_to({args[1]}, {shape}), np.s_[{where}], {args[0]})"
            case Insert():
                return f"inserted({args[1]}, np.s_[{self.slices(x.box)}], {args[0]})"
            case Concat():
                return f"np.concatenate({_tuple(args)}, {x.axis})"
            case Gather():
                return f"gather({', '.join(args)})"
            case Generic():
                return self.everywhere(x.body.results[0], args, x.shape)
            case Contract():
                return self.contraction(x, args)
        assert isinstance(x, Reduce)
        return self.reduction(x, args)

    def contraction(self, x: Contract, args: list[str]) -> str:
        spec = repr(x.einsum)
        if x.dtype.is_float and x.dtype.bits == 16:
            wide = ", ".join(f"{a}.astype(np.float32)" for a in args)
            return f"contract({spec!r}, {wide}).astype({numpy_name(x.dtype)})"
        if spec in _MATMULS and isinstance(x.init, Fill) and not x.init.value.detail:
            return _MATMULS[spec].format(*args)
        return f"contract({spec!r}, {', '.join(args)})"

    def reduction(self, x: Reduce, args: list[str]) -> str:
        xs, inits = args[: len(x.xs)], args[len(x.xs) :]
        if x.body.combiner is None:
            return f"reduce_in_order({self.define(x.body)}, {_tuple(xs)}, {x.axes}, {_tuple(inits)})[{x.result}]"
        op, term = x.body.combiner
        terms = self.everywhere(term, xs, x.xs[0].shape)
        if op == "addf":
            return f"float_sum({terms}, {x.axes}, {inits[0]})"
        combine = scalar.source(combining_body(op, x.dtype).results[0], "ab")
        return f"reduce_pairwise(lambda a, b: {combine}, {terms}, {x.axes}, {inits[0]})"

    def define(self, body: scalar.Body) -> str:
        name, args = f"step{len(self.lines)}", [f"x{k}" for k in range(len(body.inputs))]
        lines: list[str] = []
        lines.append(f"return {_tuple(self.scalars(body.results, args, lines))}")
        self.lines += [f"def {name}({', '.join(args)}):", *(f"    {line}" for line in lines)]
        return name


def numpy_body(computation: Computation) -> Body:
    import ml_dtypes

    writer = SourceWriter(computation)
    scope: dict[str, Any] = {**vars(primitives), **writer.constants, "ml_dtypes": ml_dtypes}
    exec(compile(writer.function(), "<eqsat numpy>", "exec"), scope)

    def body(values: Sizes, arrays: Sequence[Array]) -> list[Array]:
        return scope["run"](values, *arrays)  # type: ignore[no-any-return]

    return body


def standalone_module(computation: Computation) -> str:
    """A module that defines `main`, and needs only numpy."""
    writer, function = SourceWriter(computation), computation.function
    state = dict(zip(computation.state, compute(list(computation.state.values()))))
    args = [f"arg{k}" for k in range(len(function.inputs))]
    lines, found = [], []
    for name, port, parameter in zip(args, function.inputs, function.parameters):
        assert isinstance(parameter, Parameter)
        view = f".view({numpy_name(port.type.dtype)})" * port.unsigned
        dtype = f"np.{port.numpy.name}" if port.unsigned else numpy_name(port.type.dtype)
        lines.append(f"{name} = np.asarray({name}, {dtype}){view}  # {port}")
        found += [
            f"{s.name!r}: {name}.shape[{axis}]"
            for axis, n in enumerate(port.type.shape)
            for s in sizes.symbols(n)
        ]
        found += [f"{parameter.name!r}: int({name})"] * (
            port.scalar and not port.type.dtype.is_float
        )
    lines.append(f"sizes = {{{', '.join(found)}}}")
    run = writer.function()
    checks = [f"checked({writer.size(c.condition)}, None, {c.message!r})" for c in function.checks]
    lines += [
        f"{local} = sizes[{name!r}]" for name, local in writer.symbols.items() if checks
    ] + checks
    lines.append(f"results = run(sizes, {', '.join(args + ['*STATE.values()'] * bool(state))})")
    count = len(function.outputs)
    lines += [
        f"STATE[{name!r}] = results[{count + k}]"
        for k, (name, _) in enumerate(function.stores)
        if name in state
    ]
    outputs = [
        f"results[{k}]" + f".view(np.{p.numpy.name})" * p.unsigned
        for k, p in enumerate(function.outputs)
    ]
    lines.append(f"return {outputs[0] if count == 1 else _tuple(outputs)}")
    main = f"def main({', '.join(args)}):\n" + "".join(f"    {line}\n" for line in lines)
    data = [f"{name} = {_array(value)}\n" for name, value in writer.constants.items()]
    data += [f"STATE = {{{', '.join(f'{n!r}: {_array(v)}' for n, v in state.items())}}}\n"] * bool(
        state
    )
    code = "\n\n".join([*helpers_for(run + main), *["".join(data)] * bool(data), run, main])
    modules = [m for m in ("base64", "math", "ml_dtypes") if f"{m}." in code]
    imports = "".join(f"import {m}\n" for m in [*modules, "numpy as np"])
    return f'"""Written by eqsat."""\n\nfrom __future__ import annotations\n\n{imports}\n\n{code}'


def helpers_for(code: str) -> list[str]:
    """The source of each primitive that `code` needs."""
    own = {
        n: v
        for n, v in vars(primitives).items()
        if getattr(v, "__module__", "") == primitives.__name__
    }

    def called(text: str) -> list[str]:
        return [name for name in re.findall(r"(?<![\w.])(\w+)\(", text) if name in own]

    return [
        inspect.getsource(own[n])
        for n in postorder(called(code), lambda n: called(inspect.getsource(own[n])))
    ]


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _literal(value: Scalar) -> str:
    kind = numpy_name(value.dtype)
    if not value.dtype.is_float:
        return f"{kind}({value.value.item()})"
    number = float(value.value)
    if number != number:
        return f"np.uint{value.dtype.bits}({value.detail:#x}).view({kind})"
    return f"{kind}({str(number).replace('inf', 'np.inf')})"


def _array(value: Array) -> str:
    data = base64.b64encode(np.ascontiguousarray(value).tobytes()).decode()
    return f'np.frombuffer(base64.b64decode("{data}"), {numpy_name(DType.of(value.dtype))}).reshape({value.shape})'
