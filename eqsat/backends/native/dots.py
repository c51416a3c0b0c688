"""Dots of bytes or of bf16, whose tiles take a 32-bit word of steps at once."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from eqsat.backends.native.builder import Builder, Value, number
from eqsat.backends.native.points import Point, PointEmitter, Preload
from eqsat.ir.scalar import Scalar
from eqsat.loops.nest import Tile


def dot_by_words(
    emitter: PointEmitter,
    tile: Tile,
    preload: Preload,
    starts: Sequence[Value],
    at: Sequence[Point],
) -> list[Value]:
    """`preload` gives the words of the factor across the lanes."""
    assert tile.dot and tile.packed and tile.held
    b, group, (*outer, last) = emitter.b, tile.group, tile.dot.loops
    own = tile.dot.terms[tile.dot.terms[0] is tile.packed]
    cells = [b.variable(b.splat(x, tile.lanes)) for x in starts]
    with emitter.loops(outer, at[0]) as names:
        start, stop = (b.size(n, at[0].names) for n in last.range)
        if is_needed := emitter.is_needed(tile.dot, at):
            stop = b.select(is_needed, stop, start)
        run = Point({**at[0].names, **names})
        for [steps] in emitter.across(run, last, (start, stop), group, 1, last.extent):
            inner = preload([p.at(names).at({last.name: steps.names[last.name]}) for p in at])
            for cell, p in zip(cells, inner):
                narrow = b.splat(
                    emitter.values(own.args[0], [replace(steps, names=p.names)])[0], group
                )
                if steps.mask:
                    narrow = b.select(steps.mask, narrow, number(0, narrow.element))
                word = b.splat(b.regrouped(narrow, "i32", 1), tile.lanes)
                pair = (own, word), (tile.packed, p.given[tile.held])
                add = _add_floats if tile.dot.dtype.is_float else _add_bytes
                b.write(cell, add(b, b.read(cell), pair, emitter.instructions))
    return [b.read(cell) for cell in cells]


_Words = Sequence[tuple[Scalar, Value]]
"""Each factor, and a word of its steps in each lane."""


def _add_bytes(b: Builder, total: Value, factors: _Words, instructions: Collection[str]) -> Value:
    lanes = total.lanes
    has_vnni = "avx512vnni" in instructions or ("avxvnni" in instructions and lanes <= 8)
    if has_vnni and factors[0][0].op != factors[1][0].op:
        unsigned_first = sorted(factors, key=lambda pair: pair[0].op == "extsi")
        operands = [b.regrouped(word, "i8", 4 * lanes) for _, word in unsigned_first]
        return b.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total, [total, *operands])
    # As 16-bit numbers the products cannot saturate, and LLVM makes each pair one `pmaddwd`.
    for left, right in zip(*(_halves(b, word, factor.op == "extui") for factor, word in factors)):
        both = b.binary("mul", b.cast("sext", left, "i32"), b.cast("sext", right, "i32"))
        even, odd = (b.shuffle(both, both, range(k, 2 * lanes, 2)) for k in (0, 1))
        total = b.binary("add", total, b.binary("add", even, odd))
    return total


def _halves(b: Builder, word: Value, is_unsigned: bool) -> list[Value]:
    """The even bytes and the odd ones, each as an i16."""
    pairs, eight = b.regrouped(word, "i16", 2 * word.lanes), number(8, "i16")
    shift = "lshr" if is_unsigned else "ashr"
    return [b.binary(shift, x, eight) for x in (b.binary("shl", pairs, eight), pairs)]


def _add_floats(b: Builder, total: Value, factors: _Words, instructions: Collection[str]) -> Value:
    if "avx512bf16" in instructions:
        operands = [b.regrouped(word, "bfloat", 2 * total.lanes) for _, word in factors]
        name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
        return b.call(name, total, [total, *operands])
    for op, by in ("shl", 16), ("and", -(1 << 16)):
        terms = (b.cast("bitcast", b.binary(op, x, number(by, "i32")), "float") for _, x in factors)
        total = b.intrinsic("fmuladd", *terms, total)
    return total
