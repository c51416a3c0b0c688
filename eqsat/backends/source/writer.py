"""Writes a computation as one Python function, in whatever numpy and JAX spell alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count

from eqsat.backends.source import text
from eqsat.backends.source.flows import changes_shapes, flow
from eqsat.backends.source.ownership import Ownership
from eqsat.backends.source.text import tuple_of
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import IndexMap
from eqsat.ir.calling import Computation
from eqsat.ir.closed import Closed
from eqsat.ir.compute import Contract, Generic, Reduce, combining_body
from eqsat.ir.control import Yielded
from eqsat.ir.expansion import in_core_ops
from eqsat.ir.graph import postorder
from eqsat.ir.host import HostOp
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
from eqsat.ir.regions import enclosed
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS, numpy_name
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Empty, Fill, Iota
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array, DType
from eqsat.schedule.constants import known_among

_REDUCERS = {
    "addf": "float_sum",
    "mulf": "float_product",
    "addi": "integer_sum",
    "maximumf": "float_max",
    "minimumf": "float_min",
}
_ON_INTEGERS = {"maxsi": "max", "minsi": "min"}
_ON_BOOLS = {"ori": "any", "andi": "all"}


class Writer:
    """The source of `run(*sizes, *arrays, *constants)`, which gives a list of results.

    It calls `primitives`, and the functions of `runtime`, which come first. With `calls`, it
    first takes a function of a call's number, the dynamic sizes by name, and the operands.
    """

    xp: str
    """The name of the array module."""
    runtime: str
    """The name of a module beside this one."""
    imports: tuple[str, ...] = ()
    decorator = ""

    def __init__(self, computation: Computation, *, makes_calls: bool = False) -> None:
        """Without `makes_calls`, an op calls the host only if it has no other lowering."""
        results = tuple(enclosed(in_core_ops(computation.results, with_calls=makes_calls)))
        self.computation = computation = replace(computation, results=results)
        self.sizes = text.SizeNames(self.xp == "jnp" and not changes_shapes(results))
        self._lines: list[str] = []
        self._numbers = count()
        ahead = {x for x in known_among(walk(results)) if x.computes}
        self.order = postorder(computation.results, lambda x: () if x in ahead else self.reads(x))
        fixed = [x for x in self.order if x in ahead]
        self.constants: dict[str, Array] = {f"c{k}": x for k, x in enumerate(compute(fixed))}
        names = {x: f"arg{k}" for k, x in enumerate(computation.parameters)}
        names.update(zip(fixed, self.constants))
        parameters = list(names.values())
        self.calls: list[Tensor] = []
        self._lines = self._block(results, names)
        self.symbols = list(self.sizes.variables)
        """The dynamic sizes that `run` takes."""
        first = [*["host"] * bool(self.calls), *self.sizes.variables.values()]
        header = f"run({', '.join([*first, *parameters])})"
        self.source = self.decorator + text.function(header, self.sizes.definitions + self._lines)

    @staticmethod
    def adapted(source: str) -> str:
        """Source that was written for numpy, as this array module needs it."""
        return source

    def call(self, sizes: Sequence[str], arrays: Sequence[str]) -> str:
        """How a standalone module calls `run`."""
        return f"run({', '.join([*sizes, *arrays])})"

    def reads(self, x: Tensor) -> Sequence[Tensor]:
        """The tensors whose values the source of `x` uses."""
        return x.operands

    def template(self, step: Scalar) -> str:
        """How a scalar op is spelled, in the form of `ScalarOp.source`."""
        return OPS[step.op].source

    def result(self, x: Tensor, name: str) -> str:
        return name

    def window(self, mapping: IndexMap, source: str) -> str:
        """Where no two axes share a loop, each is indexed alone, by a small array."""
        loops = [sorted(int(s.name[1:]) for s in sizes.loops(i)) for i in mapping.index]
        order = [axis for used in loops for axis in used]
        indices = self._indices(mapping)
        if len(set(order)) == len(order):
            pairs = (f"({i}, {tuple(used)})" for i, used in zip(indices, loops))
            return f"take_each({source}, {self.sizes.shape(mapping.shape)}, {', '.join(pairs)})"
        xp = self.sizes.module_for(*mapping.index)
        arrays = (f"{xp}.asarray({i})" for i in indices)
        return self._spread(f"gather({source}, {', '.join(arrays)})", mapping.shape)

    def pad(self, x: Pad, source: str, value: str) -> str:
        raise NotImplementedError

    def contraction(self, x: Contract, args: Sequence[str]) -> str:
        raise NotImplementedError

    def routine(self, x: HostOp) -> str | None:
        """The name of the function that computes it, if this array module has one."""
        return x.routine[0].__name__

    def step(self, x: Scatter | Scan) -> str:
        """How the runtime's function is told to combine two elements."""
        raise NotImplementedError

    def _block(
        self,
        results: Sequence[Tensor],
        given: Mapping[Tensor, str],
        owned: Collection[Tensor] = (),
        lasting: Collection[int] = (),
    ) -> list[str]:
        """Statements that return the results. The `lasting` ones are left fit to overwrite."""
        outer, self._lines, names = self._lines, [], dict(given)
        # XLA finds for itself what can be updated in place, and frees memory.
        memory = Ownership(results, owned) if self.xp == "np" else None

        def needs(x: Tensor) -> Sequence[Tensor]:
            return () if x in names else [*self.reads(x), *(memory.before(x) if memory else ())]

        steps = {x: self.reads(x) for x in postorder(results, needs) if x not in names}
        uses = Counter([*results, *(y for reads in steps.values() for y in reads)])
        for x, reads in steps.items():
            name, args = f"v{next(self._numbers)}", [names[y] for y in reads]
            args = memory.arguments(x, args, uses) if memory else args
            if isinstance(x, Closed):
                definitions, value = flow(x, args, name, self.sizes, self._block, bool(memory))
                self._lines += [*definitions, f"{name} = {value}"]
            else:
                value = memory.value(x, self._tensor(x, args)) if memory else self._tensor(x, args)
                self._lines.append(f"{name} = {value}  # {x.dtype}{self.sizes.shape(x.shape)}")
            names[x] = name
            uses.subtract(reads)
            done = [names[y] for y in dict.fromkeys(reads) if y in steps and not uses[y]]
            if done and memory:
                self._lines.append(f"del {', '.join(done)}")
        lines, self._lines = self._lines, outer
        values = [names[x] for x in results]
        if memory:
            for k in lasting:
                values[k] = memory.result(results[k], values[k], results)
        if results is self.computation.results:
            values = list(map(self.result, results, values))
        return [*lines, f"return [{', '.join(values)}]"]

    def _tensor(self, x: Tensor, args: list[str]) -> str:
        match x:
            case Fill():
                return self._spread(text.literal(x.value), x.shape)
            case Empty():
                return self._spread(text.literal(scalar.const(0, x.dtype)), x.shape)
            case Iota():
                xp, [at] = self.sizes.module_for(*x.mapping.index), self._indices(x.mapping)
                return self._spread(f'{xp}.asarray({at}, "int64")', x.shape)
            case Slice() | Insert() if self._is_traced(x):
                starts, shape, steps = map(self.sizes.shape, zip(*x.box))
                if isinstance(x, Slice):
                    return f"window_at({args[0]}, {starts}, {shape}, {steps})"
                return f"inserted_at({args[1]}, {starts}, {steps}, {args[0]})"
            case Slice():
                return f"{args[0]}[{self.sizes.slices(x.box, x.x.shape)}]"
            case Reshape():
                return f"{args[0]}.reshape({self.sizes.shape(x.shape)})"
            case Transpose():
                return f"{args[0]}.transpose({x.order})"
            case Broadcast():
                index = (":" if k in x.spread.source_axes else "None" for k in range(x.rank))
                return self._spread(f"{args[0]}[{', '.join(index)}]", x.shape)
            case Window():
                return self.window(x.mapping, args[0])
            case Pad():
                return self.pad(x, *args)
            case Insert():
                function = "written" if self.xp == "np" else "inserted"
                return (
                    f"{function}({args[1]}, np.s_[{self.sizes.slices(x.box, x.shape)}], {args[0]})"
                )
            case Concat():
                return f"{self.xp}.concatenate({tuple_of(args)}, {x.axis})"
            case Gather():
                return self.lookup(x, args)
            case Generic():
                return self._everywhere(x.body.results[0], args, x.shape)
            case Contract():
                return self.contraction(x, args)
            case Reduce():
                return self.reduction(x, args)
            case Yielded():
                return f"{args[0]}[{x.position}]"
            case Scatter():
                rows = f"{args[0]}, {tuple_of(args[1:-1])}, {args[-1]}"
                return f"scatter_rows({self.step(x)}, {x.axes}, {rows})"
            case Scan():
                xs, inits = tuple_of(args[: len(x.xs)]), tuple_of(args[len(x.xs) :])
                return f"scan_in_order({self.step(x)}, {xs}, {x.axis}, {inits}, {x.result})"
            case HostOp() if routine := self.routine(x):
                return f"{routine}({', '.join([*map(self._option, x.routine[1]), *args])})"
        self.calls.append(x)
        used = {symbol.name: symbol.expr for y in (x, *x.operands) for symbol in y.symbols}
        values = ", ".join(f"{name!r}: {self.sizes.size(used[name])}" for name in sorted(used))
        return f"host({', '.join([str(len(self.calls) - 1), f'{{{values}}}', *args])})"

    def _option(self, value: object) -> str:
        if isinstance(value, tuple):
            return tuple_of(map(self._option, value))
        if isinstance(body := getattr(value, "__self__", None), scalar.Body):
            return self.define(body)
        return self.sizes.size(value) if isinstance(value, sizes.Expr) else repr(value)

    def _is_traced(self, x: Slice | Insert) -> bool:
        """Whether its box, or the tensor that holds the box, may be symbolic or traced."""
        found = *x.mentioned_sizes(), *x.operands[-1].shape
        return self.sizes.module_for(*found) != "np"

    def lookup(self, x: Gather, args: Sequence[str]) -> str:
        return f"gather({', '.join(args)})"

    def reduction(self, x: Reduce, args: list[str]) -> str:
        xs, inits = args[: len(x.xs)], args[len(x.xs) :]
        if (accumulation := scalar.accumulation(x.body)) is None:
            step = self.define(x.body)
            return (
                f"reduce_in_order({step}, {tuple_of(xs)}, {x.axes}, {tuple_of(inits)})[{x.result}]"
            )
        op, term = accumulation
        terms = f"{self._everywhere(term, xs, x.xs[0].shape)}, {x.axes}"
        if op in _REDUCERS:
            return f"{_REDUCERS[op]}({terms}, {inits[0]})"
        combine = combining_body(op, x.dtype).results[0]
        plain = (_ON_BOOLS if x.dtype is DType.i1 else _ON_INTEGERS).get(op)
        if plain and all(sizes.at_most(1, x.xs[0].shape[axis]) for axis in x.axes):
            return self._spell(combine, [inits[0], f"{self.xp}.{plain}({terms})"])
        pair = self._spell(combine, ["a", "b"])
        return f"reduce_pairwise(lambda a, b: {pair}, {terms}, {inits[0]})"

    def _spell(self, step: Scalar, args: list[str]) -> str:
        kind, detail = numpy_name(step.dtype), repr(step.detail)
        return self.template(step).format(*args, t=kind, bytes=step.dtype.bytes, detail=detail)

    def _spread(self, value: str, shape: Shape) -> str:
        return f"{self.xp}.broadcast_to({value}, {self.sizes.shape(shape)})"

    def _indices(self, mapping: IndexMap) -> list[str]:
        for name in sorted({loop.name for i in mapping.index for loop in sizes.loops(i)}):
            axis = int(name[1:])
            extent, units = mapping.shape[axis], [1] * (len(mapping.shape) - axis - 1)
            line = (
                f'{self.sizes.module_for(extent)}.arange({self.sizes.size(extent)}, dtype="int64")'
            )
            self._lines.append(f"{name} = {line}.reshape({self.sizes.shape([extent, *units])})")
        return [self.sizes.size(i) for i in mapping.index]

    def _everywhere(self, value: Scalar, args: Sequence[str], shape: Shape) -> str:
        lines, [last] = text.scalars([value], args, self._spell)
        steps, size = scalar.walk([value]), sizes.product(shape)
        result = last if any(s.op == "arg" for s in steps) else self._spread(last, shape)
        if sizes.at_most(1, size) or not any(s.args and OPS[s.op].may_fail for s in steps):
            self._lines += lines
            return result
        # With no elements nothing can fail, not even a division by a literal zero.
        name = f"body{len(self._lines)}"
        _, [zero] = text.scalars([scalar.const(0, value.dtype)], args, self._spell)
        self._lines += [
            f"{name} = {self._spread(zero, shape)}",
            f"if {self.sizes.size(size)} != 0:",
        ]
        self._lines += [f"    {line}" for line in [*lines, f"{name} = {result}"]]
        return name

    def define(self, body: scalar.Body) -> str:
        name, args = f"step{len(self._lines)}", [f"x{k}" for k in range(len(body.inputs))]
        lines, results = text.scalars(body.results, args, self._spell)
        source = text.function(
            f"{name}({', '.join(args)})", [*lines, f"return {tuple_of(results)}"]
        )
        self._lines += source.split("\n")[:-1]
        return name
