"""Runs a numpy function once, on traced arrays, to learn its program and its effects."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eqsat.arrays.boundary import Output, entering, leaving
from eqsat.arrays.dispatch import StandIn
from eqsat.arrays.memory import active_trace
from eqsat.arrays.refusals import Refused, at_users_line
from eqsat.arrays.traced import Traced
from eqsat.frontends.nesting import containers, flatten, rebuild
from eqsat.frontends.signature import Signature, is_array
from eqsat.frontends.state.holders import Holder, container
from eqsat.frontends.state.stores import Store
from eqsat.frontends.state.watch import Reads, Slot, Watch
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array
from eqsat.support.errors import Error


class _Effect(NamedTuple):
    target: Holder | int
    """Some state, or the position of a list or dict among those in the arguments."""
    store: Store
    values: Any
    """An outline."""


@dataclass(frozen=True)
class Trace:
    program: Program
    """From the arrays in the arguments and in `inputs`, to those that are returned or stored."""
    returns: Any
    """An outline of what the function returns."""
    effects: tuple[_Effect, ...]
    updates: dict[int, int]
    """For each array of `inputs` that is written in place, the output that holds its new value."""
    written: tuple[int, ...]
    """The arrays that the function assigns to."""
    unreturned: tuple[int, ...]
    """Those of them that are arguments, and whose new value the caller does not get."""
    inputs: tuple[Slot, ...]
    """The state that is passed to the program after the arguments."""
    inputs_key: Hashable
    reads: Reads

    @property
    def is_plain(self) -> bool:
        """Whether calling the program is all that calling the function takes."""
        gives_one = self.returns == flatten(None, lambda _: Output(0, False))
        return gives_one and not (self.written or self.effects or self.inputs)

    def finish(self, call: Signature, outputs: Sequence[Array]) -> Any:
        """Make the function's writes, and give what it returns."""

        def leaf(x: Any) -> Any:
            return x.value(outputs) if isinstance(x, Output) else x

        for k, position in self.updates.items():
            call.arrays[k][...] = outputs[position]
        for target, store, values in self.effects:
            holder = container(call.containers[target]) if isinstance(target, int) else target
            store.apply(holder, rebuild(values, leaf))
        return rebuild(self.returns, leaf)


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    named: dict[str, Any],
    objects: Sequence[Any],
    carried: Sequence[Slot] = (),
) -> Trace:
    """`objects` are those of the signature, and `carried` is from the trace before."""
    watch = Watch(function, objects)
    token = active_trace.set(object())
    try:
        return _Tracer(watch, place_of(function)).run(function, args, named, carried)
    except Error as error:
        watch.restore_arrays()
        if isinstance(error, Refused):
            raise Error(f"{place_of(function)}: {error}") from None
        raise
    finally:
        active_trace.reset(token)


class _Tracer:
    def __init__(self, watch: Watch, place: str) -> None:
        self._watch, self._place = watch, place
        self._inputs: list[Traced] = []
        self._outputs: list[Traced] = []
        self._scalars: dict[int, Any] = {}
        """By the `id` of its stand-in, each numpy scalar among the inputs."""

    def run(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        named: dict[str, Any],
        carried: Sequence[Slot],
    ) -> Trace:
        args, named = self._stand_ins((tuple(args), named))
        count = len(self._inputs)
        given = [container(x) for x in containers((*args, *named.values()))]
        slots = [slot for slot in self._watch.find(carried) if _holds_only_arrays(slot)]
        held = [holder.before[key] for holder, key in slots]
        lent = self._stand_ins(held)
        parameters = tuple(x.tensor for x in self._inputs)
        value = self._call(lambda: function(*args, **named), dict(zip(slots, lent)))

        returns = flatten(value, self._returned)
        # A list or dict that is returned is the function's own copy, as a written array is.
        returned = set(map(id, containers(value)))
        stores: dict[Holder | int, tuple[Store, list[Any]]] = {
            k: Store.of(holder, changes)
            for k, holder in enumerate(given)
            if id(holder.owner) not in returned and (changes := holder.changes())
        }
        self._leave_logs_of_scalars()
        stores.update(self._watch.stores.items())
        effects = tuple(
            _Effect(target, store, flatten(values, self._stored))
            for target, (store, values) in stores.items()
        )
        written = tuple(k for k, x in enumerate(self._inputs) if x.memory.last_write is not None)
        updates = {k: self._output(self._inputs[k]).position for k in written if k >= count}
        results = tuple(x.tensor for x in self._outputs)
        ports = _ports(self._inputs, parameters), _ports(self._outputs, results)
        return Trace(
            Program((Function("main", *ports, parameters, results),), source=self._place),
            returns,
            effects,
            updates,
            written,
            self._unreturned([k for k in written if k < count], results),
            tuple(slots),
            Signature(held).key,
            self._watch.reads(slots),
        )

    def _call(self, function: Callable[[], Any], lent: dict[Slot, Any]) -> Any:
        """Whatever happens, no traced value stays in the caller's objects."""
        outlines = {slot: flatten(value, id) for slot, value in lent.items()}
        try:
            for (holder, key), value in lent.items():
                holder.set(key, value)
            with at_users_line():
                return function()
        finally:
            for (holder, key), outline in outlines.items():
                if flatten(holder.get(key, None), id) == outline:
                    holder.set(key, holder.before[key])
            self._watch.take_back()

    def _leave_logs_of_scalars(self) -> None:
        """To log a scalar argument is a side effect of the trace alone, as for a Python number."""
        for holder, (store, values) in list(self._watch.stores.items()):
            known = rebuild(flatten(values, lambda x: self._scalars.get(id(x), x)), lambda x: x)
            if store.how == "append" and not self._watch.hides_traced(known):
                store.apply(holder, known)
                del self._watch.stores[holder]

    def _stand_ins(self, value: Any) -> Any:
        return rebuild(flatten(value, lambda x: self._input(x) if is_array(x) else x), lambda x: x)

    def _input(self, x: Any) -> Any:
        name = f"main/arg{len(self._inputs)}"
        made, stored = entering(x, x.shape, lambda kind: Parameter(name, kind))
        self._inputs.append(stored)
        if isinstance(x, np.generic):
            self._scalars[id(made)] = x
        return made

    def _output(self, x: Any) -> Output:
        return leaving(x, self._outputs)

    def _returned(self, x: Any) -> Any:
        if isinstance(x, StandIn) or is_array(x):
            return self._output(x)
        if not isinstance(x, int | float | str | np.dtype | None):
            raise Refused(
                f"it returns a {type(x).__name__}. Return arrays, or tuples, lists or dicts of them"
            )
        return x

    def _stored(self, x: Any) -> Any:
        if isinstance(x, StandIn) or (is_array(x) and x.dtype.kind in "biuf"):
            return self._output(x)
        if self._watch.hides_traced(x):
            raise Refused(
                f"it stores a {type(x).__name__} that holds a traced array. Store arrays, or "
                "tuples, lists or dicts of them"
            )
        return x

    def _unreturned(self, written: Sequence[int], results: Sequence[Tensor]) -> tuple[int, ...]:
        """Writes go to a private copy of an argument, so one that no result reads would be lost."""
        used = set(walk(results))
        for k in written:
            if self._inputs[k].memory.last_write not in used:
                raise Refused(
                    f"it writes to array argument {k} and no result uses what it wrote, but a jit "
                    "function never changes the caller's arrays. Return the array"
                )
        sizes = {(x.memory.last_write, x.size) for x in self._outputs}
        return tuple(
            k
            for k in written
            if (last := self._inputs[k].memory.last_write) not in results
            and (last, self._inputs[k].size) not in sizes
        )


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}: {code.co_name}" if code else repr(function)


def _holds_only_arrays(slot: Slot) -> bool:
    with suppress(Refused):
        signature = Signature([slot.holder.before[slot.key]])
        return bool(signature.arrays) and all(isinstance(x, type) for x in signature.objects)
    return False


def _ports(arrays: Sequence[Traced], tensors: Sequence[Tensor]) -> tuple[Port, ...]:
    return tuple(Port(t.type, unsigned=x.dtype.kind == "u") for x, t in zip(arrays, tensors))
