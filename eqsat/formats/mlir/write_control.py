"""Writes loops and branches in the scf dialect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.formats.mlir.write_slice import parallel_insert_slice
from eqsat.ir import sizes
from eqsat.ir.closed import Closed, Form
from eqsat.ir.control import Let, Yielded
from eqsat.ir.movement import Insert
from eqsat.ir.regions import enclosed, walk_within
from eqsat.ir.tensor import Tensor, rewrite
from eqsat.ir.types import STAND_IN, DType


class Writer(Protocol):
    """What writes the values of one block."""

    block: Block
    mappings: Mapping[str, str]

    def for_body(self, roots: Sequence[Tensor], block: Block) -> Writer: ...
    def bind(self, x: Tensor, value: Value) -> None: ...
    def prepare(self, roots: Sequence[Tensor]) -> None: ...
    def at_hand(self, x: Tensor) -> Value: ...
    def value(self, x: Tensor) -> Value: ...
    def scalar(self, x: Tensor) -> str: ...


def closed(roots: Sequence[Tensor]) -> list[Tensor]:
    """The roots `enclosed`, without the checks that MLIR's ops take for granted."""

    def unchecked(x: Tensor) -> Tensor:
        if isinstance(x, Yielded) and isinstance(let := x.x, Let):
            is_needed = let.names or any(check.explicit for check in let.checks)
            return x if is_needed else let.results[x.position]
        return x

    new = rewrite(roots, unchecked)
    return enclosed([new[root] for root in roots])


def write_control(outer: Writer, x: Closed) -> list[Value]:
    if x.form.kind == "Let":
        return _let(outer, x)
    if x.form.kind == "Branch":
        text = f"scf.if {outer.scalar(x.heads[0])} -> ({_types(x)}) {_arms(outer, x)}"
    elif len(x.form.bodies) > 1:
        return _while(outer, x)
    elif nest := _parallel_nest(x):
        text = _forall(outer, nest)
    else:
        text = _for(outer, x)
    return _add(outer.block, text, [_type(y) for y in x.form.bodies[0]])


def _add(block: Block, text: str, types: Sequence[str]) -> list[Value]:
    name = block.fresh()
    block.lines.append(f"{name}:{len(types)} = {text}")
    return [Value(f"{name}#{k}", of) for k, of in enumerate(types)]


def _type(x: Tensor) -> str:
    """IREE cannot pass a tensor of indices from one kernel to another."""
    return (
        "index" if (x.rank, x.dtype) == (0, DType.index) else syntax.tensor_type(x.shape, x.dtype)
    )


def _types(x: Closed) -> str:
    return ", ".join(map(_type, x.form.bodies[0]))


def _passed(writer: Writer, xs: Sequence[Tensor]) -> list[Value]:
    writer.prepare(sorted(xs, key=lambda x: x.type != STAND_IN))  # The asserts go first.
    return [
        Value(writer.scalar(x), "index") if _type(x) == "index" else writer.value(x) for x in xs
    ]


def _inside(
    outer: Writer, x: Closed, body: int, block: Block, carried: Sequence[Value] = ()
) -> Writer:
    inner = outer.for_body(x.form.bodies[body], block)
    for parameter, y in zip(x.form.captured, x.captured):
        inner.bind(parameter, outer.at_hand(y))
    for parameter, value in zip(x.form.carried, carried):
        inner.bind(parameter, value)
    return inner


def _region(block: Block, results: Sequence[Value]) -> str:
    return f"{{\n{block}\nscf.yield {syntax.typed(results)}\n}}"


def _let(outer: Writer, x: Closed) -> list[Value]:
    block = outer.block.nested()
    block.symbols = {}
    for symbol, y in zip(x.form.names, x.heads):
        value = outer.scalar(y)
        if symbol.most is not None:  # It changes no value, and tells a reader the bound.
            value = outer.block.emit(
                f"arith.minui {value}, {outer.block.size(symbol.most)} : index"
            )
        block.symbols[symbol.name] = value
    for check in x.form.checks:
        block.check(check)
    inner = _inside(outer, x, 0, block)
    inner.prepare(x.form.bodies[0])
    results = [inner.at_hand(y) for y in x.form.bodies[0]]
    outer.block.lines += block.lines
    return results


def _arms(outer: Writer, x: Closed) -> str:
    arms = []
    for k, body in enumerate(x.form.bodies):
        block = outer.block.nested()
        arms.append(_region(block, _passed(_inside(outer, x, k, block), body)))
    return " else ".join(arms)


def _arguments(block: Block, inits: Sequence[Value]) -> tuple[list[Value], str]:
    arguments = [Value(block.fresh(), init.type) for init in inits]
    return arguments, ", ".join(f"{a.name} = {b.name}" for a, b in zip(arguments, inits))


def _count(block: Block, form: Form) -> str:
    assert form.count is not None
    return block.size(form.count)


def _for(outer: Writer, x: Closed) -> str:
    around, block = outer.block, outer.block.nested()
    arguments, inits = _arguments(block, _passed(outer, x.heads))
    block.symbols[x.form.counter] = trip = block.fresh()
    nexts = _passed(_inside(outer, x, 0, block, arguments), x.form.bodies[0])
    steps = f"{trip} = {around.size(0)} to {_count(around, x.form)} step {around.size(1)}"
    return f"scf.for {steps} iter_args({inits}) -> ({_types(x)}) {_region(block, nexts)}"


def _while(outer: Writer, x: Closed) -> list[Value]:
    form, around, inits = x.form, outer.block, _passed(outer, x.heads)
    used = {s.name for y in walk_within([*form.bodies[0], *form.bodies[1]]) for s in y.symbols}
    counts = form.count is not None or form.counter in used | _named_by_counts(x)
    inits += [Value(around.size(0), "index")] * counts
    before, after = around.nested(), around.nested()
    (tested, assigned), (given, _) = _arguments(before, inits), _arguments(after, inits)
    if counts:
        before.symbols[form.counter], after.symbols[form.counter] = tested[-1].name, given[-1].name
    block = before if form.count is None else before.nested()
    tester = _inside(outer, x, 1, block, tested)
    tester.prepare(form.bodies[1])
    test = tester.scalar(form.bodies[1][0])
    if form.count is not None:
        more = before.emit(f"arith.cmpi slt, {tested[-1].name}, {_count(around, form)} : index")
        arms = _region(block, [Value(test, "i1")]), _region(before.nested(), [Value(more, "i1")])
        test = before.emit(f"scf.if {more} -> (i1) {' else '.join(arms)}")
    nexts = _passed(_inside(outer, x, 0, after, given), form.bodies[0])
    if counts:
        nexts.append(after.typed(f"arith.addi {given[-1].name}, {around.size(1)} :", "index"))
    types = [init.type for init in inits]
    after.lines.insert(0, f"^bb0({', '.join(map(str, given))}):")
    text = (
        f"scf.while ({assigned}) : ({', '.join(types)}) -> ({', '.join(types)}) {{\n{before}\n"
        f"scf.condition({test}) {syntax.typed(tested)}\n}} do {_region(after, nexts)}"
    )
    return _add(around, text, types)


def _named_by_counts(x: Closed) -> set[str]:
    """The symbols in the counts and checks of all that is nested in `x`."""
    forms = [
        y.form for y in walk_within([z for b in x.form.bodies for z in b]) if isinstance(y, Closed)
    ]
    found = [n for f in forms for n in (f.count or 0, *(check.condition for check in f.checks))]
    return {s.name for n in found for s in sizes.symbols(n)}


def _parallel_nest(x: Closed) -> list[Closed]:
    """`x` and the loops nested in it, where together they have the form of an `scf.forall`."""
    nest: list[Closed] = []
    while x.form.parallel and len(x.form.bodies) == 1 and x.form.count is not None:
        counters = {y.form.counter for y in nest}
        if not counters.isdisjoint(s.name for s in sizes.symbols(x.form.count)):
            break
        nest.append(x)
        nexts, carried = x.form.bodies[0], x.form.carried
        if all(_writes_a_tile(y, p, counters | {x.form.counter}) for y, p in zip(nexts, carried)):
            return nest
        inner = nexts[0].x if isinstance(nexts[0], Yielded) else None
        if not isinstance(inner, Closed) or inner.heads != carried:
            break
        if nexts != tuple(Yielded(inner, k, y.type) for k, y in enumerate(nexts)):
            break
        x = inner
    return []


def _writes_a_tile(x: Tensor, carried: Tensor, counters: set[str]) -> bool:
    if not isinstance(x, Insert) or x.dest is not carried:
        return False
    return counters <= {s.name for start in x.box.starts for s in sizes.symbols(start)}


def _forall(outer: Writer, nest: Sequence[Closed]) -> str:
    around, block = outer.block, outer.block.nested()
    shared, inits = _arguments(block, _passed(outer, nest[0].heads))
    writer, trips = outer, [block.fresh() for _ in nest]
    block.symbols = {x.form.counter: trip for x, trip in zip(nest, trips)}
    for x in nest:
        writer.prepare(x.captured)
        writer = _inside(writer, x, 0, block, shared)
    inserts = []
    for y, dest in zip(nest[-1].form.bodies[0], shared):
        assert isinstance(y, Insert)
        writer.prepare([y.x])
        inserts.append(parallel_insert_slice(block, writer.value(y.x), dest, y.box, y.shape))
    counts = around.mixed([sizes.maximum(x.form.count or 0, 0) for x in nest])[1:-1]
    mapping = [outer.mappings.get(x.form.counter, "") for x in nest]
    return (
        f"scf.forall ({', '.join(trips)}) in ({counts}) shared_outs({inits}) "
        f"-> ({_types(nest[0])}) {{\n{block}\nscf.forall.in_parallel {{ {' '.join(inserts)} }}\n}}"
    ) + f" {{mapping = {syntax.listed(mapping)}}}" * all(mapping)
