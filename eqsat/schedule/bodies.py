"""Lowers the bodies of a loop, a branch or a `Let`, each to kernels of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from eqsat.ir import sizes
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor
from eqsat.ir.work import Work
from eqsat.loops.arena import homes
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Cut, Flow, Kernel, flattened
from eqsat.loops.nest import is_bounded
from eqsat.loops.plan import Plan
from eqsat.schedule.graph import Graph, body_graph
from eqsat.schedule.independence import are_independent
from eqsat.schedule.steps import BodyCall, sources
from eqsat.schedule.target import Target
from eqsat.schedule.versions import taken_operands

_SMALL_LAUNCHES = 4
"""A kernel with no more work than this many launches is not worth sharing among threads."""
_FEWEST_TRIPS, _MOST_BLOCKS = 4, 64


def flow_kernel(
    call: BodyCall,
    overwrites: Mapping[Buffer, Buffer],
    target: Target,
    lower: Callable[[Graph], Plan],
) -> Kernel:
    form, plans = call.op.form, [lower(graph) for graph in _graphs(call)]
    tests = plans[1].results if form.has_test else None
    heads = tests or tuple(filter(None, call.operands[: len(call.op.heads)]))
    bodies = tuple(plan.kernels for plan in plans)
    inlined = frozenset(k for body in bodies for k in body if _is_small(k, target))
    flow = Flow(form, heads, tuple(sources(call)), call.results, bodies, inlined)
    kernel = _with_work(Kernel(call.name, Work(), overwrites=overwrites, flow=flow))
    return _shared_among_threads(kernel, flow, target) or kernel


def _with_work(kernel: Kernel) -> Kernel:
    total = sum((work.times(count) for work, count in kernel.inner_works()), Work(launches=1))
    return replace(kernel, work=replace(total, cells=0, block_bytes=0))


def _effort(work: Work) -> int:
    return work.weighted_flops + work.accesses + work.contraction_flops // 2


def _is_small(kernel: Kernel, target: Target) -> bool:
    if kernel.call or not kernel.cuts:
        return not kernel.call
    loops = (v for nest in kernel.nests for v in nest.all_loops)
    is_light = _effort(kernel.work) <= _SMALL_LAUNCHES * target.launch_ops
    return is_light and not kernel.flow and all(map(is_bounded, loops))


def _shared_among_threads(kernel: Kernel, flow: Flow, target: Target) -> Kernel | None:
    """The loop with its trips cut into blocks, and its temporaries as each thread's scratch."""
    form, inner = flow.form, list(flattened(flow.bodies[0]))
    blocks = min(_effort(kernel.work) // (_SMALL_LAUNCHES * target.launch_ops), _MOST_BLOCKS)
    # Only the caller's thread can run Python, to call the host or to stop an endless loop.
    needs_python = any(k.call or (k.flow and k.flow.form.has_test) for k in inner)
    if form.count is None or form.trips < _FEWEST_TRIPS or blocks < 2 or needs_python:
        return None
    shared = homes([kernel, *inner])
    outer = {shared.get(b, b) for b in kernel.writes}
    own = (shared.get(b, b) for k in inner for b in k.writes)
    most = {b: sizes.interval(b.size)[1] for b in own if b not in outer}
    if sum(n * b.dtype.bytes for b, n in most.items()) > target.cache_bytes:
        return None
    if not are_independent(form):
        return None
    block = -(-form.trips // blocks)
    cut = Cut(sizes.loop(form.counter, form.count), block, block)
    scratch = {buffer: max(0, int(size)) for buffer, size in most.items()}
    return _with_work(replace(kernel, cuts=(cut,), scratch=scratch))


def _graphs(call: BodyCall) -> Iterator[Graph]:
    """A body reads the op's own buffers, and leaves each result in the op's."""
    form, taken = call.op.form, taken_operands(call.op)
    heads: list[Tensor | None] = [*form.carried] or [None] * len(call.op.heads)
    parameters = [*heads, *form.captured]
    inputs = {x: b for x, b in zip(parameters, call.operands) if x and b}
    homes = [
        (k is not None and parameters[k]) or Parameter(f"result{position}", x.type)
        for position, (k, x) in enumerate(zip(taken, form.bodies[0]))
    ]
    inputs |= zip(homes, call.results)
    for number, body in enumerate(form.bodies):
        is_test = form.has_test and number > 0
        yield body_graph(body, inputs, [] if is_test else homes, f"{call.name}/{number}/")
