"""What a caller's value must be to stand for an argument, and the sizes that it sets."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.function import Function, Port
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array
from eqsat.support.errors import Error


def in_order(
    function: Function, args: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """A value for each input, from the first few by position and the rest by name."""
    names = function.input_names
    if len(args) > len(names) or (
        len(args) < len(names) and not (named or function.inputs[0].name)
    ):
        raise Error(f"@{function.name} takes {len(names)} arguments, not {len(args)}")
    for name in named:
        if position_of(function, name) < len(args):
            raise Error(f"@{function.name} is given {name!r} twice: by position, and by name")
    if missing := [name for name in names[len(args) :] if name not in named]:
        given = len(args) + len(named)
        raise Error(
            f"@{function.name} takes {len(names)} arguments, not {given}: "
            f"it lacks {', '.join(map(repr, missing))}"
        )
    return (*args, *(named[name] for name in names[len(args) :]))


def position_of(function: Function, name: str) -> int:
    if name not in (names := function.input_names):
        known = ", ".join(names) or "none"
        raise Error(f"@{function.name} has no input called {name!r}. It has: {known}")
    return names.index(name)


def plain_form(port: Port) -> tuple[Any, sizes.Shape, list[tuple[int, str]]]:
    """The dtype and shape of an array that needs no closer look, and the sizes that it names."""
    dtype = None if port.is_viewed or port.scalar else port.type.dtype.numpy
    axes = enumerate(port.type.shape)
    return dtype, port.type.shape, [(axis, s.name) for axis, n in axes for s in sizes.symbols(n)]


def as_argument(value: Any, port: Port, label: str) -> Array:
    """`value` as an array of the port's type. Only plain Python numbers are converted."""
    if type(value).__name__ == "PRNGKeyArray":  # One of JAX's typed random keys
        value = sys.modules["jax"].random.key_data(value)
    try:
        array = np.asarray(value)
        if type(value) is complex and port.complex:
            array = array.astype(port.numpy)
        elif type(value) in (int, float, bool) or (port.scalar and array.dtype.kind in "iu"):
            lossless = port.type.dtype.is_float or array.dtype.kind != "f"
            array = np.asarray(array.item(), port.numpy) if lossless and not array.ndim else array
    except (ValueError, TypeError, OverflowError) as error:
        raise Error(f"{label} must be {port}: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    fits = array.ndim == len(port.shape) and all(
        n == given or not isinstance(n, int) for n, given in zip(port.shape, array.shape)
    )
    if array.dtype != port.numpy or not fits:
        raise Error(
            f"{label} must be {port}, but it has shape {array.shape} and dtype {array.dtype}"
        )
    return np.asarray(port.inward(array))


def argument_sizes(port: Port, parameter: Tensor, array: Array) -> dict[str, int]:
    """The symbols that one argument defines."""
    found = {
        symbol.name: given
        for n, given in zip(port.type.shape, array.shape)
        for symbol in sizes.symbols(n)
    }
    if port.scalar and not port.type.dtype.is_float and isinstance(parameter, Parameter):
        found[parameter.name] = int(array)
    return found
