"""Writes through arrays of indices, in time that follows their number."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays.operands import converted, tensor_of
from eqsat.arrays.refusals import Refused
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import formula_for
from eqsat.ir import sizes
from eqsat.ir.compute import cast
from eqsat.ir.movement import Reshape
from eqsat.ir.scalar import Body, apply, arg
from eqsat.ir.scatter import Scatter, overwriting
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def scattered(x: Any, indices: Mapping[int, Any], rows: Any, ufunc: np.ufunc | None = None) -> Any:
    """`x`, with each of `rows` written or combined at its indices. One that is outside is skipped.

    The indices have one shape. `rows` has that shape, and then the axes of `x` that they leave.
    """
    columns = [cast(tensor_of(at, np.int64), DType.index) for at in indices.values()]
    count, dest = sizes.product(columns[0].shape), x.tensor
    window = (1 if axis in indices else n for axis, n in enumerate(dest.shape))
    updates: Tensor = Reshape(rows.tensor, (count, *window))
    body = overwriting(dest.dtype) if ufunc is None else _combining(ufunc, x.dtype, rows.dtype)
    starts = tuple(Reshape(column, (count,)) for column in columns)
    return Traced(Scatter(body, tuple(indices), dest, starts, updates), x.dtype)


def _combining(ufunc: np.ufunc, dtype: Any, update: Any) -> Body:
    """`ufunc.at` computes in the types that a call would, and casts the result whatever it is."""
    given = (dtype, update)[: ufunc.nin]
    loop = ufunc.resolve_dtypes((*given, None))
    formula = formula_for(ufunc, loop[0])
    if len(set(loop[:-1])) > 1 or (loop[0] == np.float16 and not isinstance(formula, str)):
        raise Refused(f"np.{ufunc.__name__}.at cannot be traced for {dtype} and {update}")
    inputs = DType.of(update), DType.of(dtype)
    operands = map(converted, (arg(1, inputs[1]), arg(0, inputs[0])), given, loop)
    new = (partial(apply, formula) if isinstance(formula, str) else formula)(*operands)
    return Body(inputs, (converted(new, loop[-1], dtype),))
