"""Builds the loop IR's values for an op's `element`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from eqsat.ir import scalar, sizes
from eqsat.ir.narrow import NarrowContract
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.loops import values
from eqsat.schedule.uses import Use, with_steps


class Element:
    """The `Loops` of one use of an op."""

    def __init__(self, x: Tensor, use: Use) -> None:
        self.x, self.use = x, use

    @property
    def at(self) -> Shape:
        return with_steps(self.x, self.use)

    @property
    def steps(self) -> list[Symbol]:
        return [sizes.loop(f"r{k}", n) for k, n in enumerate(self.x.fold_shape or ()) if n != 1]

    def index(self, size: Size) -> Scalar:
        return values.index(size)

    def holds(self, conditions: Iterable[Size]) -> Scalar:
        return values.holds(conditions)

    def call(self, body: Body, *args: Scalar) -> list[Scalar]:
        """Every way to fail is made an assert that respects the guards."""
        new = {scalar.arg(k, a.dtype): a for k, a in enumerate(args)}
        for step in body.steps:
            xs = [new.get(a, a) for a in step.args]
            if step.op == "assert":
                new[step] = self._checked(xs[0], xs[1], step.detail)
                continue
            if OPS[step.op].may_fail:
                zero = scalar.const(0, step.dtype)
                ok = scalar.apply("cmpi.ne", xs[step.op != "ipowi"], zero)
                if step.op == "ipowi":
                    ok = scalar.apply("ori", ok, scalar.apply("cmpi.sge", xs[1], zero))
                xs[1] = self._checked(ok, xs[1], "integer division by zero")
            new[step] = scalar.node(step.op, tuple(xs), step.dtype)
        return [new.get(result, result) for result in body.results]

    def look_up(self, table: Scalar, shape: Shape, indices: Sequence[Scalar]) -> Scalar:
        ok = scalar.const(1, DType.i1)
        for i, n in zip(indices, shape):
            if not _is_clamped(i, n):
                inside = scalar.apply("cmpi.ult", i, values.index(n))
                ok = inside if ok.op == "const" and ok.value else scalar.apply("andi", ok, inside)
        if isinstance(table, values.Load):
            table = values.load(table.access, (ok, *indices))
        return self._checked(ok, table, "index out of bounds")

    def fold(self, combiner: str, start: Scalar, term: Scalar) -> Scalar:
        if combiner != "addf":
            return values.combine(combiner, self.steps, start, term)
        return _wide_sum(lambda *args: values.combine(combiner, self.steps, *args), start, term)

    def dot(self, start: Scalar, left: Scalar, right: Scalar) -> Scalar:
        build = partial(values.dot, self.steps, may_flush=isinstance(self.x, NarrowContract))
        return _wide_sum(build, start, left, right)

    def fold_in_order(
        self, body: Body, terms: Sequence[Scalar], starts: Sequence[Scalar], result: int = 0
    ) -> Scalar:
        carried = [values.carried(k, start.dtype) for k, start in enumerate(starts)]
        return values.recurrence(self.steps, starts, self.call(body, *terms, *carried), result)

    def _checked(self, ok: Scalar, value: Scalar, message: str) -> Scalar:
        if ok is not scalar.const(1, DType.i1) and (guards := self.use.guards):
            ok = scalar.apply("select", values.holds(guards), ok, scalar.const(1, DType.i1))
        return scalar.apply("assert", ok, value, detail=message)


def _is_clamped(index: Scalar, extent: Size) -> bool:
    limits = [int(a.value) for a in index.args if a.op == "const"] if index.op == "minui" else []
    return any(sizes.within(limit, extent) for limit in limits)


def _wide_sum(build: Callable[..., Scalar], *args: Scalar) -> Scalar:
    """Sums of 16-bit floats run in f32 and round once."""
    dtype = args[0].dtype
    wide = DType.f32 if dtype.is_float and dtype.bits == 16 else dtype
    return scalar.convert(build(*(scalar.convert(a, wide) for a in args)), dtype)
