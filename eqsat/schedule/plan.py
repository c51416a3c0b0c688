"""A plan: the kernels that compute some tensors, free of any back end."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from eqsat.ir import sizes
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.index_limits import exact_operands
from eqsat.ir.movement import Broadcast, Concat, Gather, Insert, Pad, Reshape, View
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Unavailable
from eqsat.ir.tensor import Tensor, walk
from eqsat.loops.arena import Arena, aligned, place_temporaries
from eqsat.loops.nest import Access, Buffer, Nest, load
from eqsat.loops.work import Work
from eqsat.schedule.copies import with_copies
from eqsat.schedule.fusion import Fusion
from eqsat.schedule.grouping import group
from eqsat.schedule.kernel import Kernel, build_kernel
from eqsat.schedule.layout import arrange
from eqsat.schedule.split import split_reductions

_HOISTED_BYTES = 16 << 20
"""A constant may grow to this size, or to four times its operands', by being computed ahead."""


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    kernels: list[Kernel]
    inputs: dict[Tensor, Buffer]
    """The arguments, and the constants, which are computed once before any call."""
    results: tuple[Buffer, ...]
    ops: int

    def __repr__(self) -> str:
        return f"<Plan: {len(self.kernels)} kernels>"

    @cached_property
    def work(self) -> Work:
        return replace(sum((kernel.work for kernel in self.kernels), Work()), ops=self.ops)

    @cached_property
    def is_static(self) -> bool:
        loops = (v for kernel in self.kernels for nest in kernel.nests for v in nest.all_loops)
        return all(sizes.loops(v.extent) == sizes.symbols(v.extent) for v in loops)

    @property
    def exact_sizes(self) -> set[Size]:
        """What must not wrap: loop bounds, tests, and the operands of divisions."""
        found: set[Size] = set()
        for nest in (nest for kernel in self.kernels for nest in kernel.nests):
            tested = [n for loop in nest.all_loops for n in loop.range]
            tested += [guard for access in nest.loads for guard in access.guards]
            tested += [test for s in nest.scalars if s.op == "holds" for test in s.detail]
            found |= {*tested, *exact_operands(tested + nest.expressions)}
        return found

    @cached_property
    def arena(self) -> Arena:
        return place_temporaries(self.kernels, sizes.estimate)

    @property
    def scratch_bytes(self) -> int:
        """What each thread needs for the buffers that never leave a kernel."""
        each = (
            sum(aligned(sizes.estimate(n) * b.dtype.bytes) for b, n in k.scratch.items())
            for k in self.kernels
        )
        return max(each, default=0)


def is_external(x: Tensor) -> bool:
    """Whether `x` is an op that we do not compute. It takes its operands from memory."""
    ours = View | Generic | Reduce | Contract | Pad | Concat | Insert | Gather
    return bool(x.operands) and not isinstance(x, ours)


def is_known(x: Tensor, known_operands: bool) -> bool:
    """Whether `x` is computed before any call, given whether all its operands are."""
    if not known_operands or is_external(x) or x.symbols:
        return False
    if not x.operands:
        return isinstance(x, Constant | Fill | Iota | Empty | Unavailable) or (
            isinstance(x, Global) and not x.mutable
        )
    held = sum(
        y.type.estimated_bytes for y in x.operands if not isinstance(y, Broadcast | Fill | Iota)
    )
    return isinstance(x, View) or x.type.estimated_bytes <= max(_HOISTED_BYTES, 4 * held)


def make_plan(roots: Sequence[Tensor], also_store: Collection[Tensor] = ()) -> Plan:
    """Plan `roots`. Tensors in `also_store` reach memory even where they could be fused."""
    order = walk(roots)
    known: set[Tensor] = set()
    buffers: dict[Tensor, Buffer] = {}
    for x in order:
        if is_known(x, known.issuperset(x.operands)):
            known.add(x)
        is_given = x in known or not x.operands or is_external(x)
        if is_given and not isinstance(x, View | Fill | Iota | Empty):
            buffers[x] = Buffer("constant" if x in known else "argument", x)
    inputs = dict(buffers)
    results, copies = [], []
    handed_over = dict.fromkeys(y for x in order if is_external(x) for y in x.operands)
    for x in [*roots, *(y for y in handed_over if y not in inputs and y not in roots)]:
        while isinstance(x, Reshape):  # A result is row-major, so it takes any shape for free.
            x = x.x
        results.append(Buffer("result", x))
        if buffers.setdefault(x, results[-1]) is not results[-1] and not is_external(x):
            copies.append(results[-1])
    nests: list[Nest] = []
    for buffer, value, box in Fusion([b.tensor for b in results], buffers, also_store).stored():
        if buffer.size != 0:
            for nest in split_reductions(arrange(buffer, value, box)):
                nests += with_copies(nest)
    for buffer in copies:
        source, at = buffers[buffer.tensor], sizes.positions(buffer.tensor.shape)
        if buffer.size != 0:
            nests.append(arrange(buffer, load(Access(source, source.address(at)))))
    groups = group(_live(nests))
    shared = set(results)
    for g in groups:
        shared |= {a.buffer for n in g.nests for a in n.loads} - {n.store.buffer for n in g.nests}
    return Plan([build_kernel(g, shared) for g in groups], inputs, tuple(results), len(order))


def _live(nests: list[Nest]) -> list[Nest]:
    """Drop the nests whose only readers turned out to lie wholly in padding."""
    kept, wanted = [], set[Buffer]()
    for nest in reversed(nests):
        if nest.store.buffer.role == "result" or nest.store.buffer in wanted:
            kept.append(nest)
            wanted |= {access.buffer for access in nest.loads}
    return kept[::-1]
