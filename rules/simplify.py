"""Fold constants, and give equal computations one spelling."""

from eqsat.dsl import *

from . import scalars
from .indices import formula_of
from .variables import a, b, spread, x, y

LARGEST_FOLD = 4096
"""Larger constants are left to lowering, which computes them once, ahead of any call."""

literal = var("literal", Constant)


def folded(x: Tensor) -> Tensor:
    """The value of a tensor that has no free operand."""
    require(not any(t.symbols for t in (x, *x.operands)), "it depends on a dynamic size")
    require(sizes.at_most(x.type.size, LARGEST_FOLD), "the result is too large to fold")
    try:
        [array] = compute([x])
    except ProgramError:
        require(False, "it fails, which only a run may report")
    if x.dtype is DType.index and (found := formula_of(array)) and sizes.loops(found.index[0]):
        return Iota(found)
    return constant(array, x.dtype)


@rule(
    any_of(
        Generic(ANY, each(any_of(Constant))),
        Generic(ANY, (literal, any_of(Iota))),
        Generic(ANY, (any_of(Iota), literal)),
        Slice(literal, ANY),
        Reshape(literal, ANY),
        Transpose(literal, ANY),
        Window(literal, ANY),
        Pad(literal, any_of(Fill), ANY),
        Concat(each(any_of(Constant)), ANY),
        Gather(any_of(Constant, Fill), each(any_of(Constant))),
        Reduce(ANY, ANY, (literal,), (any_of(Constant, Fill),), ANY),
        Contract(any_of(Constant), any_of(Constant), any_of(Constant, Fill), ANY),
    ),
    tidies=True,
)
def fold_constants(it: Tensor) -> Tensor:
    """An op on small constants is a constant."""
    small = (sizes.at_most(x.type.size, LARGEST_FOLD) for x in it.operands)
    require(all(small), "an operand is too large to fold")
    return folded(it)


@rule(Generic(ANY, each(any_of(Iota))), tidies=True)
def fold_indices(it: Generic) -> Tensor:
    """Arithmetic on `linalg.index` alone is a formula, or a table over the dims that it reads."""
    require(it.type.is_static and it.type.size != 0, "its shape is dynamic or empty")
    maps = [x.mapping for x in it.xs if isinstance(x, Iota)]
    read = {loop.expr for m in maps for loop in sizes.loops(m.index[0])}
    axes = tuple(axis for axis, at in enumerate(sizes.positions(it.shape)) if at in read)
    shape = pick(it.shape, axes)
    places = dict(zip(axes, sizes.positions(shape)))
    position = [places.get(axis, 0) for axis in range(it.rank)]
    table = folded(Generic(it.body, tuple(Iota(IndexMap(shape, m.at(position))) for m in maps)))
    return Broadcast(table, Spread(it.shape, axes))


@rule(any_of(Generic), tidies=True)
def simplify_body(it: Generic) -> Tensor:
    """Drop a body's dead operands, and the ops that change nothing, such as `x * 1`."""
    return generic(scalars.rewritten(it.expression, scalars.exact), it.shape)


@rule(any_of(Generic), numerics="fast", tidies=True)
def simplify_real_body(it: Generic) -> Tensor:
    """`x + 0` is `x`, and dividing by a literal is multiplying by its reciprocal."""
    return generic(scalars.rewritten(it.expression, scalars.real), it.shape)


@rule(Generic(ANY, (x, x)), tidies=True)
def repeated_operand(it: Generic) -> Tensor:
    """Operands that turn out to be equal are one operand."""
    return generic(it.expression, it.shape)


@rule(Generic(ANY, (x, y)), named("other", Generic(ANY, (y, x))))
def commuted_operands(it: Generic, other: Generic) -> tuple[Tensor, Tensor]:
    """`x + y` and `y + x` are one computation. Neither is made where only the other exists."""
    mine, theirs = (scalars.rewritten(t.expression, scalars.commuted) for t in (it, other))
    require(mine is theirs, "the bodies differ")
    return it, it


@rule(any_of(Reduce), tidies=True)
def dead_accumulators(it: Reduce) -> Tensor:
    """A reduction needs only the accumulators and operands that its result depends on."""
    running = [scalar.node("accumulator", (), init.dtype, k) for k, init in enumerate(it.inits)]
    steps = it.body(*map(element, it.xs), *running)
    live = reduction(steps, running, it.inits, it.xs[0].shape, it.axes, it.result)
    require(len(live.operands) < len(it.operands), "nothing in it is dead")
    assert isinstance(live, Reduce)
    rounds_each_step = it.dtype.is_float and it.dtype.bits < 32 and not it.body.combiner
    is_sum = live.body.combiner and live.body.combiner[0] == "addf"
    require(not (rounds_each_step and is_sum), "alone, the narrow sum would be widened")
    return live


def by_literal(op: Generic) -> tuple[str, Scalar]:
    """`name` and `k`, where a generic of one operand is `x + k` or `x * k`."""
    step = op.expression
    literals = [a for a in step.args if a.op == "const"]
    require(
        len(op.body.steps) == 1 and step.op in ("addf", "mulf") and literals,
        "the body does not just add or multiply by a literal",
    )
    return step.op, literals[0]


@rule(Generic(ANY, (named("inner", Generic(ANY, (x,))),)), numerics="fast", tidies=True)
def literals_meet(it: Generic, inner: Generic, x: Tensor) -> Tensor:
    """`(x * a) * b` is `x * (a * b)` for literals, and likewise for sums."""
    (op, a), (inner_op, b) = by_literal(it), by_literal(inner)
    require(op == inner_op, "one is a sum and the other a product")
    both = scalar.apply(op, a, b)
    cancels = op == "addf" and both.value == 0
    require(cancels or scalars.is_normal(both.value, it.dtype), "the literal is out of range")
    return generic(scalar.apply(op, element(x), both), it.shape)


@rule((x * Broadcast(a, spread)) * Broadcast(b, spread), numerics="fast", tidies=True)
def factors_meet(x: Tensor, a: Tensor, b: Tensor, spread: Spread) -> Tensor:
    """Multiply two broadcast factors before the broadcast, and constant ones ahead of time."""
    return x * Broadcast(a * b, spread)


@factors_meet.also((x * var("a", Constant)) * var("b", Constant))
def _(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return x * (a * b)


@rule((x + Broadcast(a, spread)) + Broadcast(b, spread), numerics="fast", tidies=True)
def terms_meet(x: Tensor, a: Tensor, b: Tensor, spread: Spread) -> Tensor:
    """Add two broadcast terms before the broadcast, and constant ones ahead of time."""
    return x + Broadcast(a + b, spread)


@terms_meet.also((x - Broadcast(a, spread)) + Broadcast(b, spread))
def _(x: Tensor, a: Tensor, b: Tensor, spread: Spread) -> Tensor:
    return x + Broadcast(b - a, spread)


@terms_meet.also((x + var("a", Constant)) + var("b", Constant))
def _(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return x + (a + b)
