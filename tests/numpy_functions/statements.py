"""Each function here draws one statement. Those that numpy refuses are mostly drawn again."""

import re

import numpy as np

from . import parts
from .draft import Statement, Unsuitable
from .parts import axes, axis, dtype, has_axes, is_writable, mask, number, operand, output

OPERATORS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "+", "-", "*"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]
UNARY = [
    "negative",
    "positive",
    "abs",
    "sign",
    "square",
    "sqrt",
    "floor",
    "ceil",
    "trunc",
    "rint",
    "invert",
    "logical_not",
    "isnan",
    "isinf",
    "isfinite",
    "fabs",
]
BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "fmod",
    "maximum",
    "minimum",
    "fmax",
    "fmin",
    "less",
    "equal",
    "logical_and",
    "logical_xor",
    "bitwise_or",
    "left_shift",
    "heaviside",
]
ROUNDED = [
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "sin",
    "cos",
    "tanh",
    "arctan",
    "arcsinh",
    "cbrt",
    "deg2rad",
]
EXTREMES = ["max", "min", "nanmax", "any", "all", "ptp"]
RUNNING = ["maximum", "bitwise_xor", "logical_or"]


def _made(d, expression, error=None):
    return Statement(f"{d.fresh} = {expression}", error)


def _one_of(d, *expressions):
    return _made(d, d.random.choice(expressions))


def _variables(d, expression):
    return {name: d.scope[name] for name in re.findall(r"\b[av]\d+\b", expression)}


def _require_one_zero(d, expression):
    """numpy's choice between 0.0 and -0.0 in a maximum or a sum depends on the CPU."""
    floats = [x for x in _variables(d, expression).values() if x.dtype.kind == "f"]
    if "-0.0" in expression or any((np.signbit(x) & (x == 0)).any() for x in floats):
        raise Unsuitable


def _with_out(d, call, share=0.4, *, is_fresh=False):
    """`call` ends in its closing bracket."""
    if d.random.random() >= share:
        return call
    return f"{call[:-1]}, out={output(d, d.peek(call), is_fresh=is_fresh)})"


def view(d):
    r, (a, x) = d.random, d.pick()
    order, k = tuple(r.sample(range(x.ndim), x.ndim)), axis(d, x)
    return _one_of(
        d,
        *[f"{a}[{parts.basic_key(d, x.shape)}]"] * 10,
        f"{a}.T",
        f"{a}.transpose({order})",
        f"np.moveaxis({a}, {k}, {axis(d, x)})",
        f"np.swapaxes({a}, {k}, 0)",
        f"np.flip({a}, {axes(d, x)})",
        f"np.expand_dims({a}, {k})",
        f"np.squeeze({a})",
        f"np.atleast_{r.randint(1, 3)}d({a})",
        f"np.broadcast_to({a}, {(2, *x.shape)})",
        f"{a}.diagonal({r.randint(-1, 1)})",
        f"windows({a}, 2, {k})",
        f"np.array_split({a}, 2, {k})[{r.randint(0, 1)}]",
        f"np.einsum('...ij->...ji', {a})",
        f"np.asarray({a}, {dtype(d)}, like=a0)",
        f"{a}.astype({dtype(d)}, copy=False)",
        f"{a}.real",
    )


def reshape(d):
    r, (a, x) = d.random, d.pick()
    a += r.choice(["", ".copy()", ".copy()"])
    n = r.choice([n for n in range(1, 18) if not x.size % n])
    order = r.choice("CCCF")
    return _one_of(
        d,
        f"{a}.reshape({n}, -1, order={order!r})",
        f"{a}.reshape(-1, 1, {n})",
        f"{a}.ravel({order!r})",
        f"{a}.flatten({order!r})",
    )


def plain_buffer(d):
    name, shape = f"b{len(d.lines)}", d.pick(has_axes)[1].shape
    start = f"{name} = np.ones({shape}, {dtype(d)}); {d.fresh} = np.asarray({name}, like=a0)"
    return Statement(
        start + d.random.choice(["", f"; {name}[{parts.number(d)} > 1] = 0", f"; {name}[:1] = 5"])
    )


def copy(d):
    r, (a, x) = d.random, d.pick()
    k, b = axis(d, x), d.pick(lambda y: y.shape == x.shape)[0]
    mode = r.choice(["edge", "reflect", "symmetric", "wrap"])
    return _one_of(
        d,
        f"{a}.copy()",
        f"np.copy({a})",
        *[f"{a}.astype({dtype(d)})"] * 3,
        f"np.array({operand(d, x.shape)}, {dtype(d)}, like=a0)",
        f"np.full_like({a}, {operand(d, x.shape)})",
        f"np.zeros_like({a}, {dtype(d)})",
        f"np.roll({a}, {r.randint(-3, 3)}, {k})",
        f"np.tile({a}, 2)",
        f"np.repeat({a}, 2, {k})",
        f"np.pad({a}, ({r.randint(0, 2)}, 1), constant_values={operand(d, (2,))})",
        f"np.pad({a}, ({r.randint(0, 3)}, 2), {mode!r})",
        f"np.diff({a}, axis={k})",
        f"np.{r.choice(['tril', 'triu'])}({a}, {r.randint(-1, 1)})",
        f"np.append({a}, {operand(d, x.shape)})",
        f"np.{r.choice('hv')}stack([{a}, {b}])",
        f"np.where({mask(d, x.shape)}, {a}, {operand(d, x.shape)})",
        f"np.nan_to_num({a})",
    )


def join(d):
    a, x = d.pick()
    b, function = d.pick(lambda y: y.shape == x.shape)[0], d.random.choice(["concatenate", "stack"])
    # numpy copies piece by piece, so an output that overlaps one has no defined result.
    return _made(d, _with_out(d, f"np.{function}([{a}, {b}], {axis(d, x) or 0})", is_fresh=True))


def gather(d):
    a, x = d.pick(lambda x: x.ndim and x.size)
    if d.random.random() < 0.7:
        return _made(d, f"{a}[{parts.advanced_key(d, x.shape, traced=True)}]")
    k, mode = axis(d, x), d.random.choice(["raise", "wrap", "clip"])
    index = parts.traced_index(d, x.shape[k] + 3 * (mode != "raise"), d.random.randint(0, 1))
    return _made(d, _with_out(d, f"np.take({a}, {index}, {k}, mode={mode!r})", is_fresh=True))


def arithmetic(d):
    r, (a, x) = d.random, d.pick()
    pair = r.sample([a, operand(d, x.shape)], 2)
    if any(text.startswith("[") for text in pair) and not x.ndim:
        raise Unsuitable
    return _one_of(
        d,
        *[f" {r.choice(OPERATORS + COMPARISONS)} ".join(pair)] * 6,
        f"{a} ** {r.choice([0, 1, 2, 2, 2.0] if x.dtype.kind == 'f' else [0, 1, 2, 2, 3, 11])}",
        f"{r.choice(['-', '~', '+', 'abs'])}({a})",
    )


def ufunc(d):
    r, (a, x) = d.random, d.pick()
    call = r.choice(
        [
            *[f"np.{r.choice(UNARY)}({a})"] * 2,
            *[f"np.{r.choice(BINARY)}({a}, {operand(d, x.shape)})"] * 3,
            f"np.{r.choice(BINARY)}({a}, {operand(d, x.shape)}, dtype={dtype(d)})",
            f"np.clip({a}, {number(d)}, {operand(d, x.shape)})",
            f"np.round({a}, {r.choice([0, 0, 1, -1])})",
        ]
    )
    if re.search("max|min|clip", call):
        _require_one_zero(d, call)
    call = _with_out(d, call, 0.6)
    if "out=" in call and not re.search("clip|round", call) and r.random() < 0.4:
        call = (
            f"{call[:-1]}, {r.choice([f'where={mask(d, x.shape)}', 'casting=' + repr('unsafe')])})"
        )
    return _made(d, call)


def math_function(d):
    a, _ = d.pick()
    call = d.random.choice([f"np.{d.random.choice(ROUNDED)}({a})", f"np.hypot({a}, {number(d)})"])
    value = d.peek(call)
    return _made(d, call, 8 * np.finfo(value.dtype).eps * np.abs(value.astype("f8")))


def assignment(d):
    r, (a, x) = d.random, d.pick(is_writable)
    key = parts.basic_key(d, x.shape) if r.random() < 0.6 else parts.advanced_key(d, x.shape, False)
    shape = np.shape(d.peek(f"{a}[{key}]"))
    value = operand(d, shape)
    if r.random() < 0.3:
        value = f"{a}[{key}]{r.choice(['[::-1]', ' * 2', ' + 1', '.T'])}"
    # Where a key that is not basic overlaps the value, numpy does not copy it first.
    if "[" in key and value in d.names:
        value += ".copy()"
    again = r.choice(["", "", "", f"; {a}[{key}] *= 2"])
    return Statement(f"{a}[{key}] {r.choice(['', '', '', '+', '*', '-'])}= {value}{again}")


def update(d):
    r, (a, x) = d.random, d.pick(lambda x: is_writable(x) or np.isscalar(x))
    return Statement(
        r.choice(
            [
                *[f"{a} {r.choice(OPERATORS)}= {operand(d, x.shape)}"] * 4,
                f"{a}[{mask(d, x.shape)}] = {operand(d, ())}",
                f"{a}.fill({operand(d, ())})" if is_writable(x) else f"{a} += 1",
                f"np.fill_diagonal({a}, {operand(d, ())})" if x.ndim == 2 else f"{a} **= 2",
                f"np.copyto({a}, {operand(d, x.shape)}, where={mask(d, x.shape)})",
                f"for row in {a}: row *= 2",
            ]
        )
    )


def question(d):
    """A branch on what kind of thing a value is."""
    a, _ = d.pick()
    kind = d.random.choice(
        ["np.ndarray", "np.generic", "np.floating", "np.integer", "float", "int"]
    )
    name = d.random.choice(
        ["__len__", "__iter__", "__setitem__", "shape", "tobytes", "dot", "keys"]
    )
    test = d.random.choice(
        [
            f"np.isscalar({a})",
            f"isinstance({a}, {kind})",
            f"hasattr({a}, {name!r})",
            f"np.iterable({a})",
            f"np.result_type({a}, {number(d)}).itemsize > 2",
        ]
    )
    return _made(d, f"np.array(1 if {test} else 2, like=a0)")


def exact_reduction(d):
    r, (a, x) = d.random, d.pick()
    _require_one_zero(d, a)
    keep = f"keepdims={r.random() < 0.3}"
    call = r.choice(
        [
            f"np.{r.choice(EXTREMES)}({a}, {axes(d, x)}, {keep})",
            f"{a}.{r.choice(['argmax', 'argmin'])}({axis(d, x)}, {keep})",
            f"{a}.max({axes(d, x)}, initial=1, where={mask(d, x.shape)})",
            f"np.{r.choice(RUNNING)}.accumulate({a}, {axis(d, x)})",
        ]
    )
    return _made(d, _with_out(d, call, is_fresh=True))


def _summing(d, call, bound=None):
    """A sum in any order. It is exact for integers, and for small multiples of 1/4.

    Otherwise its error follows the sum of the terms' magnitudes, or `bound` where that is given.
    """
    _require_one_zero(d, call)
    plain = call
    if "dot(" not in call:
        call = _with_out(d, call, 0.5, is_fresh=True)
    value, variables = d.peek(call), _variables(d, plain)
    types = [value.dtype, *(x.dtype for x in variables.values())]
    types += [np.dtype(name) for name in re.findall(r"dtype='(\w+)'", call)]
    floats = [np.finfo(t) for t in types if t.kind == "f"]
    if not floats:
        return _made(d, call)
    if value.dtype.kind != "f":
        raise Unsuitable
    wide = {k: np.nan_to_num(abs(x.astype("f8")), nan=1, posinf=1) for k, x in variables.items()}
    with np.errstate(all="ignore"):
        terms = re.sub(r", (dtype='.\d?'|where=.*(?=\)))", "", bound or plain)
        total = np.max(eval(terms, {"np": np}, wide), initial=0)
    # A wider output is where numpy sums, but for these, which first work in their operands' type.
    is_widened = "out=" in call and not re.search("matmul|var|std|dtype=", call)
    narrowest = np.finfo(value.dtype) if is_widened else max(floats, key=lambda t: t.eps)
    if not total < float(narrowest.max) / 2:
        raise Unsuitable
    is_coarse = all((x * 4 % 1 == 0).all() for x in wide.values())
    if is_coarse and not bound and total * 64 * float(narrowest.eps) < 1:
        return _made(d, call)
    count = max(x.size for x in wide.values())
    return _made(d, call, (4 + count**0.5) * (float(narrowest.eps) * total + float(narrowest.tiny)))


def total(d):
    r, (a, x) = d.random, d.pick()
    options = f"{axes(d, x)}, keepdims={r.random() < 0.3}"
    options += r.choice(["", "", "", f", dtype={dtype(d)}", f", where={mask(d, x.shape)}"])
    call = r.choice(
        [
            *[f"{a}.sum({options})"] * 3,
            f"np.nansum({a}, {options})",
            f"np.add.reduce({a}, {options})",
            f"np.cumsum({a}, {axis(d, x)})",
            f"np.trace({a})",
            f"np.prod({a}, {options})" if x.dtype.kind != "f" else f"np.sum({a})",
            f"np.cumprod({a}, {axis(d, x)})" if x.dtype.kind != "f" else f"{a}.cumsum(None)",
        ]
    )
    # A product with a zero in it may have overflowed before.
    return _summing(d, call, f"np.maximum({a}, 1).prod()" if "prod" in call else None)


def statistic(d):
    r, (a, x) = d.random, d.pick()
    name = r.choice(["", "nan"]) + r.choice(["mean", "var", "std"])
    if "mean" in name:
        return _summing(d, f"np.{name}({a}, {axes(d, x)})", f"{a}.sum()")
    ddof = r.choice([0, 0, 1, *x.shape])
    return _summing(d, f"np.{name}({a}, {axes(d, x)}, ddof={ddof})", f"4 * ({a} * {a} + {a}).sum()")


def product(d):
    r, (a, x) = d.random, d.pick(has_axes)
    b, _ = d.pick(lambda y: y.ndim and y.shape[-1] == x.shape[-1])
    call = r.choice(
        [
            f"np.matmul({a}, {b}.T)",
            f"np.dot({a}, {b}.T)",
            f"np.einsum('...k,...k->...', {a}, {b})",
            f"np.einsum('ik,jk->ji', {a}, {b})",
            f"np.einsum('...k->...', {a})",
            f"np.outer({a}, {b})",
        ]
    )
    return _summing(d, call)


WEIGHTS = {
    view: 8,
    reshape: 2,
    plain_buffer: 0.4,
    copy: 4,
    join: 1,
    gather: 2,
    arithmetic: 4,
    ufunc: 5,
    math_function: 0.5,
    assignment: 10,
    update: 6,
    question: 1,
    exact_reduction: 2,
    total: 4,
    statistic: 1.5,
    product: 3,
}
