"""Packs, and the ops of IREE's own dialects."""

from functools import reduce

import numpy as np

from .bodies import Region
from .builder import Retry, Size, flow_dims, listed, names_and_types, numbers, static
from .scalars import FLOATS, NUMPY, bits, narrow, ops_on, real
from .steps import FLOAT_COMBINERS, INTEGER_COMBINERS, divisor, operand

DIALECTS = ["iree_linalg_ext", "tm_tensor"]


def _tiling(b, sizes):
    """A random way to pack these sizes: its text, the packed sizes, and each element's place."""
    rank = len(sizes)
    axes = b.shuffled(range(rank))[: b.between(1, 2)]
    tiles = {a: b.number(b.choice([divisor(b, sizes[a].n), b.between(1, 4)])) for a in axes}
    order = b.shuffled(range(rank)) if b.chance(0.4) else list(range(rank))
    outer = [
        b.arithmetic("ceildivsi", sizes[a], tiles[a]) if a in tiles else sizes[a] for a in order
    ]
    grid = np.indices(numbers(sizes))
    where = [grid[a] // tiles[a].n if a in tiles else grid[a] for a in order]
    where += [grid[a] % tiles[a].n for a in axes]
    text = f"outer_dims_perm = {order} " * (order != sorted(order))
    text += f"inner_dims_pos = {axes} inner_tiles = {listed(tiles.values())}"
    return text, [*outer, *tiles.values()], tuple(where)


def pack(b):
    x = b.pick(lambda x: 0 < len(x.shape) < 4, exact=False)
    tiling, sizes, where = _tiling(b, x.sizes)
    border, dest = b.scalar(x.dtype), b.empty(sizes, x.dtype)
    array = np.full(dest.shape, border.array)
    array[where] = x.array
    is_padded = array.size > x.array.size or not array.size or b.chance(0.3)
    padding = f"padding_value({names_and_types([border])}) " * is_padded
    text = f"linalg.pack {x.name} {padding}{tiling} into {dest.name} : {x.type} -> $"
    b.define(text, x.dtype, array, sizes, [x])


def unpack(b):
    dest = b.empty([b.number(n) for n in b.shape(b.between(1, 2))], b.dtype())
    tiling, sizes, where = _tiling(b, dest.sizes)
    x = b.cast(operand(b, numbers(sizes), dest.dtype), [s.is_dynamic for s in sizes])
    text = f"linalg.unpack {x.name} {tiling} into {dest.name} : {x.type} -> $"
    b.define(text, x.dtype, x.array[where], dest.sizes)


def _typed(x):
    return x.type + flow_dims(x.sizes)


def flow_slice_or_update(b):
    x = b.pick(lambda x: x.shape, exact=False)
    starts = [b.number(b.between(0, max(0, n - 1))) for n in x.shape]
    sizes = [b.number(b.between(min(n, 1), n - s.n)) for s, n in zip(starts, x.shape)]
    where = tuple(slice(s.n, s.n + size.n) for s, size in zip(starts, sizes))
    at, lengths = (", ".join(map(b.index, group)) for group in (starts, sizes))
    if b.chance(0.5):
        text = f"flow.tensor.slice {x.name}[{at} for {lengths}] : {_typed(x)} -> $"
        text += flow_dims(sizes)
        return b.define(text, x.dtype, x.array[where], sizes, [x])
    part, array = operand(b, numbers(sizes), x.dtype), np.array(x.array)
    array[where] = part.array
    text = f"flow.tensor.update {part.name}, {x.name}[{at}] : {_typed(part)}"
    return b.define(f"{text} -> {x.name} as {_typed(x)}", x.dtype, array, x.sizes, [x])


def flow_reshape(b):
    """To one axis, and perhaps to another type of the same width."""
    x = b.pick(lambda x: x.dtype != "index")  # On those, IREE's verifier crashes.
    sizes = [reduce(lambda m, n: b.arithmetic("muli", m, n), x.sizes, Size(1, "1"))]
    same = [t for t in NUMPY if bits(t) == bits(x.dtype) and t != "index"]
    to = b.choice(same) if b.chance(0.5) else x.dtype
    array = np.array(x.array).reshape(-1).view(NUMPY[to])
    if to != x.dtype and (np.any(x.array != x.array) or np.any(array != array)):
        raise Retry
    casts = ["flow.tensor.bitcast", "iree_tensor_ext.bitcast"]
    op = "flow.tensor.reshape" if to == x.dtype else b.choice(casts)
    y = b.define(f"{op} {x.name} : {_typed(x)} -> ${flow_dims(sizes)}", to, array, sizes)
    b.unreal |= {y.name} if to != x.dtype else set()


def _rows_and_indices(b, x, depth):
    """Indices into the first `depth` axes of `x`, as a tensor and as numpy takes them."""
    rows, dtype = b.between(1, 5), b.choice(["i32", "i64"])
    columns = [narrow(b.data.integers(0, n, rows), dtype) for n in x.shape[:depth]]
    indices = b.choice([b.argument, b.constant])((rows, depth), dtype, np.stack(columns, 1))
    return static(rows, *x.shape[depth:]), b.cast(indices, [False, False]), tuple(columns)


def gather(b):
    x = b.pick(lambda x: x.shape and x.array.size, exact=False)
    depth = b.between(1, min(2, len(x.shape)))
    sizes, indices, columns = _rows_and_indices(b, x, depth)
    out = b.empty([sizes[0], *x.sizes[depth:]], x.dtype)
    text = f"iree_linalg_ext.gather dimension_map = {list(range(depth))} "
    text += f"ins({names_and_types([x, indices])}) outs({out.name} : $) -> $"
    b.define(text, x.dtype, x.array[columns], out.sizes, [x])


def _combiner(b, dtype, name, dialect):
    """The text of a region that applies an op to its two arguments, or else gives the first."""
    region = Region(b, ())
    arguments = [region.bind(dtype, narrow(1, dtype)) for _ in "ab"]
    y = region.apply(name, *arguments) if name else arguments[0]
    return region.text(arguments, f"{dialect}.yield", y)


def _is_whole(x, most):
    """Sums of such values are exact in any order, up to 256."""
    return np.all((real(x.array) % 1 == 0) & (abs(real(x.array)) <= most))


def scatter(b):
    x = b.pick(lambda x: x.shape and x.array.size and x.dtype != "index")
    depth, dialect = b.between(1, min(2, len(x.shape))), b.choice(DIALECTS)
    sizes, indices, columns = _rows_and_indices(b, x, depth)
    shape = (sizes[0].n, *[1] * depth * (dialect == "tm_tensor"), *x.shape[depth:])
    updates, array = operand(b, shape, x.dtype), np.array(x.array)
    x, updates = (b.cast(y, [False] * len(y.shape)) for y in (x, updates))
    name = b.choice([None, *(["addf", "subf"] if x.dtype in FLOATS else ["addi", "subi"])])
    if name == "addf" and not (_is_whole(updates, 40) and _is_whole(x, 40)):
        raise Retry
    for update, at in zip(updates.array.reshape(numbers(sizes)), zip(*columns)):
        if name:
            update = ops_on(x.dtype)[name](x.dtype, np.asarray(update), np.asarray(array[at]))[0]
        array[at] = narrow(update, x.dtype) if name else update
    axes = f"dimension_map = {list(range(depth))}"
    axes = f"<{axes}>" if dialect == "tm_tensor" else axes
    text = f"{dialect}.scatter {axes} unique_indices(false) "
    text += f"ins({names_and_types([updates, indices])}) outs({x.name} : $) "
    y = b.define(f"{text}{_combiner(b, x.dtype, name, dialect)} -> $", x.dtype, array, x.sizes)
    b.unreal |= {y.name} if name and x.dtype in FLOATS else set()


def scan(b):
    x = b.pick(lambda x: x.shape and x.array.size and x.dtype != "index")
    axis, is_float = b.between(0, len(x.shape) - 1), x.dtype in FLOATS
    name = b.choice([*FLOAT_COMBINERS, "subf"] if is_float else [*INTEGER_COMBINERS, "subi"])
    if x.shape[axis] > 5000:  # The oracle takes a step of Python for each.
        raise Retry
    op, totals = ops_on(x.dtype)[name], [np.asarray(row) for row in np.moveaxis(x.array, axis, 0)]
    for k in range(1, len(totals)):
        totals[k] = narrow(op(x.dtype, totals[k - 1], totals[k])[0], x.dtype)
    outs = [b.empty(sizes, x.dtype) for sizes in (x.sizes, x.sizes[:axis] + x.sizes[axis + 1 :])]
    dialect, mode = b.choice(DIALECTS), f"dimension({axis}) inclusive(true)"
    text = f"{dialect}.scan {mode} ins({names_and_types([x])}) "
    text += f"outs({names_and_types(outs)}) {_combiner(b, x.dtype, name, dialect)}"
    result = b.emit(f"{text} -> {x.type}, {outs[1].type}", 2)
    is_dynamic = [s.is_dynamic for s in x.sizes]
    b.values.append(b.tensor(f"{result}#0", x.dtype, np.stack(totals, axis), is_dynamic))
    may_round = name == "mulf" or (
        name in ("addf", "subf") and not _is_whole(x, 256 // len(totals))
    )
    b.unreal |= {result} if may_round else set()


def _ranking(b, x, dialect, others=()):
    """A comparator of `x` and `others` that looks at `x`, and keys whose order it follows."""
    sense, keys = b.choice(["lt", "gt"]), real(x.array) if x.dtype in FLOATS else x.array
    if x.dtype in FLOATS:
        test = f"cmpf o{sense}"
    else:
        test = f"cmpi {(sign := b.choice('su'))}{sense}"
        keys = (keys.view(f"u{keys.itemsize}") if sign == "u" else keys).astype(object)
    names = [(b.fresh(), y.dtype) for y in (x, *others) for _ in "ab"]
    truth, arguments = b.fresh(), ", ".join(map(": ".join, names))
    step = f"{truth} = arith.{test}, {names[0][0]}, {names[1][0]} : {x.dtype}"
    text = f"{{\n^bb0({arguments}):\n{step}\n{dialect}.yield {truth} : i1\n}}"
    return text, -keys if sense == "gt" else keys


def _is_ranked(x):
    """A comparison of floats does not order NaN."""
    is_ordered = x.dtype not in FLOATS or not np.isnan(real(x.array)).any()
    return x.shape and x.array.size and x.dtype not in ("index", "i1") and is_ordered


def sort(b):
    x = b.pick(_is_ranked)
    axis, dialect = b.between(0, len(x.shape) - 1), b.choice(DIALECTS)
    is_dynamic = [s.is_dynamic for s in x.sizes]
    xs = [x, *(b.cast(operand(b, x.shape, "i32"), is_dynamic) for _ in range(b.between(0, 1)))]
    comparator, keys = _ranking(b, x, dialect, xs[1:])
    ins = f"ins({names_and_types(xs)}) " * (dialect == "iree_linalg_ext")
    text = f"{dialect}.sort dimension({axis}) {ins}outs({names_and_types(xs)}) {comparator}"
    result = b.emit(f"{text} -> {', '.join(y.type for y in xs)}", len(xs))
    order = np.argsort(keys, axis, kind="stable")
    for k, y in enumerate(xs):
        ranked = np.take_along_axis(y.array, order, axis)
        b.values.append(b.tensor(f"{result}#{k}", y.dtype, ranked, is_dynamic))


def top_k(b):
    """What its results hold at first competes too. Here that is a part of the operand."""
    x = b.pick(_is_ranked)
    x = b.cast(x, [False] * len(x.shape))
    axis, dialect = b.between(0, len(x.shape) - 1), b.choice(DIALECTS)
    shape = (*x.shape[:axis], b.between(1, x.shape[axis]), *x.shape[axis + 1 :])
    kinds = [f"tensor<{'x'.join(map(str, shape))}x{dtype}>" for dtype in (x.dtype, "i32")]
    box = f"{[0] * len(shape)} {list(shape)} {[1] * len(shape)}"
    best = b.emit(f"tensor.extract_slice {x.name}{box} : {x.type} to {kinds[0]}")
    places = b.emit(f"arith.constant dense<-1> : {kinds[1]}")
    comparator, keys = _ranking(b, x, dialect)
    text = f"{dialect}.topk dimension({axis}) ins({names_and_types([x])}) "
    text += f"outs({best}, {places} : {', '.join(kinds)}) {comparator} -> {', '.join(kinds)}"
    result, first = b.emit(text, 2), tuple(map(slice, shape))
    order = np.argsort(np.concatenate([keys[first], keys], axis), axis, kind="stable")[first]
    values = np.take_along_axis(np.concatenate([x.array[first], x.array], axis), order, axis)
    positions = np.maximum(order - shape[axis], -1).astype(np.int32)
    for k, (dtype, array) in enumerate([(x.dtype, values), ("i32", positions)]):
        b.values.append(b.tensor(f"{result}#{k}", dtype, array, [False] * len(shape)))


EXTENSIONS = [pack, unpack, flow_slice_or_update, flow_reshape, gather, scatter, scan, sort, top_k]
