"""Decides which tensors reach memory. The others are computed inside their readers' loops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial

from eqsat.ir.index_limits import is_tangled
from eqsat.ir.sizes import estimate
from eqsat.ir.tensor import Tensor
from eqsat.loops.transforms import splits_to_affine
from eqsat.schedule.decisions import Decisions, Fault
from eqsat.schedule.graph import Graph
from eqsat.schedule.pieces import Piece, many_pieces
from eqsat.schedule.uses import Use, operand_uses, whole, with_steps
from eqsat.schedule.versions import Update

# These three keep the size of a nest, and the time to compile it, in step with the program's.
_MAX_DEPTH = 200
_MAX_COPIES = 16
_MAX_BRANCHES = 16
"""How many pads, concats and inserts an element may pass through, each of which tests it."""
_TRIVIAL = 2
"""The vector instructions that a load and a store take, and so what moving an element costs."""
_FAR_SMALLER = 16
"""A value this much smaller than a product's result is a bias or a scale, and hides behind it."""

Wanted = Mapping[Use, list[Use | None]]
"""For each use of a tensor, the uses of its operands."""


class Placement:
    """Goes from the results back, so that all the uses of a tensor are known when it is placed."""

    def __init__(self, graph: Graph, decisions: Decisions) -> None:
        self.graph, self.decisions = graph, decisions
        self.uses: dict[Tensor, dict[Use, None]] = defaultdict(dict)
        self.stored = {*graph.outputs, *(x for x in graph.memories if x not in graph.inputs)}
        self.wanted: dict[Tensor, Wanted] = {}
        """For each tensor that is computed in loops. A stored one has its own use alone."""
        self.pieces: dict[Tensor, list[Piece]] = {}
        self.called = {y for x in graph.order if self.is_called(x) for y in (x, *x.operands)}
        """The results and operands of the host's functions and of bodies, which are row-major."""
        self.called.update(graph.memories)
        self.may_be_local: set[str] = set()
        self._proposer = _Proposer(graph, decisions.target.launch_ops)
        self._depth: Counter[Tensor] = Counter()
        self._branches: Counter[Tensor] = Counter()
        for x in reversed(graph.order):
            if x not in graph.inputs and (self.uses[x] or x in self.stored):
                self._place(x)

    def is_called(self, x: Tensor) -> bool:
        return x.lowering in ("host", None) and x not in self.graph.inputs

    def _place(self, x: Tensor) -> None:
        if self.is_called(x):
            self.stored.update(y for y in (x, *x.operands) if y not in self.graph.inputs)
            return
        if isinstance(x, Update):
            part = whole(x.x)._replace(root=x)
            self.wanted[x], self.uses[x.x][part] = {whole(x): [part, None]}, None
            return
        if pieces := many_pieces(x, self._may_dissolve):
            self.pieces[x] = pieces
            self.stored.add(x)
            for piece in pieces:
                self.uses[piece.x][whole(piece.x)] = None
            return
        if not x.is_view:
            self._branches[x] += any(read.where for read in x.reads(with_steps(x, whole(x))))
        wanted = {} if x in self.stored else {use: operand_uses(x, use) for use in self.uses[x]}
        if not self._is_fused(x, wanted):
            self.stored.add(x)
            self._depth[x] = self._branches[x] = 0
            self._proposer.note_stored(x)
            wanted = {whole(x): operand_uses(x, whole(x))}
        self.wanted[x] = wanted
        for k, y in enumerate(x.operands):
            self.uses[y].update((use, None) for uses in wanted.values() if (use := uses[k]))
            self._depth[y] = max(self._depth[y], self._depth[x] + 1)
            self._branches[y] = max(self._branches[y], self._branches[x])

    def _may_dissolve(self, x: Tensor) -> bool:
        is_placed = self.decisions.about(self.graph.names[x]).given("place")
        is_held = x in self.stored or x in self.graph.inputs
        return self.graph.fanout[x] == 1 and not is_held and not is_placed

    def _is_fused(self, x: Tensor, wanted: Wanted) -> bool:
        decide, obstacle = self.decisions.about(self.graph.names[x]), self._obstacle(x, wanted)
        if (x.is_view or not x.operands) and not obstacle and not decide.given("place"):
            return True  # It takes no work, so there is nothing to choose.
        is_pinned = x in self.graph.outputs or x in self.called

        def default() -> str:
            return "stored" if obstacle or not self._proposer.fuses(x, wanted) else "fused"

        def fault(place: str) -> Fault:
            if place == "local" and (is_pinned or not x.type.is_static):
                return f"cannot be local, since {obstacle if is_pinned else 'its size is dynamic'}"
            if place == "local" and self.graph.memories:
                return "cannot be local, since what it reads may be updated in place"
            return f"cannot be fused, since {obstacle}" if place == "fused" and obstacle else None

        place = decide("place", default, fault, partial(_other_places, x, wanted, fault))
        if place == "fused":
            self._proposer.note_fused(x, wanted)
        elif not fault("local"):
            self.may_be_local.add(decide.name)
        return place == "fused"

    def _obstacle(self, x: Tensor, wanted: Wanted) -> Fault:
        """Why `x` cannot be fused."""
        if x in self.stored:
            return (
                "a body or a function of the host reads it"
                if x in self.called
                else "it is a result"
            )
        is_deep = self._depth[x] > _MAX_DEPTH and not x.is_view and x.operands
        if is_deep or self._branches[x] > _MAX_BRANCHES:
            return "too many ops after it are fused"
        # An index that an op only passes on is no worse than it was.
        indices = ((use.at, new.at) for use, uses in wanted.items() for new in uses if new)
        if any(is_tangled(new) and not {*new} <= {*old} for old, new in indices):
            return "its indices would be too long"
        if x.is_view:
            return None
        if any(use.in_table for use in wanted):
            return "a gather reads it"
        if len(wanted) > _MAX_COPIES and x.operands:
            return f"it is read in more than {_MAX_COPIES} ways"
        if x.fold_shape is not None and any(use.in_fold for use in wanted):
            return "its fold would be inside another"
        return None


def _other_places(
    x: Tensor, uses: Collection[Use], fault: Callable[[str], Fault], place: str
) -> list[str]:
    if place != "fused":
        return [other for other in ("fused", "local", "stored") if not fault(other)]
    is_repeated = sum(use.times for use in uses) > estimate(x.type.size)
    hampers_fold = x.fold_shape is not None or any(use.in_fold for use in uses)
    return ["stored"] * (is_repeated or hampers_fold)


class _Proposer:
    """Fuses a tensor unless that would repeat real work."""

    def __init__(self, graph: Graph, launch_ops: int) -> None:
        self.graph, self.launch_ops = graph, launch_ops
        self.with_large_fold: set[Tensor] = set()
        """A large fold decides how its nest is tiled, so a nest takes only one."""
        self.after_product: set[Tensor] = set()
        for x in graph.order:
            if x.fold_shape is not None:
                is_after = x.work().contraction_outputs > 0
            else:
                before = (y for y in x.operands if y in self.after_product)
                is_after = not x.repeats and any(graph.fanout[y] == 1 for y in before)
            if is_after:
                self.after_product.add(x)

    def note_stored(self, x: Tensor) -> None:
        if x.fold_shape is not None:
            self.with_large_fold.add(x)

    def note_fused(self, x: Tensor, uses: Collection[Use]) -> None:
        if x.fold_shape is not None and x.steps > self.launch_ops:
            self.with_large_fold.update(use.root for use in uses)

    def fuses(self, x: Tensor, uses: Collection[Use]) -> bool:
        size, times = estimate(x.type.size), sum(use.times for use in uses)
        [first, *others] = uses
        if x.fold_shape is not None:
            if times > size or not all(splits_to_affine(use.at) for use in uses):
                return False
            is_first = not others and first.root not in self.with_large_fold
            # The nest's grid would leave most threads none of a fold that fills a small part of it.
            is_part = bool(first.guards) and 2 * size <= estimate(first.root.type.size)
            return x.steps <= self.launch_ops or (is_first and not is_part)
        if x.is_view or times <= size or not x.operands or x in self.graph.narrow:
            return True
        is_arithmetic = bool(x.scalar_ops())
        work = x.work().weighted_flops // max(1, size) if is_arithmetic else _TRIVIAL
        if not others:
            in_epilogue = first.root in self.after_product and not first.in_fold
            if times * work <= self.launch_ops or (in_epilogue and size * _FAR_SMALLER <= times):
                return True
        # Doing it again is free if it is trivial, and reads one tensor that is stored anyway.
        large = [y for y in set(x.operands) if not y.repeats]
        is_shared = all(self.graph.fanout[y] > 1 or y in self.graph.inputs for y in large)
        is_once = all(use.times <= size for use in uses)
        return is_arithmetic and work <= _TRIVIAL and len(large) <= 1 and is_shared and is_once
