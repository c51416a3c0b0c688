"""Compute in a narrower float type, and with cheaper ops.

Exporters write layer and group norms over whole f64 tensors. The final `truncf` moves up through
them, op by op, until it cancels the `extf` that began them.
"""

from eqsat.dsl import *

from .scalars import is_normal
from .variables import spread, x, y

_PLAIN = {"addf", "subf", "mulf", "divf", "negf", "absf", "sqrt", "rsqrt", "extf"}
"""The ops of a norm. Others, such as `floor` or `sin`, can magnify a rounding without bound."""


def narrow(x: Tensor) -> Tensor:
    return cast(x, DType.f32)


def truncated(pattern: Tensor) -> Tensor:
    return elementwise("truncf", named("op", pattern), to=DType.f32)


def in_f32(root: Scalar, running: Scalar | None = None) -> Scalar:
    """An f64 expression over `element`s and the accumulator `running`, computed in f32."""
    new: dict[Scalar, Scalar] = {}
    for s in scalar.walk([root]):
        if s is running:
            new[s] = scalar.node(s.op, (), DType.f32)
        elif s.op == "element":
            require(s.dtype.is_float, "it reads integers")
            new[s] = element(narrow(s.detail)) if s.dtype is DType.f64 else s
        elif s.op == "const":
            fits = s.value == 0 or is_normal(s.value, DType.f32)
            require(fits, "a literal is outside the range of f32")
            new[s] = scalar.convert(s, DType.f32)
        else:
            require(s.op in _PLAIN and s.dtype is DType.f64, "it is not plain f64 arithmetic")
            args = [scalar.convert(new[a], DType.f32) for a in s.args]
            new[s] = args[0] if s.op == "extf" else scalar.apply(s.op, *args)
    return new[root]


@analysis()
def is_widened(x: Tensor) -> bool:
    """Whether it holds the values of a narrower float, and so loses nothing by being cut back."""
    if isinstance(x, Generic):
        return x.expression.op == "extf"
    return isinstance(x, Fill) or (isinstance(x, View) and is_widened(x.x))


def cannot_cancel(op: Generic) -> bool:
    """Each sum has a term that was rounded already, as `x - mean` has and `E[x*x] - m*m` lacks."""

    def is_rounded(s: Scalar) -> bool:
        return s.op in ("const", "extf") or (s.op == "element" and is_widened(s.detail))

    sums = (s for s in scalar.walk([op.expression]) if s.op in ("addf", "subf"))
    return all(any(map(is_rounded, s.args)) for s in sums)


@rule(truncated(any_of(Generic)), numerics="real", fast_if=cannot_cancel, facts=[is_widened])
def narrow_generic(op: Generic) -> Tensor:
    """Plain f64 arithmetic whose result is cut to f32 can be done in f32."""
    return generic(in_f32(op.expression), op.shape)


@rule(truncated(any_of(Reduce)), numerics="fast")
def narrow_sum(op: Reduce) -> Tensor:
    """An f64 sum whose result is cut to f32 can be done in f32."""
    require(op.body.combiner and op.body.combiner[0] == "addf", "it is not a sum")
    running = scalar.node("accumulator", (), DType.f64)
    [step] = op.body(*map(element, op.xs), running)
    steps, start = [in_f32(step, running)], narrow(op.inits[0])
    return reduction(steps, [in_f32(running, running)], [start], op.xs[0].shape, op.axes)


@rule(truncated(where(any_of(Broadcast, Transpose, Reshape), lambda op: 1 not in op.x.shape)))
def narrow_before_moving(op: View) -> Tensor:
    """Cut to f32 first, then move half the bytes."""
    return op.with_operands([narrow(op.x)])


@rule(x / Broadcast(y, spread), numerics="fast")
def divide_by_broadcast(it: Generic, x: Tensor, y: Tensor, spread: Spread) -> Tensor:
    """Take the reciprocal of a row's divisor once, then multiply."""
    require(it.dtype.bits >= 32, "the reciprocal could overflow a narrow float")
    reciprocal = scalar.apply("divf", scalar.const(1, y.dtype), element(y))
    return x * Broadcast(generic(reciprocal, y.shape), spread)
