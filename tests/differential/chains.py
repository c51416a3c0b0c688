"""Long chains of movement ops, and long sums."""

from contextlib import suppress
from functools import reduce

from .bodies import Generic, plain
from .builder import Retry, listed, numbers, static
from .scalars import narrow
from .steps import (
    broadcast,
    collapse,
    concat,
    divisor,
    elementwise,
    expand,
    extract_slice,
    insert_slice,
    joined,
    multiply_and_add,
    named_reduction,
    padded,
    reshape,
    sliced,
    transpose,
)

LONGEST_CHAIN = 60


def _latest(b):
    return b.pick(lambda x: x.shape, exact=False)


def _part(b, x, axis, start, size, step=1):
    starts, steps = (list(static(*[n] * len(x.shape))) for n in (0, 1))
    sizes = list(x.sizes)
    starts[axis], sizes[axis], [steps[axis]] = start, size, static(step)
    if any(s.text == "0" for s in x.sizes):
        raise Retry
    return sliced(b, x, starts, sizes, steps)


def _long_axis(b, x, least):
    axes = [axis for axis, n in enumerate(x.shape) if n >= least]
    if not axes:
        raise Retry
    return b.choice(axes)


def shuffle(b):
    """Deal the elements into piles and pick them up again, which no reshape undoes."""
    x = _latest(b)
    count = reduce(lambda m, n: b.arithmetic("muli", m, n), x.sizes)
    if len(x.shape) > 1:
        text = f"tensor.collapse_shape {x.name} [{list(range(len(x.shape)))}] : {x.type} into $"
        x = b.define(text, x.dtype, x.array.reshape(-1), [count], [x])
    [piles] = static(divisor(b, count.n))
    sizes = b.shuffled([piles, b.arithmetic("floordivsi", x.sizes[0], piles)])
    text = f"tensor.expand_shape {x.name} [[0, 1]] output_shape {listed(sizes)} : {x.type} into $"
    transpose(b, b.define(text, x.dtype, x.array.reshape(numbers(sizes)), sizes, [x]), [1, 0])


def trim(b):
    """A slice that keeps most of the tensor, or half of it, so that the chain can go on."""
    x = _latest(b)
    axis, start, step = _long_axis(b, x, 3), b.number(b.between(0, 2)), b.choice([1, 1, 1, 2])
    rest = b.arithmetic("subi", x.sizes[axis], start)
    _part(b, x, axis, start, b.arithmetic("ceildivsi", rest, *static(step)), step)


def flip(b):
    x = _latest(b)
    whole = x.sizes[axis := _long_axis(b, x, 2)]
    _part(b, x, axis, b.arithmetic("subi", whole, *static(1)), whole, -1)


def roll(b):
    x = _latest(b)
    whole = x.sizes[axis := _long_axis(b, x, 2)]
    cut = b.number(b.between(1, whole.n - 1))
    tail = _part(b, x, axis, cut, b.arithmetic("subi", whole, cut))
    joined(b, [tail, _part(b, x, axis, *static(0), cut)], axis)


def border(b):
    x = _latest(b)
    padded(b, x, *([b.number(b.choice([0, 0, 1, 2])) for _ in x.shape] for _ in "lh"))


def many_slices(b):
    x = _latest(b)
    length = x.shape[axis := _long_axis(b, x, 1)]
    most = max(1, length // 20)
    sizes = [b.between(1, most) for _ in range(b.between(10, 40))]
    parts = [_part(b, x, axis, *static(b.between(0, length - n), n)) for n in sizes]
    joined(b, parts, axis)


def many_writes(b):
    for _ in range(b.between(10, 20)):
        with suppress(Retry):
            insert_slice(b)


MOVES = [shuffle] * 6 + [trim, flip, roll, border, transpose, reshape, expand, collapse] * 2
MOVES += [extract_slice, insert_slice, concat, broadcast, elementwise, elementwise]


def chain(b):
    """Movement ops, each on the last one's result. Most chains repeat a few kinds."""
    moves = MOVES if b.chance(0.4) else [b.choice(MOVES) for _ in range(b.between(1, 4))]
    moves = moves + [b.choice([many_slices, many_writes])] * b.chance(0.15)
    b.is_chaining = True
    stop = len(b.values) + b.choice([b.between(2, 20), b.between(2, LONGEST_CHAIN), LONGEST_CHAIN])
    for _ in range(LONGEST_CHAIN):
        if (before := len(b.values)) >= stop:
            break
        try:
            b.choice(moves)(b)
        except Retry:
            del b.values[before:]
    b.is_chaining = False


def long_sum(b):
    """Terms of one sign that round at every step, or integers that wrap."""
    dtype = b.choice(["f32"] * 6 + ["f16", "f64", "i8", "i32"])
    length = b.choice([2053, 4099, 9001, 16_411, 40_000, 100_003, 250_000])
    room = b.profile.points // length
    rows = b.between(1, min(room, b.choice([1, 3, 20])))
    columns = b.between(1, min(room // rows, b.choice([1, 8, 40])))

    def factor(width):
        shape, axes = b.choice([((length, width), "k_"), ((width, length), "_k")])
        top = 256 if dtype[0] == "i" else 0.25 if dtype == "f16" else 1
        array = narrow((b.data.random(shape) * top).astype(int if top > 1 else float), dtype)
        return b.choice([b.argument] * 4 + [b.constant])(shape, dtype, array), axes

    (x, left), (y, right) = factor(rows), factor(columns)
    if b.chance(0.2):
        return named_reduction(b, x, [left.index("k")], "addf" if "f" in dtype else "addi")
    loops = [x.sizes[left.index("_")], y.sizes[right.index("_")], x.sizes[left.index("k")]]
    maps = [plain(2 if a == "k" else own for a in axes) for own, axes in enumerate([left, right])]
    return multiply_and_add(b, Generic(b, loops, [0, 1]), list(zip([x, y], maps)))
