"""Kernels as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count

from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Symbol
from eqsat.loops.kernel import Flow, Kernel
from eqsat.loops.nest import Nest
from eqsat.loops.values import Carried, Combine, Dot, Fold, Holds, Index, Load, Recurrence

_LONGEST = 60
"""A longer value gets a name and a line of its own."""
_INFIX = {"addf": "+", "subf": "-", "mulf": "*", "divf": "/", "addi": "+", "subi": "-", "muli": "*"}


def kernel_lines(kernel: Kernel) -> Iterator[str]:
    if call := kernel.call:
        operands = ", ".join(map(repr, call.operands))
        yield f"{call.result} = call {call.op.label}({operands})"
    for loop, block, cell in kernel.cuts:
        yield f"cut {loop} into blocks of {block}" + f", or cells of {cell}" * (cell != block)
    for band in kernel.bands:
        yield f"band {band.loop} from {band.start} to {band.stop}"
    for buffer, size in kernel.scratch.items():
        yield f"scratch {buffer}: {size} x {buffer.dtype}"
    for new, old in kernel.overwrites.items():
        yield f"{new} starts as {old}, in its memory"
    for nest in kernel.nests:
        yield from nest_lines(nest)
    if flow := kernel.flow:
        for heading, body in zip(_headings(flow), flow.bodies):
            yield heading
            for inner in body:
                yield f"  kernel {inner.name}: {inner.summary}"
                yield from (f"    {line}" for line in kernel_lines(inner))


def _headings(flow: Flow) -> list[str]:
    form = flow.form
    if form.kind == "Branch":
        return [f"if {flow.heads[0]}:", "else:"]
    if form.kind == "Let":
        parts = [f"{name} = {value}" for name, value in zip(form.names, flow.heads)]
        return [f"with {', '.join([*parts, *(f'{c.condition} != 0' for c in form.checks)])}:"]
    trips = f"for {form.counter} in 0..{'' if form.count is None else form.count}"
    return (
        [f"{trips}, while {flow.heads[0]}:", "before each trip:"] if flow.heads else [f"{trips}:"]
    )


def nest_lines(nest: Nest) -> Iterator[str]:
    tile, notes = nest.tile, []
    if tile.lanes > 1:
        notes.append(f"{nest.vector} by {tile.width} x {tile.lanes} lanes")
    if tile.rows:
        notes.append(f"{' '.join(map(repr, tile.rows))} by {tile.height}")
    notes += ["panels"] * bool(tile.packed)
    notes += [f"{tile.group} steps at once"] * (tile.group > 1)
    notes += [f"fetches {nest.traffic.ahead} bytes ahead"] * bool(nest.traffic.ahead)
    notes += ["streams"] * nest.traffic.streams
    yield (f"for {_ranges(nest.loops)}:" if nest.loops else "once:") + (
        f"  # {', '.join(notes)}" if notes else ""
    )
    uses, text = Counter(a for s in nest.scalars for a in s.args), dict[Scalar, str]()
    in_folds, numbers = {s for fold in nest.folds for s in fold.inside}, count()
    for s in nest.scalars:
        text[s] = _text(s, [text[a] for a in s.args])
        is_named = isinstance(s, Fold) or len(text[s]) > _LONGEST or (uses[s] > 1 and s.args)
        if is_named and s is not nest.value:
            name = f"t{next(numbers)}"
            yield f"  {name} = {_bare(text[s])}" + "  # at each step" * (s in in_folds)
            text[s] = name
    yield f"  {nest.store.buffer}[{nest.store.address}] = {_bare(text[nest.value])}"


def _text(s: Scalar, args: list[str]) -> str:
    match s:
        case Load():
            given = [f"g{k} = {_bare(index)}" for k, index in enumerate(args[1:])]
            tests = [*(f"{guard} >= 0" for guard in s.guards), *args[:1]]
            where = f" if {' and '.join(tests)}" if tests else ""
            return f"{s.buffer}[{', '.join([str(s.address), *given])}{where}]"
        case Index():
            return f"({s.size})"
        case Holds():
            return f"({' and '.join(f'{condition} >= 0' for condition in s.conditions)})"
        case Carried():
            return f"carried{s.number}"
        case Dot():
            return f"({args[0]} + dot({_bare(args[1])}, {_bare(args[2])} for {_ranges(s.loops)}))"
        case Combine():
            return f"fold {s.combiner}({args[0]}; {_bare(args[1])} for {_ranges(s.loops)})"
        case Recurrence():
            starts, terms = (", ".join(a) for a in (args[: len(s.starts)], args[len(s.starts) :]))
            return f"in order({starts}; {terms} for {_ranges(s.loops)})[{s.result}]"
    if s.op == "const":
        return str(s.value)
    if s.op in _INFIX:
        return f"({args[0]} {_INFIX[s.op]} {args[1]})"
    cast = f".{s.dtype}" * (len(OPS[s.op].result) == 1)
    return f"{s.op}{cast}({', '.join(map(_bare, args))})"


def _bare(text: str) -> str:
    """Only a value that is wholly in brackets starts with one."""
    return text[1:-1] if text.startswith("(") else text


def _ranges(loops: Iterable[Symbol]) -> str:
    return ", ".join(f"{v} in {v.start}..{v.stop}" for v in loops) or "one step"
