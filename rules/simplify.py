"""Fold constants, and give equal computations one spelling."""

from eqsat.dsl import *

from .indices import formula_of
from .scalars import (  # noqa: F401
    compare_narrow,
    divide_by_literal,
    double_negation,
    literals_meet,
    neutral_operand,
    plus_zero,
    whole_power,
    widened_and_cut,
)
from .variables import a, b, spread, x, y

LARGEST_FOLD = 4096
"""Larger constants are left to lowering, which computes them once, ahead of any call."""

_COMMUTING = {"addf", "mulf", "addi", "muli", "andi", "ori", "xori", "cmpi.eq", "cmpi.ne"}
_COMMUTING |= {"maximumf", "minimumf", "maxsi", "minsi", "maxui", "minui"}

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
    has_codes = any(x.dtype is DType.i8 and x.rank > 1 for x in it.operands)
    is_widening = isinstance(it, Generic) and has_codes and it.dtype.bits > 8
    require(not is_widening, "it widens a quantized weight, which could be multiplied as bytes")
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


@rule(where(any_of(Generic), lambda op: generic(op.expression, op.shape) is not op), tidies=True)
def simplify_body(it: Generic) -> Tensor:
    """Drop a body's dead operands, and put the others in the order of their first use."""
    return generic(it.expression, it.shape)


simplify_real_body = retired(
    "simplify_real_body", "It is now these identities.", plus_zero, divide_by_literal, whole_power
)


@rule(Generic(ANY, (x, x)), tidies=True)
def repeated_operand(it: Generic) -> Tensor:
    """Operands that turn out to be equal are one operand."""
    return generic(it.expression, it.shape)


@rule(Generic(ANY, (x, y)), named("other", Generic(ANY, (y, x))))
def commuted_operands(it: Generic, other: Generic) -> tuple[Tensor, Tensor]:
    """`x + y` and `y + x` are one computation. Neither is made where only the other exists."""
    require(in_one_order(it.expression) is in_one_order(other.expression), "the bodies differ")
    return it, it


def in_one_order(root: Scalar) -> Scalar:
    """With the operands of each op that commutes sorted."""
    new: dict[Scalar, Scalar] = {}
    for s in scalar.walk([root]):
        args = sorted((new[a] for a in s.args), key=repr if s.op in _COMMUTING else lambda _: "")
        new[s] = s.with_args(tuple(args))
    return new[root]


def may_have_dead_parts(op: Reduce) -> bool:
    return (
        sum(s.op == "arg" for s in scalar.walk(op.body.results[:1])) < len(op.operands)
        or len(op.inits) > 1
    )


@rule(where(any_of(Reduce), may_have_dead_parts), tidies=True)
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


@rule(Yielded(named("op", Branch(var("test", Fill), ANY, ANY)), ANY, ANY), tidies=True)
def fold_branch(it: Yielded, op: Branch, test: Fill) -> Tensor:
    """A branch on a constant is the arm that it takes."""
    return (op.thens if test.value.value else op.elses)[it.position]
