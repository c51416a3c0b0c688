"""Destructive rewriting in a fixed order, as a canonicalizer does it: saturation's baseline."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations

from eqsat.ir.attributes import Einsum
from eqsat.ir.compute import Contract, elementwise, reduce
from eqsat.ir.expansion import ops_above
from eqsat.ir.movement import place
from eqsat.ir.products import Product, SumOfProducts
from eqsat.ir.program import Program
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sources import fill
from eqsat.ir.tensor import Tensor, rewrite, walk
from eqsat.rewrite.analysis import Knowledge, Stated, analyses_in
from eqsat.rewrite.library import Rules, select_rules
from eqsat.rewrite.patterns import Either, Named, OpPattern, Pattern
from eqsat.rewrite.rule import Case, Declined, Rule, Stance

_REWRITES_PER_OP = 20


def rewrite_in_order(
    program: Program, rules: Rules = "default", numerics: str = "strict"
) -> Program:
    """From the leaves up, replace each op by what the first rule that matches it gives.

    Rules that tidy come first, and then the others by name. No cost is consulted, but no rewrite
    goes back to a form that the value has had. Rules in egglog's own syntax are left out.
    """
    allowed = [rule for rule in select_rules(rules) if rule.runs_under(numerics)]
    allowed.sort(key=lambda rule: not rule.tidies)
    order = walk(program.roots)
    analyses = analyses_in(found for rule in allowed for found in rule.facts)
    with Knowledge().in_force():
        given = {found: dict(found.given(order)) for found in analyses if found.given}
    with Knowledge(given).in_force():
        rewriter = _Rewriter(allowed, Stance(numerics, False), 200 + _REWRITES_PER_OP * len(order))
        roots = rewriter.normalized(program.roots)
        while changed := rewriter.rewrite_siblings(roots):
            roots = changed
        roots = rewriter.normalized(roots)
        new = rewrite(roots, rewriter.lowerable)
    return program.with_roots(new[root] for root in roots)


class _Rewriter:
    def __init__(self, rules: Sequence[Rule], stance: Stance, fuel: int) -> None:
        self.rules, self.stance = rules, stance
        self.cases: dict[tuple[type, ...], list[tuple[Rule, Case]]] = {}
        """The cases whose patterns start with these ops."""
        self.fuel = fuel
        """Rules that go both ways need not end by themselves."""
        self.normal: dict[Tensor, Tensor] = {}
        self.left: dict[Tensor, Tensor] = {}
        """What each tensor was rewritten to."""

    def normalized(self, roots: Sequence[Tensor]) -> list[Tensor]:
        normal, left, stack = self.normal, self.left, list(roots)
        while stack:
            x = stack[-1]
            if x in normal:
                stack.pop()
            elif x in left:
                normal[x] = normal.get(left[x], left[x])
            elif pending := [y for y in x.operands if y not in normal and y not in left]:
                stack += pending
            else:
                new = x.with_operands(normal.get(y, y) for y in x.operands)
                if new is x:
                    forms = (y for (y,) in self.rewrites((x,)))
                    new = next((y for y in forms if y in normal or y not in left), x)
                if new is x:
                    normal[x] = x
                else:
                    left[x] = new
                    stack += [new] * (new not in left)
        return [normal[root] for root in roots]

    def lowerable(self, x: Tensor) -> Tensor:
        """A sum of products gets an order even where that goes back to an earlier form."""
        if not isinstance(x, SumOfProducts):
            return x
        self.fuel = max(self.fuel, 0) + len(self.rules)
        forms = (
            y
            for (y,) in self.rewrites((x,))
            if not any(z.lacks_lowering() for z in ops_above(y, x.xs))
        )
        return next(forms, None) or _as_one_op(x.product)

    def rewrite_siblings(self, roots: Sequence[Tensor]) -> list[Tensor] | None:
        """Apply the first rule of two patterns that matches two users of one tensor."""
        order, users = walk(roots), defaultdict[Tensor, list[Tensor]](list)
        for x in order:
            for y in dict.fromkeys(x.operands):
                users[y].append(x)
        for siblings in users.values():
            for pair in permutations(siblings[:4], 2):
                for results in self.rewrites(pair):
                    replaced = {old: new for old, new in zip(pair, results) if old is not new}
                    is_undoing = not self.left.keys().isdisjoint(results)
                    if not is_undoing and replaced.keys().isdisjoint(walk(replaced.values())):
                        self.left |= replaced
                        for x in order:
                            replaced.setdefault(x, x.with_operands(replaced[y] for y in x.operands))
                        return [replaced[root] for root in roots]
        return None

    def rewrites(self, matched: tuple[Tensor, ...]) -> Iterator[tuple[Tensor, ...]]:
        ops = tuple(map(type, matched))
        if ops not in self.cases:
            self.cases[ops] = [
                (rule, case)
                for rule in self.rules
                for case in rule.cases
                if len(case.patterns) == len(ops) and all(map(_starts_with, case.patterns, ops))
            ]
        for rule, case in self.cases[ops] if self.fuel > 0 else ():
            try:
                results = rule.apply(case, matched, self.stance)
            except Declined:
                continue
            if results != matched and not isinstance(results[0], Stated):
                self.fuel -= 1
                yield results


def _as_one_op(product: Product) -> Tensor:
    """A product of one or two factors, each of whose sums is over all of them."""
    loops = (*product.out, *product.summed)
    shape, dtype = product.shape_of(loops), product.scale.dtype
    is_sum = product.plus.startswith("add")
    start = fill(0 if is_sum else neutral(product.plus, dtype), dtype, shape[: len(product.out)])
    if len(product.factors) == 2 and product.summed and is_sum:
        (x, left), (y, right) = product.factors
        total: Tensor = Contract(x, y, start, Einsum(left, right, product.out))
    else:
        spread = (place(x, list(map(loops.index, ks)), shape) for x, ks in product.factors)
        total = functools.reduce(partial(elementwise, product.times), spread)
        axes = tuple(range(len(product.out), len(loops)))
        total = reduce(product.plus, total, axes, start) if axes else total
    return elementwise(product.times, total, product.scale) if product.is_scaled else total


def _starts_with(pattern: Pattern, op: type) -> bool:
    match pattern:
        case Named(_, inner):
            return _starts_with(inner, op)
        case Either(options):
            return any(_starts_with(option, op) for option in options)
    return not isinstance(pattern, OpPattern) or issubclass(op, pattern.op)
