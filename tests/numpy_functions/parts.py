"""Source text for the pieces of a statement: numbers, operands, axes, keys and outputs."""

import numpy as np

from .draft import TYPES, Unsuitable


def is_writable(x):
    return type(x) is np.ndarray and x.flags.writeable


def has_axes(x):
    return x.ndim > 0


def dtype(d):
    return repr(d.random.choice(TYPES))


def number(d):
    r = d.random
    plain = r.choice([0, 1, 2, 3, 7, -1, -3, 100, 300, 70000, 0.5, -2.5, 2.0, 0.1, 1e5, True])
    if r.random() < 0.75:
        return f"({plain})"
    return f"np.{np.dtype(r.choice(TYPES)).name}({r.choice([0, 1, 2, 5, 100])})"


def constant(d, shape):
    x = d.data(shape, d.random.choice(TYPES))
    if x.size > 40 or not x.size:
        return number(d)
    return d.random.choice([f"np.array({x.tolist()}, {x.dtype.name!r})", repr(x.tolist())])


def fits(x, shape):
    return x.ndim <= len(shape) and all(n in (1, m) for n, m in zip(x.shape[::-1], shape[::-1]))


def operand(d, shape):
    """Something that broadcasts to `shape`."""
    r = d.random
    if (draw := r.random()) < 0.25:
        return number(d)
    if draw < 0.35:
        return constant(d, shape[r.randint(0, len(shape)) :])
    if draw < 0.4 and shape and 0 < shape[-1] < 5:
        items = [number(d) for _ in range(shape[-1] - 1)] + [d.pick(lambda x: not x.ndim)[0]]
        return f"[{', '.join(items)}]"
    return d.pick(lambda x: fits(x, shape))[0]


def mask(d, shape):
    if d.random.random() < 0.3 and 0 < np.prod(shape) <= 40:
        return f"np.array({d.data(shape, '?').tolist()})"
    return f"({d.pick(lambda x: x.shape == shape)[0]} > {d.random.choice([0, 1, 3])})"


def axis(d, x):
    return d.random.randrange(-x.ndim, x.ndim) if x.ndim else None


def axes(d, x):
    r = d.random
    return r.choice(
        [None, axis(d, x), axis(d, x), tuple(r.sample(range(x.ndim), r.randint(0, x.ndim)))]
    )


def _slice(d, n):
    r = d.random
    start, stop = (r.choice(["", "", r.randint(-n - 1, n + 1)]) for _ in range(2))
    return f"{start}:{stop}:{r.choice(['', '', '', 2, -1, -2, 3])}"


def traced_index(d, n, rank):
    name, x = d.pick(lambda x: x.ndim >= rank and x.size and x.dtype.kind in "iu")
    if x.ndim > rank:
        name += f"[{', '.join(['0'] * (x.ndim - rank))}]"
    if x.dtype.kind == "i" and d.random.random() < 0.3:
        return f"{name} % {n} - {n}"
    return f"{name} % {n}"


def basic_key(d, shape):
    r, items = d.random, []
    for n in shape[: r.randint(0, len(shape))] if r.random() < 0.4 else shape:
        if r.random() < 0.1:
            items.append("None")
        if (draw := r.random()) < 0.55 or not n:
            items.append(_slice(d, n))
        else:
            items.append(str(r.randrange(-n, n)) if draw < 0.8 else traced_index(d, n, 0))
    if r.random() < 0.2 or not items:
        items.append("...")
    return ", ".join(items)


def advanced_key(d, shape, traced):
    r, items = d.random, []
    if not shape or 0 in shape:
        raise Unsuitable
    if r.random() < 0.2:
        start = r.randrange(len(shape))
        flags = np.random.default_rng(r.getrandbits(32)).random(shape[start:][:2])
        return ", ".join([":"] * start + [f"np.array({(flags < r.random()).tolist()})"])
    count, chosen = r.choice([1, 2, 3, 5, 12, 30]), r.randrange(len(shape))
    for k, n in enumerate(shape):
        if k == chosen and traced and r.random() < 0.5:
            items.append(traced_index(d, n, 1))
        elif k == chosen or r.random() < 0.3:
            indices = [r.randrange(-n, n) for _ in range(count)]
            if r.random() < 0.2:
                indices = list(range(n))[:: r.choice([1, 2, -1])]
            items.append(r.choice([f"{indices}", f"np.array({indices})", f"np.c_[{indices}]"]))
        else:
            items.append(r.choice([_slice(d, n), ":", str(r.randrange(-n, n)), "None, :"]))
    return ", ".join(items)


def output(d, like, *, is_fresh=False):
    """An array for `out=`: one that is in use, or a new one of any type."""
    r = d.random
    if not is_fresh and r.random() < 0.5:
        return d.pick(lambda x: is_writable(x) and x.shape == np.shape(like))[0]
    wider = np.promote_types(like.dtype, r.choice(TYPES)).name
    kind = r.choice([repr(wider), repr(wider), repr(like.dtype.name), dtype(d)])
    return f"np.ones({np.shape(like)}, {kind}, like=a0)"
