"""Lowers the bodies of a loop, a branch or a `Let`, each to kernels of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor
from eqsat.ir.work import Work
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Flow, Kernel
from eqsat.loops.plan import Plan
from eqsat.schedule.graph import Graph, body_graph
from eqsat.schedule.steps import BodyCall, sources
from eqsat.schedule.versions import taken_operands


def flow_kernel(
    call: BodyCall, overwrites: Mapping[Buffer, Buffer], lower: Callable[[Graph], Plan]
) -> Kernel:
    form, plans = call.op.form, [lower(graph) for graph in _graphs(call)]
    tests = plans[1].results if form.kind == "Loop" and plans[1:] else None
    heads = tests or tuple(filter(None, call.operands[: len(call.op.heads)]))
    bodies = tuple(plan.kernels for plan in plans)
    flow = Flow(form, heads, tuple(sources(call)), call.results, bodies)
    each = (work.times(count) for work, count in flow.works())
    work = replace(sum(each, Work(launches=1)), cells=0, block_bytes=0)
    return Kernel(call.name, work, overwrites=overwrites, flow=flow)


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
        is_test = form.kind == "Loop" and number > 0
        yield body_graph(body, inputs, [] if is_test else homes, f"{call.name}/{number}/")
