"""Draws instances of a rule in numpy: its left side at some type and sizes, in some spelling."""

from __future__ import annotations

from eqsat.checking.draws import Draws
from eqsat.checking.extents import Extents
from eqsat.checking.instances import Instance, Instances
from eqsat.checking.stand_ins import stand_in
from eqsat.ir.attributes import Einsum, inverse, pick
from eqsat.ir.compute import Contract, reduce
from eqsat.ir.movement import Transpose, place
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, rewrite, walk
from eqsat.ir.types import TensorType
from eqsat.numpy_rules.resizing import instance
from eqsat.numpy_rules.rule import NumpyRule
from eqsat.support.errors import IllTyped

_MOST_ELEMENTS = 600_000


class NumpyInstances(Instances):
    def __init__(self, rule: NumpyRule) -> None:
        super().__init__((), with_facts=len(rule.facts) > 1)
        sides = rule.sides
        self._equations = [e for dtype in sides.types for e in sides.of_type(dtype)]

    def draw(self, draws: Draws) -> Instance | None:
        equation, extents = draws.pick("equation", self._equations), Extents(draws, self._numbers)
        values = {s: extents.extent(draws.within(s.name)) for s in equation.symbols}
        share = 0.4 * draws.chance("respelled", 0.4)

        def respelled(x: Tensor) -> Tensor:
            if isinstance(x, Parameter):
                order = draws.shuffled("order", range(x.rank))
                if draws.chance("transposed", share):
                    stored = Parameter(x.name, TensorType(pick(x.shape, order), x.dtype))
                    return Transpose(stored, inverse(order))
                return stand_in(x.name, x.type, draws.within(x.name)) if self._with_facts else x
            return (
                _other_product(x, draws)
                if isinstance(x, Contract) and draws.chance("product", share)
                else x
            )

        try:
            left, right = (instance(side, values) for side in (equation.left, equation.right))
            root = rewrite([left], respelled)[left]
        except IllTyped:
            return None
        is_valid = all(extents.value(n) >= 0 for x in walk([root]) for n in x.shape)
        is_small = Instance((root, right), extents.values).work <= _MOST_ELEMENTS
        return Instance((root,), extents.values) if is_valid and is_small else None


def _other_product(x: Contract, draws: Draws) -> Tensor:
    einsum = x.einsum
    if draws.chance("broadcasts", 0.5):
        terms = place(x.lhs, einsum.lhs, x.extents) * place(x.rhs, einsum.rhs, x.extents)
        return reduce("add", terms, tuple(range(x.rank, terms.rank)), x.init)
    order = draws.shuffled("axes", range(x.lhs.rank))
    turned = Einsum(einsum.rhs, pick(einsum.lhs, order), einsum.out)
    return Contract(x.rhs, Transpose(x.lhs, order), x.init, turned)
