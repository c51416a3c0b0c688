"""Random sums of products. `python -m tests.differential --profile algebra` runs more."""

from random import Random

import pytest

from eqsat.dsl import ANY, Contract, Tensor, elementwise, fill, require, rule, var
from tests.differential.algebra.checks import check_formula, checked_egraph, traced
from tests.differential.algebra.steps import build

x, y, z = (var(name, Tensor) for name in "xyz")


def numbered(number):
    formula, results = build(Random(number))
    return formula.case(results)


FOUND = [82, 451, 481, 717]
"""A zero that is its own factor, twice; and a band of ones taken for its other edge, twice."""


@pytest.mark.parametrize("number", [*range(48), *FOUND])
def test_a_numbered_formula_keeps_its_answer(number):
    check_formula(numbered(number), Random(number))


@rule(x * (y - z))
def drops_a_sign(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Distributes over a difference as over a sum."""
    return x * y + x * z


@rule(Contract(var("inner", Contract), z, ANY, ANY))
def reassociates_out_of_order(it: Contract, inner: Contract, z: Tensor) -> Tensor:
    """Takes `(A B) C` for `A (C B)`."""
    require(it.einsum == inner.einsum and z.shape == inner.rhs.shape == it.shape, "not square")
    return Contract(inner.lhs, Contract(z, inner.rhs, inner.init, it.einsum), it.init, it.einsum)


@rule(x * 0)
def forgets_the_sign_of_zero(it: Tensor) -> Tensor:
    """Right for finite values under `fast`, but it claims `strict`."""
    return fill(0, it.dtype, it.shape)


@rule(elementwise("exp", x), numerics="fast")
def is_slightly_off(it: Tensor) -> Tensor:
    """Wrong by one part in a thousand."""
    return it * fill(1.001, it.dtype, it.shape)


@pytest.mark.parametrize(
    ("wrong", "header"),
    [
        (drops_a_sign, "T is i"),
        (drops_a_sign, "f32, on whole numbers, under real"),
        (drops_a_sign, "f32, on ordinary values"),
        (reassociates_out_of_order, "T is i"),
        (forgets_the_sign_of_zero, "f32, on whole numbers, under strict"),
        (is_slightly_off, "f32, on ordinary values"),
    ],
)
def test_a_wrong_rule_is_caught(wrong, header):
    formulas = (f for f in map(numbered, range(1000)) if header in f.case.text)
    with pytest.raises(AssertionError, match=f"by {wrong.name}"):
        for formula in formulas:
            checked_egraph(traced(formula), formula, [wrong])
