"""What a rule makes of one combination of heads, and the apply rules that build it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite.patterns import Hole
from eqsat.rewrite.queries import Query, Table
from eqsat.rewrite.store import Store

Row = tuple[int, tuple[int, ...]]
"""A head's number, and the numbers of the values that are its operands."""


class Recipe(NamedTuple):
    """One use of a rule. Values are numbered: the holes, the matched rows, then the made rows."""

    rule: str
    form: str
    """The relation that feeds its apply rule."""
    holes: int
    matched: tuple[Row, ...]
    made: tuple[Row, ...]
    root: int
    before: tuple[Tensor, ...]
    after: tuple[Tensor, ...]


class Recipes:
    """Recipes by number. A match is built once the fact that releases its recipe is stored."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.numbered: list[Recipe] = []
        self.held: dict[int, dict[int, int]] = {}
        """For each batch that waits, the copy of each recipe that its matches were given."""

    @property
    def waiting(self) -> set[int]:
        return {copy for batch in self.held.values() for copy in batch.values()}

    def add(
        self,
        rule: str,
        query: Query,
        heads: Sequence[int],
        values: Sequence[Tensor],
        results: tuple[Tensor, ...],
    ) -> int:
        """Release the recipe that makes `results` of `values`, the query's instance."""
        slots = {x: k for k, x in enumerate(values[: query.holes])}
        made: list[Row] = []
        actions = []
        for x in walk(results):
            if not isinstance(x, Hole):
                slots[x] = len(values) + len(made)
                operands = "".join(f" x{slots[y]}" for y in x.operands)
                table = self._store.table(Table.of(x))
                actions.append(f"(let x{slots[x]} ({table} h{len(made)}{operands}))")
                made.append((int(self._store.head(x)), tuple(slots[y] for y in x.operands)))
        actions += [f"(Equal x{root} x{slots[x]})" for root, x in zip(query.roots, results)]
        rows = tuple((head, children) for head, (_, children) in zip(heads, query.rows))
        form, matched = self._store.form(query, len(made), actions), query.matched(values)
        self.numbered.append(
            Recipe(rule, form, query.holes, rows, tuple(made), query.roots[0], matched, results)
        )
        self._release(len(self.numbered) - 1)
        return len(self.numbered) - 1

    def hold(self, number: int, batch: int) -> int:
        """The number of a copy of this recipe, whose matches wait for their batch."""
        copies = self.held.setdefault(batch, {})
        if number not in copies:
            copies[number] = len(self.numbered)
            self.numbered.append(self.numbered[number])
        return copies[number]

    def release(self, batch: int) -> None:
        for number in self.held.pop(batch).values():
            self._release(number)

    def _release(self, number: int) -> None:
        recipe = self.numbered[number]
        self._store.tell(recipe.form, str(number), *(str(head) for head, _ in recipe.made))
