"""Arithmetic on f16, which passes its results on in f32, as ONNX Runtime's CPU does.

Models are tuned to that: a norm or a softmax that is spelled out in f16 overflows or loses all its
digits if every step is rounded. Any other op, and each output, sees the rounded value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat.arrays.traced import Traced
from eqsat.formats.onnx.sizing import reading
from eqsat.formats.onnx.tensors import is_float

ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sum", "Mean", "Max", "Min", "Where"),
    *("Sqrt", "Reciprocal", "Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Erf", "Tanh", "Clip"),
    *("Relu", "LeakyRelu", "Sigmoid", "Softplus", "Gelu", "Softmax", "LogSoftmax"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"),
    *("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "LayerNormalization"),
}


def unrounded(run: Callable[[list[Any]], Sequence[Any]], inputs: list[Any]) -> Sequence[Any]:
    """The results of an op of `ARITHMETIC`, of which the first has the type of its float inputs."""
    floats = {x.dtype for x in inputs if isinstance(x, Traced) and is_float(x)}
    if floats != {np.dtype(np.float16)}:
        return run(inputs)
    exact = reading().unrounded

    def wide(x: Any) -> Any:
        if id(x) in exact:
            return exact[id(x)][1]
        return x.astype(np.float32) if x is not None and is_float(x) else x

    first, *others = run(list(map(wide, inputs)))
    if not is_float(first):
        return [first, *others]
    rounded = first.astype(np.float16)
    exact[id(rounded)] = rounded, first
    return [rounded, *others]
