"""What a program is made of before its nests are grouped into kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from eqsat.ir.closed import Closed
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import HostCall
from eqsat.loops.nest import Nest


class BodyCall(NamedTuple):
    """An op with bodies, between buffers that are row-major."""

    op: Closed
    name: str
    operands: tuple[Buffer | None, ...]
    """None for one whose memory a result takes over."""
    results: tuple[Buffer, ...]


Step = Nest | HostCall | BodyCall


def name_of(step: Step) -> str:
    return step.name if isinstance(step, BodyCall) else written(step)[0].name


def written(step: Step) -> tuple[Buffer, ...]:
    if isinstance(step, BodyCall):
        return step.results
    return (step.result if isinstance(step, HostCall) else step.store.buffer,)


def sources(step: Step) -> list[Buffer]:
    if isinstance(step, Nest):
        return [access.buffer for access in step.loads]
    return [buffer for buffer in step.operands if buffer]


def with_sources(step: Step, new: Mapping[Buffer, Buffer]) -> Step:
    if isinstance(step, Nest):
        return step.with_buffers(new)
    if isinstance(step, HostCall):
        return step._replace(operands=tuple(new.get(b, b) for b in step.operands))
    return step._replace(operands=tuple(b and new.get(b, b) for b in step.operands))
