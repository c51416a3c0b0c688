"""Runs a numpy function once, on traced arrays, to learn its program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eqsat.errors import Error
from eqsat.frontends.nesting import flatten, rebuild
from eqsat.frontends.tracing.memory import active_trace
from eqsat.frontends.tracing.operands import lift
from eqsat.frontends.tracing.refusals import Refused, at_users_line
from eqsat.frontends.tracing.traced import Traced
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array, DType, TensorType


class _Output(NamedTuple):
    position: int
    is_scalar: bool


@dataclass(frozen=True)
class Trace:
    program: Program
    """From the arrays among the arguments, in order, to those among the results."""
    returns: Any
    """An outline of what the function returns."""
    written: tuple[int, ...]
    """The arrays among the arguments that the function assigns to."""

    @property
    def is_plain(self) -> bool:
        """Whether calling the program is all that calling the function takes."""
        return not self.written and self.returns == flatten(None, lambda _: _Output(0, False))

    def returned(self, outputs: Sequence[Array]) -> Any:
        def leaf(x: Any) -> Any:
            if type(x) is not _Output:
                return x
            return outputs[x.position][()] if x.is_scalar else outputs[x.position]

        return rebuild(self.returns, leaf)


def is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) and not isinstance(x, str)


def trace(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Trace:
    inputs: list[Traced] = []
    outputs: list[Traced] = []

    def argument(x: Any) -> Any:
        if not is_array(x):
            return x
        kind = TensorType(x.shape, DType.of(x.dtype))
        inputs.append(Traced(Parameter(f"main/arg{len(inputs)}", kind), x.dtype.newbyteorder("=")))
        inputs[-1].is_scalar, inputs[-1].contiguous = isinstance(x, np.generic), not x.shape
        return inputs[-1]

    def result(x: Any) -> Any:
        if isinstance(x, Traced) or is_array(x):
            outputs.append(lift(x))
            return _Output(len(outputs) - 1, outputs[-1].is_scalar)
        if not isinstance(x, int | float | str | np.dtype | None):
            raise Refused(
                f"it returns a {type(x).__name__}. Return arrays, or tuples, lists or dicts of them"
            )
        return x

    token = active_trace.set(object())
    try:
        args, options = rebuild(flatten((args, options), argument), lambda x: x)
        parameters = tuple(x.tensor for x in inputs)
        with at_users_line():
            value = function(*args, **options)
        returns = flatten(value, result)
        results = tuple(x.tensor for x in outputs)
        written = _written(inputs, parameters, results)
    except Refused as error:
        raise Error(f"{place_of(function)}: {error}") from None
    finally:
        active_trace.reset(token)
    main = Function(
        "main", _ports(inputs, parameters), _ports(outputs, results), parameters, results
    )
    return Trace(Program((main,), source=place_of(function)), returns, written)


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}: {code.co_name}" if code else repr(function)


def _ports(arrays: Sequence[Traced], tensors: Sequence[Tensor]) -> tuple[Port, ...]:
    return tuple(Port(t.type, unsigned=x.dtype.kind == "u") for x, t in zip(arrays, tensors))


def _written(
    inputs: Sequence[Traced], parameters: Sequence[Tensor], results: Sequence[Tensor]
) -> tuple[int, ...]:
    """Writes go to a private copy of an argument, so one that no result reads would be lost."""
    used = set(walk(results))
    written = [k for k, x in enumerate(inputs) if x.memory.last_write is not None]
    for k in written:
        if inputs[k].memory.last_write not in used:
            raise Refused(
                f"it writes to array argument {k} and no result uses what it wrote, but a jit "
                "function never changes the caller's arrays. Return the array"
            )
    return tuple(written)
