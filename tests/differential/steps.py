"""The ops that a random program is made of. Each step adds a few to a `Builder`."""

from functools import reduce

import numpy as np

from .bodies import Generic, Region, plain
from .builder import Retry, Size, Value, dynamic_ones, listed, numbers, static
from .scalars import FLOATS, NUMPY, bits, casts, info, narrow, ops_on, real

FLOAT_COMBINERS = ["addf"] * 4 + ["maximumf", "minimumf", "maxnumf", "minnumf", "mulf"]
INTEGER_COMBINERS = ["addi"] * 3 + ["muli", "andi", "ori", "xori"]
INTEGER_COMBINERS += ["maxsi", "minsi", "maxui", "minui"]


def operand(b, shape, dtype):
    """A tensor of a given type: one that exists, a new one, or one moved into shape."""
    shape = tuple(shape)
    same = [x for x in b.values if x.shape == shape and x.dtype == dtype and x.is_exact]
    if same and b.chance(0.5):
        return b.choice(same)
    kind = b.choice(
        ["argument"] * 4 + ["constant"] * 2 + ["fill", "slice", "pad", "turn", "spread"]
    )
    if kind == "fill":
        return b.fill(static(*shape), b.scalar(dtype))
    if kind == "constant":
        return b.constant(shape, dtype)
    if kind == "slice" and all(shape):
        larger = [
            x for x in b.values if x.dtype == dtype and x.is_exact and x.array.ndim == len(shape)
        ]
        larger = [x for x in larger if all(a >= n for a, n in zip(x.shape, shape))]
        x = b.choice(larger) if larger else b.argument([n + b.between(0, 2) for n in shape], dtype)
        starts = static(*(b.between(0, a - n) for a, n in zip(x.shape, shape)))
        return sliced(b, x, starts, static(*shape), static(*[1] * len(shape)))
    if kind == "pad":
        low = [b.between(0, min(2, n // 2)) for n in shape]
        high = [b.between(0, min(2, n // 2)) for n in shape]
        x = operand(b, [n - a - c for n, a, c in zip(shape, low, high)], dtype)
        return padded(b, x, static(*low), static(*high))
    if kind == "turn":
        order = b.shuffled(range(len(shape)))
        return transpose(
            b, operand(b, [shape[a] for a in order], dtype), np.argsort(order).tolist()
        )
    if kind == "spread" and shape:
        axes = [a for a in range(len(shape)) if b.chance(0.5)]
        g = Generic(b, static(*shape))
        return g.elementwise(g.read(operand(b, [shape[a] for a in axes], dtype), plain(axes)))
    return b.argument(shape, dtype)


def _box(b, x):
    starts, sizes, steps = [], [], []
    for whole in x.sizes:
        start, size, step = Size(0, "0"), whole, Size(1, "1")
        if whole.text == "0":  # MLIR allows no slice of it, not even an empty one.
            raise Retry
        if whole.n and b.chance(0.6):
            start = b.number(b.between(0, b.choice([min(2, whole.n - 1), whole.n - 1])))
            step = b.number(b.choice([1, 1, 1, 2, 3]))
            size = b.arithmetic("ceildivsi", b.arithmetic("subi", whole, start), step)
            if b.chance(0.6):
                size = b.number(b.choice([1, b.between(int(not b.has_empties), size.n)]))
            if size.n and b.chance(0.12):  # The same positions, backwards.
                start, [step] = b.number(start.n + (size.n - 1) * step.n), static(-step.n)
            elif not size.n and (end := b.number(whole.n)).is_dynamic:
                start = end
            if b.chance(0.1):  # An offset that only the data knows.
                held = b.argument((), "index", np.array(start.n, np.int64))
                start = Size(start.n, b.emit(f"tensor.extract {held.name}[] : {held.type}"))
        starts.append(start), sizes.append(size), steps.append(step)
    return starts, sizes, steps


def _where(starts, sizes, steps):
    spans = zip(*map(numbers, (starts, sizes, steps)))
    ends = ((a, a + n * step, step) for a, n, step in spans)
    return (*(slice(a, stop if stop >= 0 else None, step) for a, stop, step in ends), ...)


def _rank_reduced(b, sizes):
    return [s for s in sizes if s.text != "1" or b.chance(0.6)]


def sliced(b, x, starts, sizes, steps, kept=None):
    kept = sizes if kept is None else kept
    text = f"tensor.extract_slice {x.name}{listed(starts)} {listed(sizes)} {listed(steps)}"
    array = x.array[_where(starts, sizes, steps)].reshape(numbers(kept))
    return b.define(f"{text} : {x.type} to $", x.dtype, array, kept, [x])


def extract_slice(b):
    x = b.pick(exact=False)
    box = _box(b, x)
    sliced(b, x, *box, _rank_reduced(b, box[1]))


def insert_slice(b):
    dest = b.pick(exact=False)
    starts, sizes, steps = _box(b, dest)
    kept = _rank_reduced(b, sizes)
    x = b.cast(operand(b, numbers(kept), dest.dtype), [s.is_dynamic for s in kept])
    array = np.array(dest.array)
    array[_where(starts, sizes, steps)] = x.array.reshape(numbers(sizes))
    box = f"{listed(starts)} {listed(sizes)} {listed(steps)}"
    text = f"tensor.insert_slice {x.name} into {dest.name}{box} : {x.type} into $"
    b.define(text, dest.dtype, array, dest.sizes, [dest])


def insert_element(b):
    dest = b.pick(lambda x: x.array.size)
    source = b.pick(lambda x: x.array.size and x.dtype == dest.dtype)
    here, there = ([b.number(b.between(0, n - 1)) for n in x.shape] for x in (source, dest))
    name = b.emit(f"tensor.extract {source.name}[{', '.join(map(b.index, here))}] : {source.type}")
    array, value = np.array(dest.array), source.array[numbers(here)]
    array[numbers(there)] = value
    text = f"tensor.insert {name} into {dest.name}[{', '.join(map(b.index, there))}] : $"
    b.define(text, dest.dtype, array, dest.sizes)
    if b.chance(0.3):
        other = b.scalar(dest.dtype)
        array = np.stack([value, other.array[()], value]).reshape(3, 1)
        text = f"tensor.from_elements {name}, {other.name}, {name} : $"
        b.define(text, dest.dtype, array, static(3, 1))


def _border_lookup(b, region, position, low, x):
    """A border from a table, which may be too short for the positions that `x` fills."""
    is_only_low = region.shape == (low.n + x.shape[0], *x.shape[1:])
    table = operand(b, [max(1, low.n if is_only_low else region.shape[0])], x.dtype)
    text = f"tensor.extract {table.name}[{position.name}] : {table.type}"
    return region.emit(text, x.dtype, table.array.take(position.array, mode="clip"))


def padded(b, x, low, high, value=None):
    sizes = [
        b.arithmetic("addi", b.arithmetic("addi", a, n), c) for a, n, c in zip(low, x.sizes, high)
    ]
    if not sizes:
        return x
    region = Region(b, sizes)
    position = [region.bind("index", axis) for axis in region.grid]
    if value is None and b.chance(0.08):
        value = _border_lookup(b, region, position[0], low[0], x)
    elif value is None:
        value = region.convert(b.choice(position), x.dtype) if b.chance(0.05) else b.scalar(x.dtype)
    array = np.array(np.broadcast_to(value.array, region.shape))
    array[_where(low, x.sizes, static(*[1] * len(low)))] = x.array
    text = f"tensor.pad {x.name} low{listed(low)} high{listed(high)} "
    text += f"{region.text(position, 'tensor.yield', value)} : {x.type} to $"
    return region.note(b.define(text, x.dtype, array, sizes, [x]))


def pad(b):
    x = b.pick(exact=False)
    low, high = ([b.number(b.choice([0, 0, 0, 1, 1, 2, 5])) for _ in x.shape] for _ in "lh")
    padded(b, x, low, high)


def concat(b):
    x = b.pick(lambda x: x.shape, exact=False)
    axis, parts = b.between(0, len(x.shape) - 1), [x]
    for _ in range(b.between(1, 3)):
        n = b.choice([x.shape[axis], b.extent(2 * x.shape[axis] + 2)])
        parts.append(operand(b, [*x.shape[:axis], n, *x.shape[axis + 1 :]], x.dtype))
    joined(b, b.shuffled(parts), axis)


def joined(b, parts, axis):
    sizes = [min(column, key=lambda s: s.is_dynamic) for column in zip(*(p.sizes for p in parts))]
    sizes[axis] = reduce(lambda m, n: b.arithmetic("addi", m, n), [p.sizes[axis] for p in parts])
    text = f"tensor.concat dim({axis}) {', '.join(p.name for p in parts)}"
    text += f" : ({', '.join(p.type for p in parts)}) -> $"
    b.define(text, parts[0].dtype, np.concatenate([p.array for p in parts], axis), sizes, parts)


def divisor(b, n):
    return b.choice([k for k in range(1, min(n, 64) + 1) if n % k == 0] or [1, 2])


def expand(b, x=None):
    x, sizes, groups = x or b.pick(lambda x: len(x.shape) < 5, exact=False), [], []
    for whole in x.sizes:
        parts = [whole]
        while len(sizes) + len(parts) < 5 and b.chance(0.5):
            factor = b.number(divisor(b, parts[0].n))
            parts[:1] = (
                b.shuffled([b.arithmetic("floordivsi", parts[0], factor), factor])
                if parts[0].n
                else [parts[0], factor]
            )
        groups.append(list(range(len(sizes), len(sizes) + len(parts))))
        sizes += parts
    sizes = sizes or static(1, 1)
    if len(sizes) == len(x.sizes):
        raise Retry
    x = b.cast(x, [any(sizes[a].is_dynamic for a in group) for group in groups])
    text = f"tensor.expand_shape {x.name} {groups} output_shape {listed(sizes)} : {x.type} into $"
    return b.define(text, x.dtype, x.array.reshape(numbers(sizes)), sizes, [x])


def collapse(b):
    x, groups = b.pick(lambda x: len(x.shape) > 1, exact=False), []
    for axis in range(len(x.shape)):
        groups += [[axis]] if not axis or b.chance(0.4) else [[*groups.pop(), axis]]
    if len(groups) == len(x.shape):
        raise Retry
    groups = [] if all(s.text == "1" for s in x.sizes) else groups
    sizes = [
        reduce(lambda m, n: b.arithmetic("muli", m, n), [x.sizes[a] for a in g]) for g in groups
    ]
    text = f"tensor.collapse_shape {x.name} {groups} : {x.type} into $"
    y = b.define(text, x.dtype, x.array.reshape(numbers(sizes)), sizes, [x])
    if b.chance(0.3):
        expand(b, y)


def reshape(b):
    x = b.pick(lambda x: x.shape, exact=False)
    count = reduce(lambda m, n: b.arithmetic("muli", m, n), x.sizes)
    factor = b.number(divisor(b, count.n))
    sizes = b.shuffled([b.arithmetic("floordivsi", count, factor), factor])
    shape = b.emit(f"tensor.from_elements {', '.join(map(b.index, sizes))} : tensor<2xindex>")
    text = f"tensor.reshape {x.name}({shape}) : ({x.type}, tensor<2xindex>) -> $"
    b.define(text, x.dtype, x.array.reshape(numbers(sizes)), sizes, [x])


def transpose(b, x=None, order=None):
    x = x or b.pick(lambda x: len(x.shape) > 1, exact=False)
    order = b.shuffled(range(len(x.shape))) if order is None else order
    if not order:
        return x
    out = b.empty([x.sizes[a] for a in order], x.dtype)
    text = f"linalg.transpose ins({x.name} : {x.type}) outs({out.name} : $) permutation = {order}"
    return b.define(text, x.dtype, x.array.transpose(order), out.sizes, [x])


def broadcast(b):
    x = b.pick(lambda x: len(x.shape) < 4, exact=False)
    axis, sizes = b.between(0, len(x.shape)), list(x.sizes)
    sizes.insert(axis, b.number(b.extent(b.profile.elements // max(1, x.array.size))))
    out = b.empty(sizes, x.dtype)
    text = f"linalg.broadcast ins({x.name} : {x.type}) outs({out.name} : $) dimensions = [{axis}]"
    b.define(text, x.dtype, np.broadcast_to(np.expand_dims(x.array, axis), out.shape), sizes, [x])


def retype(b):
    x = b.pick(exact=False)
    b.cast(x, [b.chance(b.dynamism) for _ in x.shape])


def generate(b):
    region = Region(b, [b.number(n) for n in b.shape(b.between(1, 3))])
    position = [region.bind("index", axis) for axis in region.grid]
    y = region.convert(region.expression(), b.dtype())
    text = f"tensor.generate {dynamic_ones(region.loops)} "
    text += f"{region.text(position, 'tensor.yield', y)} : $"
    region.note(b.define(text, y.dtype, np.broadcast_to(y.array, region.shape), region.loops))


def whole_tensor_op(b):
    x = b.pick()
    region = Region(b, x.sizes)
    op = b.choice([op for op in ops_on(x.dtype).values() if not op.text.startswith("math.c")])
    if x.dtype == "index" and op.text.startswith("math"):
        raise Retry
    is_dynamic = [s.is_dynamic for s in x.sizes]
    xs = [x, *(b.cast(operand(b, x.shape, x.dtype), is_dynamic) for _ in op.reads[1:])]
    y = region.apply(op, *xs)
    text = f"{op.text} {', '.join(x.name for x in xs)} : {x.type}"
    region.note(b.define(text, y.dtype, y.array, x.sizes, ulps=y.ulps))


def whole_tensor_cast(b):
    x, to = b.pick(), b.choice(list(NUMPY))
    if not (options := casts(x.dtype, to)):
        raise Retry
    region, op = Region(b, x.sizes), b.choice(options)
    text = op.text.replace("arith.bitcast", b.choice(["arith.bitcast", "tensor.bitcast"]))
    array = region.apply(op, x, to=to).array
    region.note(b.define(f"{text} {x.name} : {x.type} to $", to, array, x.sizes))


def whole_tensor_select(b):
    x = b.pick()
    is_dynamic = [s.is_dynamic for s in x.sizes]
    y, mask = (b.cast(operand(b, x.shape, dtype), is_dynamic) for dtype in (x.dtype, "i1"))
    mask = b.scalar("i1") if b.chance(0.3) else mask
    text = f"arith.select {mask.name}, {x.name}, {y.name} : {mask.type}, $"
    b.define(text, x.dtype, np.where(mask.array, x.array, y.array), x.sizes)


def _window(b, g):
    """An index expression that is no plain loop."""
    i, j = (b.between(0, len(g.loops) - 1) for _ in "ij")
    k = b.between(2, 3)
    options = [f"d{i} + d{j}", f"d{i} * {k} + d{j}", f"d{i} * {k}", f"d{i} + {k}", f"{k - 2}"]
    options += [f"d{i} floordiv {k}", f"d{i} mod {k}", f"{g.shape[i] - 1} - d{i}"]
    return b.choice([*options, f"(d{i} + d{j}) mod {k}", f"(d{i} * 3 + 1) floordiv 2"])


def _read_another(b, g, dtype):
    for x in b.shuffled(b.values[-6:]) if b.chance(0.5) else ():
        options = [[k for k, n in enumerate(g.shape) if n == extent] for extent in x.shape]
        if x.is_exact and all(options):
            return g.read(x, plain(map(b.choice, options)))
    axes = [k for k in range(len(g.loops)) if not b.chance(0.3)]
    axes = b.shuffled(axes) if b.chance(0.3) else axes
    expressions, shape = plain(axes), [g.shape[k] for k in axes]
    if g.loops and all(g.shape) and b.chance(0.25):
        at = b.between(0, len(axes))
        window = _window(b, g)
        expressions[at : at + 1] = [window]
        shape[at : at + 1] = [int(max(g.at(window).max(), 0)) + 1 + b.between(0, 1)]
    return g.read(operand(b, shape, dtype), expressions)


def _gather(b, g):
    table = b.pick(lambda x: x.array.size and x.shape)
    index = []
    for size in table.sizes:
        axes = [k for k in range(len(g.loops)) if b.chance(0.5)]
        fitting = [k for k, n in enumerate(g.shape) if n <= size.n]
        if fitting and b.chance(0.5):
            index.append(g.position(b.choice(fitting)))
        elif g.loops and b.chance(0.3):
            extent = Value(b.index(size), "index", np.array(size.n))
            scaled = g.apply(
                "muli", g.position(b.between(0, len(g.loops) - 1)), b.literal("index", 3)
            )
            index.append(g.apply("remui", scaled, extent))
        else:
            shape, dtype = [g.shape[k] for k in axes], b.choice(["i32", "i64", "index"])
            array = narrow(b.data.integers(0, size.n, shape), dtype)
            indices = b.choice([b.argument, b.constant])(shape, dtype, array)
            index.append(g.convert(g.read(indices, plain(axes)), "index"))
    del g.scalars[1:]
    text = f"tensor.extract {table.name}[{', '.join(i.name for i in index)}] : {table.type}"
    g.emit(text, table.dtype, table.array[tuple(i.array for i in index)])
    if b.chance(0.6):
        del g.scalars[:-1]


def _guarded_lookup(b, g):
    """A read that a branch keeps in bounds, as in a padding that was fused."""
    table = b.pick(lambda x: len(x.shape) == 1)
    [size] = table.sizes
    position = g.position(b.between(0, len(g.loops) - 1))
    at = g.apply("subi", position, b.literal("index", b.between(0, 2)))
    inside = g.apply("cmpi.ult", at, Value(b.index(size), "index", np.array(size.n)))
    del g.scalars[-3:]
    array = np.append(table.array, narrow(0, table.dtype))[np.clip(at.array, 0, size.n)]
    text = f"tensor.extract {table.name}[{at.name}] : {table.type}"
    g.either(inside, lambda: g.emit(text, table.dtype, array), lambda: b.scalar(table.dtype))


def _loops_over(b, x, reduces):
    """A generic that reads `x` through a permutation, and perhaps some other things."""
    order = b.shuffled(range(len(x.shape))) if b.chance(0.3) else range(len(x.shape))
    order = [a for a in order if x.sizes[a].text != "1" or not b.chance(0.3)]
    loops = [x.sizes[a] for a in order]
    kept = [k for k in range(len(loops)) if not (reduces and b.chance(0.5))]
    if reduces and len(kept) == len(loops):
        kept = kept[:-1]
    elif not reduces and b.chance(0.15):
        kept.append(len(loops))
        loops.append(b.number(b.extent(b.profile.elements // max(1, x.array.size))))
    kept = b.shuffled(kept) if b.chance(0.2) else kept
    if reduces and b.chance(0.15) and len(kept) < len(loops):
        kept.insert(b.between(0, len(kept)), None)
    g = Generic(b, loops, kept)
    if reduces and not g.reduced:
        raise Retry
    g.read(x, [f"d{order.index(a)}" if a in order else "0" for a in range(len(x.shape))])
    if b.chance(0.15):
        _gather(b, g)
    elif loops and b.chance(0.05):
        _guarded_lookup(b, g)
    for _ in range(b.choice([0, 0, 0, 1] if reduces else [0, 1, 1, 2])):
        _read_another(b, g, x.dtype if b.chance(0.85) else b.dtype())
    if loops and b.chance(0.15):
        g.position(b.between(0, len(loops) - 1))
    if loops and b.chance(0.04):
        g.affine(_window(b, g))
    if b.chance(0.04):
        g.add_assert(g.scalars[-1])
    return g


def elementwise(b):
    g = _loops_over(b, b.pick(), reduces=False)
    if b.chance(0.1):  # The body reads its output.
        dtype = g.scalars[0].dtype
        g.scalars.append(g.write(operand(b, numbers(g.out_sizes), dtype)))
        return g.elementwise(g.convert(g.expression(), dtype))
    first = [g.expression()] if b.chance(0.1) else []
    g.scalars[:] = g.scalars[:2] if first else g.scalars
    return g.elementwise(*first, g.expression(may_approximate=True))


def initial(b, g, dtype):
    if b.chance(0.3):
        x = operand(b, numbers(g.out_sizes), dtype)
        return b.cast(x, [s.is_dynamic and k is not None for s, k in zip(x.sizes, g.kept)])
    return b.fill(g.out_sizes, b.scalar(dtype) if b.chance(0.3) else b.literal(dtype, 0))


def reduction(b):
    g = _loops_over(b, b.pick(lambda x: x.shape), reduces=True)
    term = g.expression()
    combiner = b.choice(FLOAT_COMBINERS if term.dtype in FLOATS else INTEGER_COMBINERS)
    g.reduce(combiner, term, initial(b, g, term.dtype))


def named_reduction(b, x=None, axes=None, combiner=None, start=None):
    x = x or b.pick(lambda x: x.shape)
    axes = axes or [a for a in range(len(x.shape)) if b.chance(0.5)] or [0]
    g = Generic(b, x.sizes, [a for a in range(len(x.shape)) if a not in axes])
    combiner = combiner or b.choice(FLOAT_COMBINERS if x.dtype in FLOATS else INTEGER_COMBINERS)
    init = (
        initial(b, g, x.dtype) if start is None else b.fill(g.out_sizes, b.literal(x.dtype, start))
    )
    init = b.cast(init, [s.is_dynamic for s in g.out_sizes])
    array, slack = g.folded(combiner, x, init)
    text = f"linalg.reduce {{ arith.{combiner} }} ins({x.name} : {x.type}) outs({init.name} : $)"
    return b.define(f"{text} dimensions = {axes}", x.dtype, array, init.sizes, slack=slack)


def argmax(b):
    g = _loops_over(b, b.pick(lambda x: x.shape), reduces=True)
    x, kind = g.expression(), b.choice(["i32", "i64"])
    position = g.convert(g.position(g.reduced[-1]), kind)
    inits = [initial(b, g, x.dtype), initial(b, g, kind)]
    best, where = map(g.write, inits)
    names = ["cmpf.ogt", "cmpf.oge", "cmpf.ult"] if x.dtype in FLOATS else ["cmpi.sgt", "cmpi.ule"]
    op = ops_on(x.dtype)[b.choice(names)]
    better = g.apply(op, x, best)
    yielded = [g.select(better, x, best), g.select(better, position, where)]
    if len(g.terms(x.array)) > 2000:
        raise Retry
    finals = [init.array for init in inits]
    for new in zip(g.terms(x.array), g.terms(position.array)):
        take = op(x.dtype, np.asarray(new[0]), finals[0])[0]
        finals = [np.where(take, *pair) for pair in zip(new, finals)]
    g.finish(yielded, finals)


def ordered_reduction(b):
    """`x - accumulator`, whose order matters."""
    g = _loops_over(b, b.pick(lambda x: x.shape), reduces=True)
    x = g.expression()
    init, op = initial(b, g, x.dtype), ops_on(x.dtype)["subf" if x.dtype in FLOATS else "subi"]
    step, final = g.apply(op, x, g.write(init)), init.array
    if len(g.terms(x.array)) > 300:
        raise Retry
    for term in g.terms(x.array):
        final = narrow(op(x.dtype, np.asarray(term), final)[0], x.dtype)
    g.is_real = False
    g.finish([step], [final])


def multiply_and_add(b, g, factors, named=None):
    """Sum products of the operands, each given with its map, perhaps in a wider type."""
    dtype = factors[0][0].dtype
    xs = [g.read(x, expressions) for x, expressions in factors]
    if dtype in ("f16", "bf16", "i8", "i16") and b.chance(0.6):
        wider = "f32" if dtype in FLOATS else "i32"
        # A named op extends by sign. Spelled out, each factor may be unsigned.
        ways = casts(dtype, wider)
        widenings = [ways[0] if named else b.choice(ways) for _ in xs]
        xs, dtype = [g.apply(way, x, to=wider) for way, x in zip(widenings, xs)], wider
    suffix = "f" if dtype in FLOATS else "i"
    term, init = g.apply("mul" + suffix, *xs), initial(b, g, dtype)
    if not named or dtype in ("i1", "index") or b.chance(0.3):
        return g.reduce("add" + suffix, term, init, xs)
    array, slack = g.folded("add" + suffix, term, init, xs)
    names, types = (", ".join(getattr(x, a) for x, _ in factors) for a in ("name", "type"))
    text = f"linalg.{named} ins({names} : {types}) outs({init.name} : $) -> $"
    return g.note(b.define(text, dtype, array, init.sizes, slack=slack))


def contraction(b):
    x = b.pick(lambda x: x.shape)
    rank = len(x.shape)
    room = min(b.profile.points // max(1, x.array.size), b.profile.elements // max(1, *x.shape))
    loops, named = [*x.sizes, b.number(b.extent(room))], None
    summed = [a for a in range(rank) if b.chance(0.4)] or [rank - 1]
    batch = [a for a in range(rank) if a not in summed and b.chance(0.25)]
    other = [*batch, *summed, rank]
    kept = [k for k in range(rank + 1) if k not in summed]
    if rank in (2, 3) and b.chance(0.4):
        named = "matmul" if rank == 2 else "batch_matmul"
        other, kept = [*range(rank - 2), rank - 1, rank], [*range(rank - 1), rank]
    elif b.chance(0.5):
        other, kept = b.shuffled(other), b.shuffled(kept) if b.chance(0.5) else kept
    shape = [loops[k].n for k in other]
    y = b.constant(shape, x.dtype) if b.chance(0.3) else operand(b, shape, x.dtype)
    factors = [(x, plain(range(rank))), (y, plain(other))]
    multiply_and_add(b, Generic(b, loops, kept), factors if named else b.shuffled(factors), named)


def convolution(b):
    """Its loops are batch, filter, row, column, channel, and the window's row and column."""
    most = round(b.profile.points ** (1 / 4))
    dtype, stride, dilation = b.dtype(), b.choice([1, 1, 2]), b.choice([1, 1, 1, 2])
    window = b.choice([(3, 3), (3, 3), (1, 1), (2, 2), (1, 3)])
    loops = [b.between(1, 2), *(b.extent(most) or 1 for _ in range(4)), *window]
    reach = [(loops[2 + k] - 1) * stride + (window[k] - 1) * dilation + 1 for k in (0, 1)]
    at = [f"d{2 + k} * {stride} + d{5 + k} * {dilation}" for k in (0, 1)]
    border = [int(n > 2 and b.chance(0.6)) for n in reach]
    is_nchw, kind = b.chance(0.5), b.choice(["conv", "conv", "depthwise", "pool"])

    def laid_out(batch, channel, *plane):
        return [batch, channel, *plane] if is_nchw else [batch, *plane, channel]

    channel = 4 if kind == "conv" else 1
    loops[4] = loops[4] if kind == "conv" else 1
    inside = laid_out(loops[0], loops[channel], *(n - 2 * k for n, k in zip(reach, border)))
    edges = static(*laid_out(0, 0, *border))
    x = padded(b, operand(b, inside, dtype), edges, edges, b.literal(dtype))
    g, image = Generic(b, static(*loops), laid_out(0, 1, 2, 3)), laid_out("d0", f"d{channel}", *at)
    axes = [1, 4, 5, 6] if is_nchw else [5, 6, 4, 1]
    shape = [loops[k] for k in axes]
    weights = b.constant(shape, dtype) if b.chance(0.5) else operand(b, shape, dtype)
    if kind == "pool":
        term = g.read(x, image)
        g.read(b.empty(static(*loops[4:]), dtype), plain([4, 5, 6]))
        names = ["maximumf", "addf"] if dtype in FLOATS else ["maxsi", "addi"]
        return g.reduce(b.choice(names), term, initial(b, g, dtype))
    steps = (
        f"strides = dense<{stride}> : vector<2xi64>, dilations = dense<{dilation}> : vector<2xi64>"
    )
    named = f"conv_2d_{'nchw_fchw' if is_nchw else 'nhwc_hwcf'} {{{steps}}}" * (kind == "conv")
    return multiply_and_add(b, g, [(x, image), (weights, plain(axes))], named)


def centre_rows(b):
    """Reduce along an axis and combine the result with the rows, as a normalization does."""
    x = b.pick(lambda x: x.shape)
    for _ in range(b.between(1, 2)):
        rank = len(x.shape)
        axis = b.between(0, rank - 1) if b.chance(0.3) else rank - 1
        names = ["maximumf", "addf"] if x.dtype in FLOATS else ["maxsi", "addi"]
        rows = named_reduction(b, x, [axis], b.choice(names), 0)
        if not rows.is_exact:
            return
        g = Generic(b, x.sizes)
        g.read(x, plain(range(rank)))
        g.read(rows, plain(a for a in range(rank) if a != axis))
        x = g.elementwise(g.convert(g.expression(), x.dtype))


def attention(b):
    """A softmax, which may feed a product."""
    x = b.pick(lambda x: x.shape and x.array.size and x.dtype in FLOATS and bits(x.dtype) > 16)
    rank, scores = len(x.shape), real(x.array)
    axis = b.between(0, rank - 1) if b.chance(0.2) else rank - 1
    if not np.all(abs(scores) < 1e4) or np.any(scores % 0.25):
        raise Retry
    weights = np.exp(scores - scores.max(axis, keepdims=True))
    weights /= weights.sum(axis, keepdims=True)
    out, slack = b.empty(x.sizes, x.dtype), 64 * float(info(x.dtype).eps)
    text = f"linalg.softmax dimension({axis}) ins({x.name} : $) outs({out.name} : $) -> $"
    y = b.define(text, x.dtype, narrow(weights, x.dtype), x.sizes, slack=slack)
    if axis == rank - 1 and b.chance(0.7):
        loops = [*x.sizes, *static(b.extent(b.profile.points // x.array.size))]
        g = Generic(b, loops, [*range(axis), rank])
        axes = [*range(rank - 2), axis, rank]
        values = operand(b, [g.shape[k] for k in axes], x.dtype)
        if not np.all(abs(real(values.array)) < 10):
            raise Retry
        term = g.apply("mulf", g.read(y, plain(range(rank))), g.read(values, plain(axes)))
        accumulator = g.write(b.fill(g.out_sizes, b.literal(x.dtype, 0)))
        total = narrow(g.terms(real(term.array)).sum(0), x.dtype)
        g.finish([g.apply("addf", accumulator, term)], [total], slack=20 * slack)


LIGHT = [elementwise] * 8 + [extract_slice] * 5 + [pad, expand, collapse, reduction] * 3
LIGHT += [insert_slice, concat, transpose, broadcast] * 2
LIGHT += [reshape, retype, generate, whole_tensor_op, insert_element]
LIGHT += [named_reduction, argmax, ordered_reduction, whole_tensor_cast, whole_tensor_select]
HEAVY = [contraction] * 4 + [convolution, centre_rows, attention, reduction]
