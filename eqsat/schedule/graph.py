"""What every schedule of some tensors starts from: their names, inputs and results."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from eqsat.ir.closed import Closed
from eqsat.ir.control import Control, Yielded
from eqsat.ir.expansion import expanded
from eqsat.ir.graph import postorder
from eqsat.ir.regions import enclosed, is_free
from eqsat.ir.tensor import Tensor, walk
from eqsat.loops.buffers import Buffer, Role, buffer
from eqsat.schedule.constants import held_among, known_among
from eqsat.schedule.schedule import Schedule
from eqsat.schedule.versions import unshaped, versioned
from eqsat.support.errors import Error


def is_external(x: Tensor) -> bool:
    """Whether `x` is an op that we do not compute. It takes its operands from memory."""
    return bool(x.operands) and x.lowering is None and not isinstance(x, Closed | Yielded)


@dataclass(frozen=True, eq=False)
class Graph:
    names: Mapping[Tensor, str]
    """Every tensor of the program, operands first."""
    fanout: Mapping[Tensor, int]
    inputs: Mapping[Tensor, Buffer]
    """What is in memory at the start."""
    outputs: Mapping[Tensor, Buffer]
    """What must be in memory at the end."""
    results: tuple[Buffer, ...]
    """Those that are no output are copies of an input or an output."""
    ops: int
    memories: Mapping[Tensor, Tensor]
    """For each version of a memory that is updated in place, the first."""
    narrow: frozenset[Tensor]
    """The constants that widen a weight, and so are not computed ahead."""

    @cached_property
    def order(self) -> list[Tensor]:
        """What is computed, and the inputs that it reads."""
        return postorder(self.outputs, lambda x: () if x in self.inputs else x.operands)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: x for x, name in self.names.items()}

    @cached_property
    def digest(self) -> str:
        """It leaves out the elements of constants, so a schedule outlasts a change of weights."""
        lines = (
            f"{label(x)} {' '.join(self.names[y] for y in x.operands)} {x in self.inputs}"
            for x in self.names
        )
        return f"{zlib.crc32(chr(10).join(lines).encode()):08x}"

    def require_fit(self, schedule: Schedule) -> None:
        if schedule.program and schedule.program != self.digest:
            raise Error(
                "the schedule is for another program. Give the program, and the rules, numerics "
                'and cost, that it was made with, or delete its "program" to apply it anyway'
            )
        for name in schedule.values:
            if (owner := name.partition("/")[0].partition(".")[0]) not in self.tensors and not any(
                result.name == owner for result in self.results
            ):
                raise Error(
                    f"the schedule names {name}, but the program's values are "
                    f"%0 to %{len(self.names) - 1}"
                )


def label(x: Tensor) -> str:
    return f"{type(x).__name__} : {x.type}"


def graph_of(given: Sequence[Tensor], donated: Mapping[int, Tensor] | None = None) -> Graph:
    """`donated` has, by the position of a result, the argument in whose memory it is made."""
    order, roots, memories = walk(given), list(given), dict[Tensor, Tensor]()
    ops = len(order)
    if any(x.lowering == "ops" for x in order):
        ahead = {x for x in known_among(order) if x.is_core}  # These need no loops.
        order = walk(roots := list(map(expanded(given, ahead.__contains__).__getitem__, given)))
    if donated or any(isinstance(x, Control) for x in order):
        # A body that took a weight as an operand could not pack it ahead.
        homes, constants = donated or {}, known_among(order, may_not_run=True)
        roots, memories = versioned(enclosed(roots, constants), homes.values(), homes)
        order = walk(roots)
    return _graph(roots, order, ops, memories, {}, "")


def body_graph(
    given: Sequence[Tensor], inputs: Mapping[Tensor, Buffer], homes: Sequence[Tensor], prefix: str
) -> Graph:
    """Each result goes to the memory of its input in `homes`, if there are any."""
    if any(x.lowering == "ops" for x in walk(given)):  # These were left to be computed ahead.
        given = enclosed(list(map(expanded(given).__getitem__, given)))
    roots, memories = versioned(given, homes, dict(enumerate(homes)))
    roots = [x for x in roots if x.type.size != 0 and not (homes and unshaped(x) in inputs)]
    order = walk(roots)
    return _graph(roots, order, len(order), memories, inputs, prefix)


def _graph(
    roots: Sequence[Tensor],
    order: Sequence[Tensor],
    ops: int,
    memories: Mapping[Tensor, Tensor],
    given: Mapping[Tensor, Buffer],
    prefix: str,
) -> Graph:
    """A body has a `prefix`, and its results are temporaries of the plan around it."""
    names = {x: f"{prefix}%{k}" for k, x in enumerate(order)}
    held, inputs = held_among(order, may_not_run=bool(prefix)), dict(given)
    narrow = frozenset(x for x in order if held[x].is_narrow)
    known = {x for x in order if held[x].is_known} - narrow
    for x in order:
        is_given = is_external(x) or not (x.lowering or x.operands or isinstance(x, Closed))
        if (x in known or is_given) and not is_free(x) and x not in given:
            inputs[x] = buffer(names[x], "constant" if x in known else "argument", x)
    handed_over = dict.fromkeys(y for x in order if is_external(x) for y in x.operands)
    outputs: dict[Tensor, Buffer] = {}
    results: list[Buffer] = []
    role: Role = "temporary" if prefix else "result"
    for x in [*roots, *(y for y in handed_over if y not in inputs and y not in roots)]:
        x = unshaped(x)  # A result is row-major, so it takes any shape for free.
        if x in outputs or (x in inputs and not is_external(x)):
            results.append(buffer(f"{prefix}out{len(results)}", role, x))
        else:
            results.append(buffer(names[x], role, x))
            if x not in inputs:
                outputs[x] = results[-1]
    used = postorder([b.tensor for b in results], lambda x: () if x in inputs else x.operands)
    fanout = Counter(y for x in used for y in set(x.operands))
    return Graph(names, fanout, inputs, outputs, tuple(results), ops, memories, narrow)
