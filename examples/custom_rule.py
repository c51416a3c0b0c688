"""A rule of your own. Check it, then see what it saves by itself:

eqsat rules check examples/custom_rule.py
eqsat explain examples/sum_of_matmul.mlir --rules examples/custom_rule.py
"""

from eqsat.dsl import *


@rule(Reduce(ANY, ANY, (var("product", Contract),), (var("start", Tensor),)))
def sum_before_product(it: Reduce, product: Contract, start: Tensor) -> Tensor:
    """To sum the columns of an integer product, sum those of its right operand first."""
    require(it.body.combiner == ("addi", scalar.arg(0, it.dtype)), "it is not an integer sum")
    einsum = product.einsum
    require(not set(it.axes) & set(einsum.lhs), "the left operand has a summed dim")
    axes = tuple(k for k, label in enumerate(einsum.rhs) if label in it.axes)
    rhs = reduce("add", product.rhs, axes, fill(0, it.dtype, omit(product.rhs.shape, axes)))
    init = reduce("add", product.init, it.axes, start)
    return Contract(product.lhs, rhs, init, einsum.without(it.axes))
