"""A rule file with ops of each kind of lowering."""

from typing import Literal

import numpy as np

from eqsat.dsl import (
    ANY,
    Body,
    DType,
    ProgramError,
    Read,
    Size,
    Tensor,
    TensorType,
    View,
    Work,
    elementwise,
    named,
    neutral,
    replaced,
    require,
    rule,
    scalar,
    var,
)
from eqsat.dsl import sizes as size

x, y = var("x", Tensor), var("y", Tensor)


def wide(array):
    return array.astype(np.float64)


class Doubled(Tensor):
    x: Tensor

    def infer(self):
        self.require(self.x.dtype is not DType.i1, "it takes numbers")
        return self.x.type

    def evaluate(self, sizes, x):
        return x + x

    def work(self):
        return Work(flops=size.estimate(self.type.size))


class ByOps(Doubled):
    def expand(self):
        return self.x + self.x


class ByLoops(Doubled):
    def element(self, loops, x):
        return scalar.apply("addf" if x.dtype.is_float else "addi", x, x)


class ByHost(Doubled):
    def call(self, sizes, x):
        return np.add(x, x)


class ByHostOrOps(Doubled):
    call, expand = ByHost.call, ByOps.expand


def rules_for(op):
    """One that makes the op of something dear, and one that matches it."""

    def introduce(x):
        require(x.dtype in (DType.i32, DType.i64), "it is narrow")
        return op(x)

    def difference(x, y):
        require(not x.dtype.is_float, "it would round")
        return op(x - y)

    introduce.__name__, difference.__name__ = f"to_{op.__name__}", f"difference_of_{op.__name__}"
    return rule(elementwise("ipowi", x, 1) + x)(introduce), rule(op(x) - op(y))(difference)


to_ops, difference_of_ops = rules_for(ByOps)
to_loops, difference_of_loops = rules_for(ByLoops)
to_host, difference_of_host = rules_for(ByHost)


class Reversed(View):
    axis: int = 0

    def infer(self):
        self.require(0 <= self.axis < self.x.rank, "there is no such axis")
        return self.x.type

    def source_index(self, index):
        return replaced(index, self.axis, self.shape[self.axis] - 1 - index[self.axis])

    def evaluate(self, sizes, x):
        return np.flip(x, self.axis)


class Matrix(Tensor):
    x: Tensor

    def infer(self):
        self.require(self.x.rank == 2 and self.x.dtype is DType.f32, "it takes an f32 matrix")
        return self.x.type


class Shifted(Matrix):
    """Reads under a guard."""

    by: Size
    border: float

    def evaluate(self, sizes, x):
        source = np.arange(len(x)) - size.evaluate(self.by, sizes)
        inside, result = (source >= 0) & (source < len(x)), np.full_like(x, self.border)
        result[inside] = x[source[inside]]
        return result

    def reads(self, at):
        row = at[0] - self.by
        return [Read((row, at[1]), [row, self.shape[0] - 1 - row])]

    def element(self, loops, x):
        inside = loops.holds(self.reads(loops.at)[0].where)
        return scalar.apply("select", inside, x, scalar.const(self.border, x.dtype))


class OfRows(Matrix):
    def infer(self):
        return TensorType(super().infer().shape[:1], self.x.dtype)

    @property
    def fold_shape(self):
        return self.x.shape[1:]

    def reads(self, at):
        return [Read(at, each_step=True)]


class Range(OfRows):
    """Two folds side by side."""

    def evaluate(self, sizes, x):
        return x.max(1, initial=-np.inf) - x.min(1, initial=np.inf)

    def element(self, loops, x):
        ends = [
            loops.fold(op, scalar.const(neutral(op, x.dtype), x.dtype), x)
            for op in ("maximumf", "minimumf")
        ]
        return scalar.apply("subf", *ends)


class Horner(OfRows):
    """A fold in order."""

    def evaluate(self, sizes, x):
        total = np.zeros(len(x), x.dtype)
        for column in x.T:
            total = total * np.float32(0.5) + column
        return total

    def element(self, loops, x):
        term, total = scalar.arg(0, x.dtype), scalar.arg(1, x.dtype)
        step = scalar.apply("addf", scalar.apply("mulf", total, scalar.const(0.5, x.dtype)), term)
        return loops.fold_in_order(Body((x.dtype,) * 2, (step,)), [x], [scalar.const(0, x.dtype)])


class Moment(OfRows):
    """A fold whose term uses its step, and an operand that is the same at each."""

    centre: Tensor

    def infer(self):
        self.require(self.centre.type == super().infer(), "it takes a centre for each row")
        return self.centre.type

    def evaluate(self, sizes, x, centre):
        terms = (x - centre[:, None]) * np.arange(x.shape[1], dtype=x.dtype)
        return wide(terms).sum(1).astype(x.dtype)

    def reads(self, at):
        return [Read(at, each_step=True), Read(at[:1], each_step=True)]

    def element(self, loops, x, centre):
        step = scalar.convert(loops.index(loops.at[1]), x.dtype)
        term = scalar.apply("mulf", scalar.apply("subf", x, centre), step)
        return loops.fold("addf", scalar.const(0, x.dtype), term)


class Gram(OfRows):
    y: Tensor

    def infer(self):
        self.require(self.y.type == Matrix.infer(self), "the operands differ")
        return TensorType((self.x.shape[0],) * 2, self.x.dtype)

    def evaluate(self, sizes, x, y):
        return (wide(x) @ wide(y).T).astype(x.dtype)

    def reads(self, at):
        return [Read((row, at[2]), each_step=True) for row in at[:2]]

    def element(self, loops, x, y):
        return loops.dot(scalar.const(0, x.dtype), x, y)


class Take(Tensor):
    """A look-up, and a body that may fail."""

    table: Tensor
    rows: Tensor

    def infer(self):
        self.require(self.table.rank == 2 and self.rows.rank == 1, "wrong ranks")
        self.require(self.rows.dtype is DType.index, "the rows are indices")
        return TensorType((*self.rows.shape, self.table.shape[1]), self.table.dtype)

    def evaluate(self, sizes, table, rows):
        if not len(table) and rows.size:
            raise ProgramError("integer division by zero")
        return table[rows % max(1, len(table))]

    def reads(self, at):
        return [Read(None), Read(at[:1])]

    def element(self, loops, table, row):
        args = [scalar.arg(k, DType.index) for k in (0, 1)]
        wrapped = Body((DType.index,) * 2, (scalar.apply("remui", *args),))
        [row] = loops.call(wrapped, row, loops.index(self.table.shape[0]))
        return loops.look_up(table, self.table.shape, [row, loops.index(loops.at[1])])


class Ramp(Tensor):
    """No operands."""

    of: TensorType

    def infer(self):
        return self.of

    def evaluate(self, sizes):
        shape = [size.evaluate(n, sizes) for n in self.shape]
        return np.arange(np.prod(shape)).reshape(shape).astype(self.dtype.numpy)

    def element(self, loops):
        return scalar.convert(loops.index(size.linearize(loops.at, self.shape)), self.dtype)


class Sorted(Tensor):
    x: Tensor
    order: Literal["up", "down"] = "up"

    def infer(self):
        self.require(self.x.rank > 0, "it needs an axis")
        return self.x.type

    def evaluate(self, sizes, x):
        return np.sort(x)[..., :: 1 if self.order == "up" else -1]

    call = evaluate

    def work(self):
        return Work(flops=16 * size.estimate(self.type.size))


@rule(Sorted(Sorted(x, ANY), var("order", object)))
def sorted_twice(x, order):
    require(not x.dtype.is_float, "zeros of either sign may swap")
    return Sorted(x, order)


@rule(Reversed(Reversed(x, var("axis", int)), var("axis", int)))
def reversed_twice(x):
    return x


@rule(Reversed(named("inner", Shifted(x, ANY, ANY)), 1))
def reverse_before_shift(inner, x):
    return inner.with_operands([Reversed(x, 1)])
