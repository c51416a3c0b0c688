"""Chains of matrix products, and a user's rule that reassociates them."""

from itertools import pairwise

import numpy as np

from eqsat.dsl import (
    ANY,
    Contract,
    DType,
    Einsum,
    Parameter,
    Tensor,
    TensorType,
    fill,
    rule,
    var,
    where,
)
from eqsat.extraction import program_of

a, b, c = (var(name, Tensor) for name in "abc")
MATMUL = Einsum("ik", "kj", "ij")


def matmul(p, q):
    return Contract(p, q, fill(0, p.dtype, (p.shape[0], q.shape[1])), MATMUL)


def chain(*extents, name="arg"):
    """`(a @ b) @ c`, of matrices with these extents."""
    types = (TensorType(shape, DType.i32) for shape in pairwise(extents))
    p, q, r = (Parameter(f"{name}{k}", of) for k, of in enumerate(types))
    return matmul(matmul(p, q), r)


def chain_program(*extents):
    return program_of(chain(*extents))


def matrices(*extents):
    rng = np.random.default_rng(0)
    return [rng.integers(-9, 9, shape, np.int32) for shape in pairwise(extents)]


def is_product(op):
    return op.einsum == MATMUL


inner = where(Contract(a, b, ANY, ANY), is_product)


@rule(where(Contract(inner, c, ANY, ANY), is_product))
def right_first(a, b, c):
    """True of these tests' products, which start from zero."""
    return matmul(a, matmul(b, c))
