"""What surrounds the tensor ops: signatures, calls, globals, regions, and ops that cannot run.

Each op that eqsat must keep has a `mark`, and says in `trips` what `flattening` needs to know.
"""

import re
from dataclasses import replace

import numpy as np

from .bodies import COMMON, Region
from .builder import (
    Size,
    Value,
    braced,
    flow_dims,
    listed,
    names_and_types,
    names_in,
    static,
    tensor_type,
)
from .scalars import ops_on
from .steps import HEAVY, LIGHT, operand


def _like(b, x, text, array=None, sources=None):
    """A new tensor of the type of `x`."""
    return b.define(text, x.dtype, x.array if array is None else array, x.sizes, sources or [x])


def _another(b, x):
    return b.cast(operand(b, x.shape, x.dtype), [s.is_dynamic for s in x.sizes])


def _common_op(b, dtype):
    return ops_on(dtype)[b.choice([name for name in COMMON if name in ops_on(dtype)])]


def signedness(b):
    """An argument and a result whose integers are spelled with a sign."""
    dtype, sign = b.choice(["i8", "i16", "i32", "i64"]), b.choice("us")
    kind, shape = np.dtype(f"{'u' * (sign == 'u')}int{dtype[1:]}"), b.shape()
    array = b.draw(shape, dtype)
    b.arguments.append(x := Value(b.fresh(), sign + dtype, array.view(kind), static(*shape)))
    b.define(f"tensor.bitcast {x.name} : {x.type} to $", dtype, array, x.sizes)
    y = b.choice([y for y in b.values if y.dtype == dtype])
    name = b.emit(f"tensor.bitcast {y.name} : {y.type} to {tensor_type(y.sizes, x.dtype)}")
    b.outputs.append(Value(name, x.dtype, np.array(y.array).view(kind), y.sizes))


def scalar_result(b):
    """Arithmetic outside any body, on an element, a size or a rank."""
    x, region = b.pick(lambda x: x.array.size), Region(b, ())
    at = [b.number(b.between(0, n - 1)) for n in x.shape]
    text = f"tensor.extract {x.name}[{', '.join(map(b.index, at))}] : {x.type}"
    region.emit(text, x.dtype, x.array[tuple(size.n for size in at)])
    if b.chance(0.3):
        region.emit(f"tensor.rank {x.name} : {x.type}", "index", np.int64(len(x.shape)))
    if x.shape and b.chance(0.3):
        region.scalars.append(Value(b.index(x.sizes[0]), "index", np.array(x.shape[0], np.int64)))
    y = region.expression()
    body = braced([*region.lines, f"scf.yield {names_and_types([y])}"])
    y = region.note(replace(y, name=b.emit(f"scf.execute_region -> {y.dtype} {body}")))
    b.fill(static(*b.shape()), y)
    b.outputs.append(y)


def assertion(b):
    """An assert outside any body, on a size or on an element."""
    x, region = b.pick(), Region(b, ())
    if x.array.size and b.chance(0.5):
        first = ", ".join(b.index(*static(0)) for _ in x.shape)
        y = region.emit(f"tensor.extract {x.name}[{first}] : {x.type}", x.dtype, x.array.flat[0])
    else:
        size = b.choice([*x.sizes, b.number(3)])
        y = Value(b.index(size), "index", np.array(size.n, np.int64))
        region.scalars.append(y)
    region.add_assert(y)
    _after(b, region.lines, _like(b, x, f"util.optimization_barrier {x.name} : $"))


def _after(b, effects, x):
    """Have lines that define no tensor come before `x`, wherever it is needed."""
    b.statements[x.name] = "\n".join([*effects, b.statements[x.name]])


def clone(b):
    x = b.pick(exact=False)
    _like(b, x, f"flow.tensor.clone {x.name} : ${flow_dims(x.sizes)}")


def _static_and_variable(b):
    x = b.pick(lambda x: 0 < x.array.size <= 600)
    x = b.cast(x, [False] * len(x.shape))
    start = b.draw(x.shape, x.dtype)
    return x, start, *b.variable(start, x.dtype, mutable=True)


def store_and_load(b):
    x, _, load, store = _static_and_variable(b)
    _after(b, [store.format(x.name)], _like(b, x, load))


def running_total(b):
    """A global that each call combines with a value. The old or the new one is returned."""
    x, start, load, store = _static_and_variable(b)
    op, old, region = _common_op(b, x.dtype), b.emit(load), Region(b, x.sizes)
    first = region.apply(op, replace(x, array=start), x)
    second = region.apply(op, first, x)
    new = b.emit(f"{op.text} {old}, {x.name} : {x.type}")
    y = Value(b.emit(load), x.dtype, first.array, x.sizes, later=second.array)
    _after(b, [store.format(new)], region.note(y))
    b.outputs.append(y)
    if b.chance(0.5):
        b.outputs.append(Value(old, x.dtype, start, x.sizes, later=first.array))


def _inside(b, *arguments):
    """Take a step or two in a region. Gives their lines, and the value that they make."""
    statements, count = set(b.statements), len(b.values)
    b.values += arguments
    for _ in range(b.between(1, 2)):
        b.choice([*LIGHT, *HEAVY, call, store_and_load, *OPAQUE * bool(arguments)])(b)
    y = b.values[-1]
    del b.values[count:]
    needed = b.needed_by([y])
    inner = {name: b.statements.pop(name) for name in list(b.statements) if name not in statements}
    return [text for name, text in inner.items() if name in needed], y


def region(b):
    lines, y = _inside(b)
    if y.type.count("?") or b.chance(0.5):
        head, end = "scf.execute_region -> $", "scf.yield"
    else:
        head, end = "flow.dispatch.region -> ($)", "flow.return"
    _like(b, y, f"{head} {braced([*lines, f'{end} {y.name} : {y.type}'])}")


def call(b):
    """A function that takes the tensors that it needs, and computes its own sizes."""
    lines, y = _inside(b)
    lines.append(f"return {y.name} : {y.type}")
    known = {x.name: x for x in (*b.arguments, *b.values)}
    used = set(re.findall(r"%v\d+(?:#\d+)?", "\n".join(lines)))
    for name, text in reversed((b.measures | b.statements).items()):
        if name in used and name not in known:
            lines.insert(0, text)
            used |= set(re.findall(r"%v\d+(?:#\d+)?", text))
    xs, name = [x for x in known.values() if x.name in used], b.symbol()
    text = f"func.func private {name}({', '.join(f'{x.name}: {x.type}' for x in xs)})"
    text += f" -> {y.type} {braced(lines)}"
    for x in xs:
        text = text.replace(x.name, x.name.replace("#", "_"))
    b.globals[name] = text
    b.unreal |= {name} if names_in(text) & b.unreal else set()
    operands, types = names_and_types(xs).split(" : ")
    _like(b, y, f"func.call {name}({operands}) : ({types}) -> $")


def _marked(b, trips):
    return f"{{mark = {next(b.counter)}, trips = {trips}}}"


def unknown_op(b):
    x = b.pick(exact=False)
    _like(b, x, f'"acme.same"({x.name}) {_marked(b, 1)} : ($) -> $')


def tensor_branch(b):
    lines, y = _inside(b)
    other, condition = _another(b, y), b.scalar("i1")
    then, otherwise = ([f"scf.yield {x.name} : {x.type}"] for x in (y, other))
    text = f"scf.if {condition.name} -> ($) {braced(lines + then)} else {braced(otherwise)}"
    array = y.array if condition.array else other.array
    _like(b, y, f"{text} {_marked(b, int(condition.array))}", array)


def loop_around(b):
    """A loop of up to two trips, whose body makes the same value from what it carries."""
    x, trips = b.pick(), b.between(0, 2)
    before, carried = set(b.statements), b.fresh()
    inner = b.tensor(carried, x.dtype, x.array, [s.is_dynamic for s in x.sizes])
    own = {name: b.statements.pop(name) for name in list(b.statements) if name not in before}
    measures, b.measures = list(own.values()), b.measures | own
    lines, y = _inside(b, inner)
    init, bounds = _another(b, y), [b.index(b.number(n)) for n in (0, trips, 1)]
    text = "scf.for {} = {} to {} step {} ".format(b.fresh(), *bounds)
    text += f"iter_args({carried} = {x.name}, {b.fresh()} = {init.name}) -> ({x.type}, {y.type}) "
    text += braced([*measures, *lines, f"scf.yield {names_and_types([inner, y])}"])
    name = b.emit(f"{text} {_marked(b, trips)}", 2)
    array, is_dynamic = (y if trips else init).array, [s.is_dynamic for s in y.sizes]
    b.values.append(b.tensor(f"{name}#1", y.dtype, array, is_dynamic, ulps=y.ulps, slack=y.slack))


def tiled_loop(b):
    """Combine each tile of a tensor with that of the destination, so slices cross into a loop."""
    x = b.pick(lambda x: x.shape and all(s.text != "0" for s in x.sizes))
    axis, dest, op = b.between(0, len(x.shape) - 1), _another(b, x), _common_op(b, x.dtype)
    whole, i, carried = x.sizes[axis], b.fresh(), b.fresh()
    start, step = b.number(b.choice([0, 0, 1])), max(1, whole.n // b.between(1, 3))
    is_even = not (whole.is_dynamic or start.is_dynamic or (whole.n - start.n) % step)
    size = static(step)[0] if is_even else Size(step, b.fresh())
    bounds = [b.index(n) for n in (start, whole, *static(step))]
    rest = f"affine.min affine_map<(d0)[s0] -> ({step}, s0 - d0)>({i})[{bounds[1]}]"
    starts = [Size(0, i if a == axis else "0") for a in range(len(x.shape))]
    sizes = [size if a == axis else n for a, n in enumerate(x.sizes)]
    box, tile = f"{listed(starts)} {listed(sizes)} {[1] * len(sizes)}", tensor_type(sizes, x.dtype)
    p, q, r, s = (b.fresh() for _ in range(4))
    lines = [f"{size.text} = {rest}"] * (not is_even) + [
        f"{p} = tensor.extract_slice {x.name}{box} : $ to {tile}",
        f"{q} = tensor.extract_slice {carried}{box} : $ to {tile}",
        f"{r} = {op.text} {p}, {q} : {tile}",
    ]
    insert = f"insert_slice {r} into {carried}{box} : {tile} into $"
    if b.chance(0.5):
        text = "scf.for {} = {} to {} step {} iter_args".format(i, *bounds)
        lines += [f"{s} = tensor.{insert}", f"scf.yield {s} : $"]
    else:
        text = "scf.forall ({}) = ({}) to ({}) step ({}) shared_outs".format(i, *bounds)
        lines.append(f"scf.forall.in_parallel {braced([f'tensor.parallel_{insert}'])}")
    text += f"({carried} = {dest.name}) -> ($) {braced(lines)}"
    region, array = Region(b, x.sizes), np.array(dest.array)
    where = (*[slice(None)] * axis, slice(start.n, None))
    array[where] = region.apply(op, x, dest).array[where]
    region.note(_like(b, x, f"{text} {_marked(b, len(range(start.n, whole.n, step)))}", array))


STRUCTURE = [signedness, scalar_result, assertion, clone, store_and_load, running_total]
STRUCTURE += [region, call]
FLOWS = [tensor_branch, loop_around, tiled_loop]
OPAQUE = [unknown_op, unknown_op, *FLOWS]
