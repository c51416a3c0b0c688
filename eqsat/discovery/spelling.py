"""numpy source for terms. `{a0}` is an argument, `{n0}` a label's size and `{dtype}` the type.

Each piece is in brackets or needs none. The spare ones are dropped once a side is whole.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from string import ascii_lowercase

from eqsat.discovery.terms import FOLDS, FUNCTIONS, Formula, Groups, Labels, Term

Spelled = tuple[str, Groups]
"""Source, and the labels of each of its axes."""


def function(name: str, operands: Sequence[str]) -> str:
    if name == "where" and "{a" not in operands[1] + operands[2]:  # Or numpy would give 64 bits.
        operands = [*operands[:2], f"{{dtype}}.type({operands[2]})"]
    return f"({FUNCTIONS[name].source.format(*operands, dtype='{dtype}')})"


def shape(axes: Groups) -> str:
    return f"({''.join(' * '.join(f'{{n{k}}}' for k in group) + ', ' for group in axes)})"


def reshaped(source: str, have: Groups, want: Groups) -> str:
    if have == want:
        return source
    return f"{source}.ravel()" if len(want) == 1 else f"{source}.reshape{shape(want)}"


def arranged(source: str, have: Groups, want: Groups) -> str:
    """The same axes in another order, with a diagonal for any that repeats."""
    if len(have) == 2 and want == have[:1]:
        return f"np.diagonal({source})"
    if len(have) != len(want):
        return _einsum([(source, have)], want)
    if have == want:
        return source
    return (
        f"{source}.T" if have == want[::-1] else f"{source}.transpose{tuple(map(have.index, want))}"
    )


def spread(source: str, have: Groups, want: Groups) -> str:
    """So that it broadcasts against `want`, whose order it has."""
    if have == want[len(want) - len(have) :]:
        return source
    picks = [":" if group in have else "None" for group in want]
    return f"{source}[{', '.join(picks[picks.index(':') :])}]"


def reduced(source: str, op: str, have: Groups, labels: Labels) -> str:
    axes = tuple(axis for axis, group in enumerate(have) if group[0] in labels)
    if not axes:
        return source
    return f"{source}.{op}({'' if len(axes) == len(have) else axes if axes[1:] else axes[0]})"


def product(a: Spelled, b: Spelled, labels: Labels) -> Spelled:
    """Summed over `labels`, which both have."""
    (x, left), (y, right) = a, b
    out = tuple(group for group in dict.fromkeys(left + right) if group[0] not in labels)
    shared = [group for group in left if group in right]
    is_plain = all(len(set(axes)) == len(axes) for axes in (left, right))
    if is_plain and len(shared) == 1 and shared[0] not in out and max(len(left), len(right)) <= 2:
        rows, columns = (tuple(g for g in axes if g in out) for axes in (left, right))
        x, y = arranged(x, left, (*rows, *shared)), arranged(y, right, (*shared, *columns))
        return f"({x} @ {y})", out
    batch, summed = left[:-2], [group for group in shared if group not in out]
    if is_plain and len(left) > 2 and summed == [left[-1]]:
        columns = tuple(group for group in right if group not in left)
        for want in ((*summed, *columns), (*batch, *summed, *columns)):
            if set(want) == set(right) and len(columns) == 1:
                return f"({x} @ {arranged(y, right, want)})", out
    return _einsum([a, b], out), out


def _einsum(operands: Sequence[Spelled], out: Groups) -> str:
    groups = list(dict.fromkeys(group for _, axes in operands for group in axes))

    def letters(axes: Groups) -> str:
        return "".join(ascii_lowercase[8 + groups.index(group)] for group in axes)

    subscripts = ",".join(letters(axes) for _, axes in operands) + "->" + letters(out)
    return f"np.einsum({subscripts!r}, {', '.join(source for source, _ in operands)})"


def fixed(term: Term) -> str:
    """A term with no argument in it, with an axis for each label of its range or band."""
    if term.args:
        return function(term.op, list(map(fixed, term.args)))
    if term.op == "literal":
        return re.sub("inf|nan", r"np.\g<0>", f"({term.detail!r})")
    if term.op == "size":
        return f"{{n{term.detail}}}"
    extents = ", ".join(f"{{n{k}}}" for k in term.labels)
    dtype = {"number": ", dtype={dtype}", "truth": ", dtype=bool"}.get(term.kind, "")
    if term.op == "range":
        start, step = term.detail
        moved = f" * {step}" * (step != 1) + f" + {start}" * (start != 0)
        return f"(np.arange({extents}{dtype}){moved})"

    def triangle(edge: int, dtype: str = ", dtype=bool", name: str = "tri") -> str:
        return f"np.{name}({extents}{f', k={edge}' * bool(edge)}{dtype})"

    low, high = term.detail
    if low is None or low == high:
        return triangle(high, dtype, "tri" if low is None else "eye")
    mask = f"(~{triangle(low - 1)}{'' if high is None else ' & ' + triangle(high)})"
    return mask if term.kind == "truth" else function("number", [mask])


def whole_side(term: Term, formula: Formula) -> str:
    """With the axes of the formula's result, and `{n0}` for the size of a dim."""
    want = _apart(formula.out_labels)
    source, have = _spelled(term, formula, want)
    source = arranged(source, have, own := tuple(group for group in want if group in have))
    if own != want:
        source = f"np.broadcast_to({spread(source, own, want)}, {shape(want)})"
    return in_dims(reshaped(source, want, formula.out), formula.dims)


def in_dims(source: str, dims: Labels) -> str:
    source = re.sub(r"\{n(\d+)\}", lambda found: f"{{n{dims[int(found[1])]}}}", source)
    return re.sub(r"(np\.(?:tri|eye)\((\{n\d+\})), \2", r"\1", source)


def _apart(labels: Labels) -> Groups:
    return tuple((label,) for label in labels)


def _spelled(term: Term, formula: Formula, order: Groups) -> Spelled:
    """`order` is how axes are best ordered, where there is a choice."""
    if not term.args:
        have = _apart(term.labels)
        own = tuple(dict.fromkeys(have))
        if term.op != "argument":
            return arranged(fixed(term), have, own), own
        is_split = any(group[1:] for group in formula.arguments[term.detail].dims)
        source = f"{{a{term.detail}}}" + f".reshape{shape(have)}" * is_split
        return arranged(source, have, own), own
    if term.op == "dot":
        return _dot(term, formula, order)
    operands = [_spelled(arg, formula, order) for arg in term.args]
    source, have = operands[0]
    if term.op in FOLDS:
        kept = tuple(group for group in have if group[0] not in term.detail)
        return reduced(source, term.op, have, term.detail), kept
    if term.op == "cumsum":
        axis = have.index(term.detail[:1])
        flip = f"[{':, ' * axis}::-1]" * term.detail[1]
        return f"np.cumsum({source}{flip}, {axis}){flip}", have
    if term.op == "take":
        return _lookup(term, operands[0], operands[1], formula)
    widest = max((axes for _, axes in operands), key=len)
    every = dict.fromkeys(group for _, axes in operands for group in axes)
    want = widest if len(widest) == len(every) else tuple(sorted(every, key=(*order, *every).index))
    return function(term.op, [_aligned(operand, want) for operand in operands]), want


def _aligned(operand: Spelled, want: Groups) -> str:
    own = tuple(group for group in want if group in operand[1])
    return spread(arranged(*operand, own), own, want)


def _dot(term: Term, formula: Formula, order: Groups) -> Spelled:
    """Either way round, as transposes least."""
    summed = _apart(term.detail)

    def spelled(a: Term, b: Term) -> Spelled:
        kept = tuple(group for group in (*order, *_apart(term.labels)) if group not in summed)
        x, left = _spelled(a, formula, kept + summed)
        y, right = _spelled(b, formula, summed + kept)
        if set(left) != set(right) or len(left) == 1:
            return product((x, left), (y, right), term.detail)
        terms = function("mul", [x, arranged(y, right, left)])
        return reduced(terms, "sum", left, term.detail), tuple(g for g in left if g not in summed)

    def transposes(found: Spelled) -> int:
        wanted = [group for group in dict.fromkeys(order) if group in found[1]]
        is_turned = wanted != [group for group in found[1] if group in order]
        return found[0].count(".T") + 2 * (is_turned + found[0].count("einsum"))

    return min(spelled(*term.args), spelled(*term.args[::-1]), key=transposes)


def is_in_range(take: Term, formula: Formula) -> bool:
    index = take.args[1]
    is_wrapped = index.op == "mod" and index.args[1].op == "size"
    return is_wrapped and formula.dims[index.args[1].detail] == formula.dims[take.detail]


def _lookup(term: Term, table: Spelled, index: Spelled, formula: Formula) -> Spelled:
    axis, size = table[1].index((term.detail,)), f"{{n{term.detail}}}"
    out = (*table[1][:axis], *index[1], *table[1][axis + 1 :])
    if is_in_range(term, formula):
        return f"{table[0]}[{':, ' * axis}{index[0]}]", out
    rows = f"{table[0]}[{':, ' * axis}np.clip({index[0]}, 0, {size} - 1)]"
    is_inside = spread(f"(({index[0]} >= 0) & ({index[0]} < {size}))", index[1], out)
    return function("where", [is_inside, rows, "0"]), out
