"""A trace that has been compiled, and the calls that it serves."""

from __future__ import annotations

from typing import Any

import numpy as np

from eqsat.arrays.refusals import Refused
from eqsat.frontends.options import Options
from eqsat.frontends.signature import Signature
from eqsat.frontends.state.values import MISSING, same
from eqsat.frontends.trace import Trace
from eqsat.ir.program import Program
from eqsat.support.errors import Error


class GaveUp(Exception):
    """Nothing has changed, and numpy may make this call."""

    def __init__(self, error: Error) -> None:
        self.error = error


class Compiled:
    def __init__(self, program: Program, options: Options, donated: dict[int, int]) -> None:
        self.result = options.optimize(program)
        self.run = options.compile(self.result, donated)


class Specialization:
    """A function at some signatures, in one state of the Python values that it reads."""

    def __init__(self, traced: Trace, compiled: Compiled, call: Signature, inplace: bool) -> None:
        self.trace, self.compiled, self._objects = traced, compiled, call.objects
        self.is_plain, self.holds = traced.is_plain, traced.reads.guards.hold
        self._gives_one, self._inplace = len(traced.program.entry.outputs) == 1, inplace
        self._by_value = [(k, x) for k, x in enumerate(call.floats) if k not in traced.floats]

    def covers(self, call: Signature) -> bool:
        """For a call of the same family: whether its floats and its sizes will do."""
        has_floats = all(same(call.floats[k], x) for k, x in self._by_value)
        return has_floats and self.trace.extents.admit(call.arrays)

    def accepts(self, call: Signature) -> bool:
        """If so, the values that it takes from the state are added to those of the call."""
        if not self.holds() or (call.objects and not all(map(same, call.objects, self._objects))):
            return False
        if not self.trace.inputs:
            return True
        values = [holder.get(key, MISSING) for holder, key in self.trace.inputs]
        try:
            held = Signature(values)
        except Refused:
            return False
        if Signature.of_state(values) != self.trace.inputs_key:
            return False
        call.add_state(held, values)
        return True

    def call(self, call: Signature) -> Any:
        if self.is_plain:
            return self.compiled.run(*call.arrays)
        self._require_unshared(call)
        floats = [np.float64(call.floats[k]) for k in self.trace.floats]
        try:
            outputs = self.compiled.run(*call.arrays, *floats)
        except Error as error:
            if not self.trace.may_give_up:
                raise
            raise GaveUp(Error(f"{self.trace.program.source}: {error}")) from None
        return self.trace.finish(call, (outputs,) if self._gives_one else outputs)

    def _require_unshared(self, call: Signature) -> None:
        """The trace took each argument for an object of its own."""
        for k in self.trace.written:
            array, problem = call.arrays[k], ""
            for x in (*call.arrays[:k], *call.arrays[k + 1 :], *self.trace.reads.arrays):
                if np.shares_memory(array, x):
                    problem = "shares memory with another array that it uses. Pass a copy"
            if self._inplace and not (array.flags.writeable and call.given[k].dtype.isnative):
                problem = "is read-only, or not in this machine's byte order"
            if problem:
                source = self.trace.program.source
                error = Error(f"{source}: it writes to array argument {k}, which {problem}")
                raise GaveUp(error) if self._inplace else error
        for target, *_ in self.trace.effects:
            if isinstance(target, int):
                written = call.containers[target]
                if sum(x is written for x in call.containers) > 1:
                    source, kind = self.trace.program.source, type(written).__name__
                    raise Error(
                        f"{source}: it writes to a {kind} that is passed twice. Pass a copy"
                    )
