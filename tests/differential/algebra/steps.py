"""The steps that a formula is drawn from. Each gives the term that it made."""

import math
from contextlib import suppress

import numpy as np

from ..builder import Retry
from ..scalars import real
from .formula import MOST_POINTS, Formula, fit, largest, require
from .masks import mask, offset, structured


def recent(f, *ranks):
    """Mostly the latest value, so that steps chain."""
    fitting = [x for x in f.values if not ranks or x.rank in ranks]
    if not fitting:
        return f.argument(f.shape(f.choice(ranks)))
    return fitting[-1] if f.chance(0.7) else f.choice(fitting)


def operand(f, *shape):
    known = [x for x in f.values if x.shape == shape]
    flipped = [x for x in f.values if x.rank > 1 and x.shape == shape[::-1]]
    if known and f.chance(0.4):
        return f.choice(known)
    if flipped and f.chance(0.2):
        return f.let("{}.T", f.choice(flipped))
    if len(shape) == 2 and f.chance(0.25):
        return structured(f, *shape)
    return f.constant(f.numbers(shape)) if f.chance(0.12) else f.argument(shape)


def broadcasting(f, x):
    """An operand that lacks some of the axes of `x`, or none."""
    if f.chance(0.5):
        return operand(f, *x.shape)
    return operand(f, *[n if f.chance(0.6) else 1 for n in x.shape[f.between(0, x.rank) :]])


def summed(f, x, axes, keepdims=False):
    """A narrow integer sum widens unless told not to, and then nothing distributes over it."""
    options = ", keepdims=True" * keepdims + ", dtype=T" * (not f.is_float and f.chance(0.75))
    terms = math.prod(x.shape[k] for k in axes)
    name = "mean" if f.rounds and terms and f.chance(0.3) else "sum"
    return f.let(f"{{}}.{name}({axes}{options})", x, terms=terms + 1)


def extreme(f, x, axes, name, keepdims=False):
    options = ", keepdims=True" * keepdims
    if not all(x.shape[k] for k in axes) or f.chance(0.1):
        options += ", initial={}"
    return f.let(f"{{}}.{name}({axes}{options})", x, f.literal())


def some_axes(f, x):
    return tuple(sorted(f.random.sample(range(x.rank), f.choice([1, 1, f.between(1, x.rank)]))))


def multiplied(f, a, b):
    """`a @ b`."""
    fit(*a.shape, *b.shape[1:][-1:], most=MOST_POINTS)
    fit(*a.shape[:-1], *b.shape[1:][-1:])
    spellings = ["{} @ {}"] * 3
    if b.rank <= 2:
        lhs, rhs = "bij"[-a.rank :], "jk"[: b.rank]
        einsum = f"np.einsum('{lhs},{rhs}->{lhs[:-1]}{rhs[1:]}', {{}}, {{}})"
        spellings += ["np.dot({}, {})", "np.tensordot({}, {}, 1)", einsum]
        if f.chance(0.2):
            fit(*a.shape, *b.shape[1:])
            products = f.let("{}[..., None] * {}" if b.rank == 2 else "{} * {}", a, b)
            return summed(f, products, (a.rank - 1,))
    return f.let(f.choice(spellings), a, b, terms=a.shape[-1] + 1)


def product(f):
    x = recent(f, 1, 2, 3)
    if x.rank < 3 and f.chance(0.4):
        return multiplied(f, operand(f, *f.shape(f.choice([0, 1, 1])), x.shape[0]), x)
    if x.rank == 3 and f.chance(0.5):
        return multiplied(f, x, operand(f, x.shape[0], x.shape[2], f.extent()))
    return multiplied(f, x, operand(f, x.shape[-1], *f.shape(f.choice([0, 1, 1]))))


def symmetric_product(f):
    x = recent(f, 2)
    flipped = f.let("{}.T", x)
    if f.chance(0.3):
        flipped = multiplied(f, flipped, operand(f, x.shape[0], x.shape[0]))
    return multiplied(f, *f.choice([(flipped, x), (x, flipped)]))


def einsum(f):
    xs, extents = [recent(f)], {}

    def label(n):
        known = [name for name in extents if extents[name] == n]
        name = f.choice(known) if known and f.chance(0.3) else chr(ord("a") + len(extents))
        extents[name] = n
        return name

    inputs = ["".join(map(label, xs[0].shape))]
    for _ in range(f.between(0, 3)):
        labels = [
            f.choice(list(extents)) if extents and f.chance(0.6) else label(f.extent())
            for _ in range(f.choice([1, 2, 2, 2, 3]))
        ]
        inputs.append("".join(labels))
        xs.append(operand(f, *map(extents.get, labels)))
    out = f.random.sample(list(extents), f.between(0, min(3, len(extents))))
    fit(*extents.values(), most=MOST_POINTS // len(xs))
    fit(*map(extents.get, out))
    terms = math.prod(n for name, n in extents.items() if name not in out)
    call = f"np.einsum('{','.join(inputs)}->{''.join(out)}'{', {}' * len(xs)})"
    return f.let(call, *xs, terms=terms + len(xs))


def outer(f):
    x, y = recent(f, 1, 2), operand(f, f.extent())
    fit(*x.shape, *y.shape)
    spellings = ["np.outer({}, {})", "np.tensordot({}, {}, 0)", "np.multiply.outer({}, {})"]
    return f.let(f.choice(spellings + [f"{{}}[..., None] {op} {{}}" for op in "*++-"]), x, y)


def kronecker(f):
    a, b = recent(f, 2), operand(f, *f.shape(2))
    fit(*a.shape, *b.shape)
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    spread = f.choice(["({}[:, None, :, None] * {}[:, None])", "np.einsum('ij,kl->ikjl', {}, {})"])
    return f.let(f"{spread}.reshape{shape}", a, b)


def arithmetic(f):
    x = recent(f)
    y = f.literal() if f.chance(0.25) else broadcasting(f, x)
    spellings = ["{} + {}", "{} - {}", "{} * {}"] * 4 + ["np.maximum({}, {})", "np.minimum({}, {})"]
    return f.let(f.choice(spellings), *f.choice([(x, y), (y, x)]))


def power(f):
    spellings = ["{0} ** 2", "{0} * {0}", "np.square({0})", "{0} ** 3", "-{0}", "abs({0})"]
    return f.let(f.choice(spellings), recent(f), terms=2)


def common_factor(f):
    """Terms that share a factor, which is not always on the same side."""
    x, is_matrix = recent(f, 2), f.chance(0.65)
    shape = (x.shape[1], f.choice([x.shape[0], f.extent()])) if is_matrix else x.shape
    total = None
    for _ in range(f.between(2, 3)):
        pair = [x, operand(f, *shape)]
        if shape == x.shape == x.shape[::-1] and f.chance(0.3):
            pair.reverse()
        term = multiplied(f, *pair) if is_matrix else f.let("{} * {}", *pair)
        if f.chance(0.3):
            term = f.let("{} * {}", f.literal(), term)
        total = f.let(f.choice(["{} + {}", "{} - {}"]), total, term) if total else term
    return total


def product_of_sum(f):
    x = recent(f, 1, 2, 3)
    total = f.let(f.choice(["{} + {}", "{} - {}"]), x, broadcasting(f, x))
    if f.chance(0.5):
        return multiplied(f, total, operand(f, x.shape[-1], *f.shape(f.between(0, 1))))
    return f.let("{} * {}", *f.random.sample([total, broadcasting(f, x)], 2))


def reduction(f):
    x = recent(f, 1, 2, 3, 4)
    axes, keepdims = some_axes(f, x), f.chance(0.25)
    if f.chance(0.25):
        return extreme(f, x, axes, f.choice(["max", "min"]), keepdims)
    if f.chance(0.1):
        return f.let(f"np.cumsum({{}}, {axes[0]}, T)", x, terms=x.shape[axes[0]])
    return summed(f, x, axes, keepdims)


def centred(f):
    x = recent(f, 1, 2, 3)
    axes = some_axes(f, x)
    deviations = f.let("{} - {}", x, summed(f, x, axes, keepdims=True))
    return summed(f, f.let("{} ** 2", deviations), axes)


def tropical_product(f):
    x, name = recent(f, 1, 2), f.choice(["max", "min"])
    for _ in range(f.between(1, 2)):
        y = operand(f, x.shape[-1], f.extent())
        fit(*x.shape, y.shape[1])
        sums = f.let(f"{{}}[..., None] {f.choice('++++-*')} {{}}", x, y)
        x = extreme(f, sums, (x.rank - 1,), name if f.chance(0.85) else "max")
    return x


def diagonal(f):
    x = recent(f, 2, 3)
    k, axes = offset(f, *x.shape[:2]), f.random.sample(range(x.rank), 2)
    where = f"{k}, {axes[0]}, {axes[1]}"
    if f.chance(0.4):
        return f.let(f"np.trace({{}}, {where}, T)", x, terms=max(x.shape))
    return f.let(f"np.diag({{}}, {k})" if x.rank == 2 else f"np.diagonal({{}}, {where})", x)


def reshape(f):
    x = recent(f, 1, 2, 3, 4)
    left, shape = x.array.size, []
    for _ in range(f.between(0, 2)):
        shape.append(f.choice([n for n in [*range(1, 25), *x.shape] if n and left % n == 0]))
        left //= shape[-1]
    shape.insert(f.between(0, len(shape)), left)
    return f.let(f"{{}}.reshape({tuple(shape)})", x)


def movement(f):
    x = recent(f, 1, 2, 3)
    order, wider = f.random.sample(range(x.rank), x.rank), (f.extent(), *x.shape)
    fit(*wider, most=MOST_POINTS)

    def cut(n):
        start = f.between(0, max(n - 1, 0))
        return f.choice(
            [":", ":", "::-1", "::2", f"{start}:", f":{start + 1}", start if n else ":"]
        )

    box = ", ".join(str(cut(n)) for n in x.shape)
    spellings = [f"{{}}.transpose({order})", f"{{}}[{box}]"] * 2
    return f.let(f.choice([*spellings, f"np.broadcast_to({{}}, {wider})"]), x)


def masked(f):
    x = recent(f, 2, 3)
    if f.chance(0.25):
        return f.let(f"np.{f.choice(['tril', 'triu'])}({{}}, {offset(f, *x.shape[-2:])})", x)
    other = f.choice([f.literal(0)] * 4 + [f.literal(), None]) or broadcasting(f, x)
    spellings = ["np.where({0}, {1}, {2})", "np.where({0}, {2}, {1})", "{0} * {1}", "{1} * {0}"]
    return f.let(f.choice(spellings), mask(f, *x.shape[-2:]), x, other)


def structured_product(f):
    x = recent(f, 1, 2)
    if f.chance(0.5):
        return multiplied(f, structured(f, f.choice([len(x.array), f.extent()]), len(x.array)), x)
    return multiplied(f, x, structured(f, x.shape[-1], f.choice([x.shape[-1], f.extent()])))


def hidden(f, x, name="max"):
    """`x` with the elements outside a mask out of the reach of an extreme."""
    keep = mask(f, *x.shape[-2:])
    if not f.is_float:
        limits = np.iinfo(x.array.dtype)
        worst = f.literal(limits.min if name == "max" else limits.max)
        return f.let("np.where({}, {}, {})", keep, x, worst)
    worst = f.literal(-math.inf if name == "max" else math.inf)
    if f.chance(0.5):
        return f.let("np.where({}, {}, {})", keep, x, worst)
    return f.let("{} + {}", x, f.let("np.where({}, T(0), T({}))", keep, worst))


def masked_extreme(f):
    x, name = recent(f, 1, 2, 3), f.choice(["max", "min"])
    if x.rank == 1:
        fit(*x.shape * 2)
        x = f.let(f"np.broadcast_to({{}}, {x.shape * 2})", x)
    return extreme(f, hidden(f, x, name), (x.rank - f.between(1, 2),), name)


def exponential(f, x):
    # `real` may split it into the exponentials of its terms, which must not overflow.
    require(f.numerics != "real" or largest(x.magnitude) <= 30)
    return f.function("np.exp({})", x)


def quotient(f, x, y):
    require(np.all(abs(y.array) > 0.01))
    return f.function("{} / {}", x, y, magnitude=x.magnitude / abs(real(y.array)))


def softmax(f, x=None):
    x = x or recent(f, 1, 2, 3)
    axis = x.rank - 1 if f.chance(0.8) else 0
    require(x.shape[axis])
    if f.chance(0.15):  # Only the shift keeps this finite.
        x = f.let("{} + {}", x, f.literal(100))
    if x.rank > 1 and f.chance(0.6):
        x = hidden(f, x)
    if f.chance(0.85):
        x = f.let("{} - {}", x, f.let(f"{{}}.max({axis}, keepdims=True)", x))
    weights = exponential(f, x)
    total = f.let(f"{{}}.sum({axis}, keepdims=True)", weights, terms=x.shape[axis])
    return quotient(f, weights, total)


def attention(f):
    queries = recent(f, 2, 3)
    *heads, rows, width = queries.shape
    length = f.choice([rows, rows, f.extent()])
    keys = f.let("{}.swapaxes(-1, -2)", operand(f, *heads, length, width))
    scores = f.let("{} * {}", multiplied(f, queries, keys), f.literal(max(width, 1) ** -0.5))
    return multiplied(f, softmax(f, scores), operand(f, *heads, length, f.extent()))


def positive(f, x):
    """Some are products of negative factors, whose logarithm or root must not be split."""
    if np.all(x.array > 0.01):
        return x
    if f.chance(0.3):
        return exponential(f, x)
    if np.all(abs(x.array) > 0.1) and f.chance(0.7):
        return f.let(f.choice(["{0} * {0}", "abs({0})"]), x)
    if f.chance(0.25):
        a, b = (f.let("-{}", f.argument(x.shape, "positive")) for _ in range(2))
        return f.let("{} * {}", a, b)
    return f.let(f.choice(["{0} * {0} + {1}", "abs({0}) + {1}"]), x, f.literal(0.5), terms=2)


def smooth(f):
    """One to three functions in a row, since the identities are about pairs of them."""
    x = recent(f)
    for _ in range(f.between(1, 3)):
        kind = f.choice(["exp", "exp", "log", "log", "root", "root", "over", "over", "times"])
        if kind == "exp":
            x = exponential(f, x)
        elif kind == "log":  # The logarithms of its factors may be larger than it is.
            x = f.function("np.log({})", positive(f, x), magnitude=1)
        elif kind == "root":
            exponent = f.choice([0.5, 1.5, -0.5, -1, -2])
            spellings = ["np.sqrt({})", "1 / np.sqrt({})", f"{{}} ** {exponent}"]
            x = f.function(f.choice(spellings), positive(f, x))
        else:
            y = f.literal() if f.chance(0.2) else broadcasting(f, x)
            if y.rank:
                y = exponential(f, y) if f.chance(0.5) else positive(f, y)
            x = quotient(f, x, y) if kind == "over" else f.let("{} * {}", x, y)
    return x


EXACT = [product] * 6 + [arithmetic, reduction] * 5 + [einsum, structured_product, masked] * 3
EXACT += [common_factor, power, movement, reshape, diagonal, outer, tropical_product] * 2
EXACT += [symmetric_product, symmetric_product, kronecker, centred, masked_extreme]
EXACT += [product_of_sum] * 4
ROUNDING = [smooth] * 12 + [softmax] * 3 + [attention] * 5


def build(random):
    """A formula, and the terms for its function to return."""
    f, made = Formula(random), []
    wanted = f.choice([2, 2, 3, 3, 4, 4, 5, 6, 8, 12])
    with np.errstate(all="ignore"):
        while len(made) < wanted:
            before = len(f.values)
            with suppress(Retry):
                x = f.choice(EXACT + ROUNDING * f.rounds)(f)
                require(not np.isinf(x.array).any())
                require(x.array.size or not all(f.extents))
                made.append(x)
                f.values.append(x)
                continue
            del f.values[before:]
    results = [made[-1]]
    for x in reversed(made):
        if len(results) < 4 and (x not in f.needed_by(results) or f.chance(0.05)):
            results.append(x)
    return f, results
