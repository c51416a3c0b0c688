"""The pattern of a rule: the trees of ops that may spell its left side.

It only proposes. Attributes are left open, and `matching` decides what is the left side indeed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.movement import Broadcast, Reshape, Transpose, View, Window
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.numpy_rules.fixed import fixed_value
from eqsat.numpy_rules.resizing import instance, plainest, probes
from eqsat.rewrite.patterns import ANY, Either, OpPattern, Pattern, Variable

MOST_OPS = 48
_MOST_SPELLINGS = 256
"""Each is a query, in a program that has all its ops. The nearest to the author's are kept."""
_FIXED = "_"


class Tree(NamedTuple):
    """An op and its operands, less the initial value of a sum. A string is an argument."""

    op: type[Tensor]
    operands: tuple[Tree | str, ...]
    inits: int = 0


def op_count(root: Tensor) -> int:
    """As a tree, in which a value counts once for each use."""
    counts: dict[Tensor, int] = {}
    for x in walk([root]):
        counts[x] = 0 if fixed_value(x) else bool(x.operands) + sum(counts[y] for y in x.operands)
    return counts[root]


def as_written(left: Tensor) -> Pattern:
    return _pattern(_tree(_static(left)), None)


def every_spelling(lefts: Sequence[Tensor]) -> Pattern:
    """`lefts` are one left side at several types or ranks."""
    written = [*map(_static, lefts), *lefts]
    found = dict.fromkeys(_tree(x) for left in written for x in (left, plainest(left)))
    found |= dict.fromkeys(map(_without_layout, list(found)))
    trees = [tree for tree in found if isinstance(tree, Tree)]
    for tree in trees:
        leaves = list(_leaves(tree))
        repeated = {name for name in leaves if leaves.count(name) > 1} - {_FIXED}
        for other in _changed(tree, repeated, is_root=True):
            if isinstance(other, Tree) and other not in found and len(trees) < _MOST_SPELLINGS:
                found[other] = None
                trees.append(other)
    steps = {s.op for x in walk(lefts) if isinstance(x, Generic | Reduce) for s in x.body.steps}
    if "divf" in steps or any(isinstance(x, Contract) for x in walk(lefts)):
        steps |= {"mulf", "muli"}
    if "mulf" in steps:
        steps.add("divf")

    def shares_a_step(op: Generic) -> bool:
        return any(step.op in steps for step in op.body.steps)

    return Either(tuple(_pattern(tree, shares_a_step) for tree in trees))


def _static(left: Tensor) -> Tensor:
    """At sizes that are numbers, which are literals in a body and no operands of it."""
    symbols = sorted({symbol for x in walk([left]) for symbol in x.symbols}, key=str)
    start = probes(symbols)[0]
    return instance(left, {symbol: start[symbol.name] for symbol in symbols})


def _tree(x: Tensor) -> Tree | str:
    if isinstance(x, Parameter) or fixed_value(x):
        return x.name if isinstance(x, Parameter) else _FIXED
    operands = tuple(map(_tree, x.operands))
    if isinstance(x, Contract | Reduce) and operands[-1] == _FIXED:
        return Tree(type(x), operands[:-1], 1)
    return Tree(type(x), operands)


def _leaves(tree: Tree | str) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    else:
        yield from (name for operand in tree.operands for name in _leaves(operand))


def _without_layout(tree: Tree | str) -> Tree | str:
    if isinstance(tree, str):
        return tree
    operands = tuple(map(_without_layout, tree.operands))
    return operands[0] if tree.op in (Transpose, Reshape) else tree._replace(operands=operands)


def _changed(
    tree: Tree | str, repeated: set[str], *, is_root: bool = False
) -> Iterator[Tree | str]:
    """The trees that differ in one place. An argument that is used once takes in its own views."""
    if isinstance(tree, Tree):
        yield from _respelled(tree)
        for k, operand in enumerate(tree.operands):
            for other in _changed(operand, repeated, is_root=tree.op in (Transpose, Reshape)):
                yield tree._replace(operands=(*tree.operands[:k], other, *tree.operands[k + 1 :]))
    if not is_root and (
        tree in repeated or (isinstance(tree, Tree) and tree.op not in (Transpose, Reshape))
    ):
        yield Tree(Transpose, (tree,))
        yield Tree(Reshape, (Tree(Reshape, (tree,)),))


def _respelled(tree: Tree) -> Iterator[Tree | str]:
    op, operands, _ = tree
    first = operands[0]
    if op in (Transpose, Reshape, Window):
        yield first
    if issubclass(op, View) or (op is not Generic and not tree.inits):
        return
    if len(operands) == 2:
        yield tree._replace(operands=operands[::-1])
    for fold, start in permutations(operands) if op is Generic and len(operands) == 2 else ():
        if isinstance(fold, Tree) and fold.inits:
            yield Tree(fold.op, (*fold.operands, start))
    if len(set(operands)) < len(operands) and op is not Contract:
        yield tree._replace(operands=tuple(dict.fromkeys(operands)))
    if op is Generic and operands.count(_FIXED) == 1:  # A mask may be a test of two positions.
        others = tuple(x for x in operands if x != _FIXED)
        yield from (Tree(op, xs) for xs in ((_FIXED, _FIXED, *others), (*others, _FIXED, _FIXED)))
    if op is Contract:
        for a, b in _spread(operands):
            yield _sum(Tree(Generic, (a, b)))
    elif op is Reduce and len(operands) == 1:
        yield _sum(tree)
        if isinstance(first, Tree) and first.inits:
            yield first
        elif isinstance(first, Tree) and first.op is Generic and len(first.operands) <= 2:
            a, b, *_ = map(_source, first.operands * 2)
            yield Tree(Contract, (a, b), 1)
    for k, inner in enumerate(operands):
        if isinstance(inner, Tree) and inner.op is Generic and op is not Contract:
            fused = (*operands[:k], *inner.operands, *operands[k + 1 :])
            yield tree._replace(operands=fused)
        if isinstance(inner, Tree) and inner.op is op and len(inner.operands) == len(operands) == 2:
            for a, b in permutations(inner.operands):
                yield tree._replace(operands=(a, inner._replace(operands=(b, operands[1 - k]))))


def _sum(terms: Tree | str) -> Tree:
    return Tree(Reduce, (terms,), 1)


def _source(tree: Tree | str) -> Tree | str:
    return tree.operands[0] if isinstance(tree, Tree) and tree.op is Broadcast else tree


def _spread(pair: Sequence[Tree | str]) -> Iterable[tuple[Tree | str, Tree | str]]:
    first, second = ([x] if x == _FIXED else [Tree(Broadcast, (x,)), x] for x in pair)
    return ((a, b) for a in first for b in second)


def _pattern(tree: Tree | str, test: Any) -> Pattern:
    if isinstance(tree, str):
        return ANY if tree == _FIXED else Variable(tree, Tensor)
    operands = [_pattern(operand, test) for operand in tree.operands] + [ANY] * tree.inits
    fields: list[Any] = []
    for name, kind in reversed(list(zip(tree.op.field_names, tree.op.field_kinds))):
        if kind == "attribute":
            fields.append(ANY)
        elif kind == "one":
            fields.append(operands.pop())
        else:  # A reduction has one initial value, since numpy makes none with more.
            start = len(operands) - 1 if name == "inits" else tree.op.field_kinds.count("one")
            fields.append(tuple(operands[start:]))
            del operands[start:]
    return OpPattern(tree.op, tuple(fields[::-1]), test if tree.op is Generic else None)
