"""Loops, branches and sizes from data, as nested functions that a runtime function calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from eqsat.backends.source import text
from eqsat.backends.source.ownership import updated
from eqsat.backends.source.text import tuple_of
from eqsat.ir import sizes
from eqsat.ir.closed import Closed
from eqsat.ir.regions import walk_within
from eqsat.ir.tensor import Tensor

Block = Callable[
    [Sequence[Tensor], Mapping[Tensor, str], Collection[Tensor], Collection[int]], list[str]
]
"""From results, the names of what is given, and which of both are updated, to statements."""


def changes_shapes(roots: Sequence[Tensor]) -> bool:
    """Whether a shape or a stride depends on a counter or on data, which XLA cannot compile."""
    order = walk_within(roots)
    forms = [x.form for x in order if isinstance(x, Closed)]
    bound = {name for form in forms for name in (form.counter, *(s.name for s in form.names))}

    def fixed_sizes(x: Tensor) -> list[sizes.Size]:
        if box := getattr(x, "box", None):
            return [*x.shape, *(span.step for span in box)]
        return [*x.shape, *(() if hasattr(x, "mapping") else x.mentioned_sizes())]

    return any(s.name in bound for x in order for n in fixed_sizes(x) for s in sizes.symbols(n))


def flow(
    x: Closed, args: Sequence[str], name: str, names: text.SizeNames, block: Block, in_place: bool
) -> tuple[list[str], str]:
    """The definitions of its bodies, and the expression that runs it."""
    form, heads = x.form, args[: len(x.heads)]
    given = dict(zip(form.captured, args[len(heads) :]))
    taken, lines = updated(x) if in_place else {}, []
    owned = [[*(form.carried or x.heads), *form.captured][k] for k in taken.values()]
    for number, y in enumerate(y for y in owned if y in given):  # Its name may be an expression.
        lines.append(f"{name}_{number} = {given[y]}")
        given[y] = f"{name}_{number}"
    count = "None" if form.count is None else names.size(form.count)
    bound = [form.counter] if form.counter else [symbol.name for symbol in form.names]
    carried = [f"{name}_{k}" for k in range(len(form.carried))]
    bodies = []
    with names.binding(bound) as variables:
        for k, body in enumerate(form.bodies):
            checks = [
                f"checked({names.size(c.condition)} != 0, None, {c.message!r})" for c in form.checks
            ]
            known, is_test = given | dict(zip(form.carried, carried)), form.has_test and k > 0
            statements = [*checks, *block(body, known, *([(), ()] if is_test else [owned, taken]))]
            bodies.append(f"{name}_body{k}")
            header = f"{bodies[-1]}({', '.join([*variables, *carried])})"
            lines += text.function(header, statements).split("\n")[:-1]
    if form.kind == "Let":
        values = heads if names.are_staged else [f"int({head})" for head in heads]
        return lines, f"{bodies[0]}({', '.join(values)})"
    runner = "staged_" * names.are_staged + form.kind.lower()
    first = [heads[0]] if form.kind == "Branch" else [count, tuple_of(heads)]
    return lines, f"{runner}({', '.join([*first, *bodies])})"
