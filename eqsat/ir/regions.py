"""Decides what is computed inside each body, for the stages that run or write a program.

`enclosed` turns each op with bodies into a `Closed` one, whose bodies are programs of their own and
whose operands are all that they take from outside.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from eqsat.ir.closed import Closed, Form
from eqsat.ir.control import (
    Carried,
    Control,
    Let,
    Loop,
    Yielded,
    free_names,
    may_fail,
    substituted,
)
from eqsat.ir.graph import postorder
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk


def is_free(x: Tensor) -> bool:
    """Whether `x` needs no memory: it is a view, or a function of position alone."""
    return x.is_view or (x.lowering == "loops" and not x.operands)


def walk_within(roots: Sequence[Tensor]) -> list[Tensor]:
    """Every tensor under enclosed roots, those in bodies too."""

    def parts(x: Tensor) -> Sequence[Tensor]:
        bodies = x.form.bodies if isinstance(x, Closed) else ()
        return [*x.operands, *(y for body in bodies for y in body)]

    return postorder(roots, parts)


def enclosed(roots: Sequence[Tensor], constants: Collection[Tensor] = ()) -> list[Tensor]:
    """The same values with no `Control` under them, and no result of a body that nothing uses.

    What does not change from trip to trip is computed ahead of a loop, unless that might fail where
    the loop would not. Views are taken anew in each body, where they cost nothing, and so are the
    `constants`.
    """
    order = walk(roots)
    if not any(isinstance(x, Control) for x in order):
        return list(roots)
    return _Scope(_pruned(roots, order), constants).results


def _pruned(roots: Sequence[Tensor], order: Sequence[Tensor]) -> list[Tensor]:
    used, kept = set(roots), defaultdict[Tensor, list[int]](list)
    lean: dict[Tensor, Tensor] = {}
    for x in reversed(order):
        if x in used:
            if isinstance(x, Yielded):
                kept[x.x].append(x.position)
            if isinstance(x, Control):
                kept[x] = x.needs(kept[x])
            lean[x] = x.keeping(kept[x]) if isinstance(x, Control) else x
            used.update(lean[x].operands)
    new: dict[Tensor, Tensor] = {}
    for x, y in reversed(lean.items()):
        if isinstance(x, Yielded) and isinstance(x.x, Control):
            new[x] = Yielded(new[x.x], kept[x.x].index(x.position), x.of)
        else:
            operands = tuple(new[z] for z in y.operands)
            new[x] = y if operands == y.operands else y.with_operands(operands)
    return [new[root] for root in roots]


def first_needed(x: Tensor) -> Sequence[Tensor]:
    """The operands that need no body to run."""
    if isinstance(x, Control):
        return (*x.heads, *x.ahead) if isinstance(x, Loop) else x.heads
    return x.operands


class _Scope:
    """The tensors that are computed whenever some roots are."""

    def __init__(self, roots: Sequence[Tensor], constants: Collection[Tensor]) -> None:
        self._constants = constants
        self._eager: set[Tensor] = set()
        pending = self._add(roots)
        while pending:
            pending += self._add(list(self._invariants(pending.pop(0))))
        self._captured: dict[Tensor, list[Tensor]] = {}
        new: dict[Tensor, Tensor] = {}
        for x in postorder(roots, self._operands):
            operands = tuple(new[y] for y in self._operands(x))
            if isinstance(x, Control):
                count = len(x.heads)
                new[x] = Closed(self._form(x), operands[:count], operands[count:])
            else:
                new[x] = x if operands == x.operands else x.with_operands(operands)
        self.results = [new[root] for root in roots]

    def _add(self, roots: Sequence[Tensor]) -> list[Control]:
        def needs(x: Tensor) -> Sequence[Tensor]:
            return () if x in self._eager else first_needed(x)

        new = [x for x in postorder(roots, needs) if x not in self._eager]
        self._eager.update(new)
        return [x for x in new if isinstance(x, Control)]

    def _invariants(self, control: Control) -> Iterator[Tensor]:
        pending: list[tuple[Tensor, frozenset[str], bool, bool]] = []
        seen: set[tuple[Tensor, bool, bool]] = set()

        def enter(x: Control, bound: frozenset[str], is_sure: bool, repeats: bool) -> None:
            repeats |= isinstance(x, Loop)
            for k, body in enumerate(x.bodies if repeats or not x.is_conditional else ()):
                state = bound | x.bound, is_sure and x.surely_runs(k), repeats
                pending.extend((y, *state) for y in body)

        enter(control, frozenset(), True, False)
        while pending:
            x, bound, is_sure, repeats = pending.pop()
            if x in self._eager or x in self._constants or (x, is_sure, repeats) in seen:
                continue
            seen.add((x, is_sure, repeats))
            is_invariant = not is_free(x) and bound.isdisjoint(free_names(x))
            if is_invariant and (is_sure or not self._may_fail(x)):
                yield x
                continue
            pending += [(y, bound, is_sure, repeats) for y in first_needed(x)]
            if isinstance(x, Control):
                enter(x, bound, is_sure, repeats)

    def _may_fail(self, root: Tensor) -> bool:
        new = postorder([root], lambda x: () if x in self._eager else x.operands)
        return any(may_fail(x) for x in new if x not in self._eager)

    def _operands(self, x: Tensor) -> Sequence[Tensor]:
        if not isinstance(x, Control):
            return x.operands
        if x not in self._captured:
            outer = free_names(x)

            def is_outside(y: Tensor) -> bool:
                if isinstance(y, Carried):
                    return y.name in outer
                is_given = y.lowering is None and not isinstance(y, Control)
                is_at_hand = y in self._eager or (is_given and self._eager.issuperset(y.operands))
                return is_at_hand and not is_free(y) and y not in self._constants

            roots = [y for body in x.bodies for y in body]
            inside = postorder(roots, lambda y: () if is_outside(y) else y.operands)
            self._captured[x] = list(filter(is_outside, inside))
        return [*x.heads, *self._captured[x]]

    def _form(self, x: Control) -> Form:
        new: dict[Tensor, Tensor] = {
            y: Parameter(f"captured{k}", y.type) for k, y in enumerate(self._captured[x])
        }
        bodies = tuple(
            tuple(_Scope(substituted(body, new, lambda _: False), self._constants).results)
            for body in x.bodies
        )
        kind, captured = type(x).__name__, tuple(new.values())
        if isinstance(x, Loop):
            return Form(kind, bodies, captured, x.parameters, x.name, x.count, x.parallel)
        if isinstance(x, Let):
            return Form(kind, bodies, captured, names=x.names, checks=x.checks)
        return Form(kind, bodies, captured)
