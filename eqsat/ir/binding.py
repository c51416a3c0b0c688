"""Fixes what is known of a function's arguments: their values, or facts about them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eqsat.ir import sizes
from eqsat.ir.arguments import argument_sizes, as_argument, position_of
from eqsat.ir.assumptions import Assumption
from eqsat.ir.attributes import Box, IndexMap, Padding, Spread, omit
from eqsat.ir.function import Check, Function
from eqsat.ir.sizes import Expr, Size, Symbol
from eqsat.ir.sources import Parameter, constant
from eqsat.ir.tensor import Tensor, rewrite, walk
from eqsat.ir.types import TensorType
from eqsat.support.errors import Error, IllTyped


def bind(function: Function, constants: Mapping[Any, Any]) -> Function:
    if not isinstance(constants, Mapping):
        raise Error(f"bind takes a dict from positions to arrays, not {type(constants).__name__}")
    if function.verbatim:
        raise Error(f"cannot bind arguments of @{function.name}, since it has branches")
    constants = _by_position(function, constants)
    bound: dict[Tensor, Tensor] = {}
    known: dict[Symbol, Size] = {}
    for position, value in constants.items():
        if position not in range(len(function.inputs)):
            count = len(function.inputs)
            raise Error(f"cannot bind argument {position!r}: @{function.name} takes {count}")
        port, parameter = function.inputs[position], function.parameters[position]
        if port.foreign:
            raise Error(f"cannot bind argument {position}: the type {port} is not supported")
        array = as_argument(value, port, f"argument {position} of @{function.name}")
        name = f"{parameter.attributes[0]}/{len(function.inputs)}"
        bound[parameter] = constant(array, port.type.dtype, name)
        for name, size in argument_sizes(port, parameter, array).items():
            known[sizes.symbol(name, signed=port.scalar)] = size
        for refined, size in zip(parameter.shape, array.shape):
            if isinstance(atom := sizes.as_atom(refined), Symbol):
                known.setdefault(atom, size)
    checks = [replace(c, condition=sizes.substitute(c.condition, known)) for c in function.checks]
    replace(function, checks=tuple(c for c in checks if c.condition == 0)).check_sizes({})
    checks = [c for c in checks if not isinstance(c.condition, int)]
    inputs = omit(function.inputs, constants)
    for symbol in (s for port in inputs for n in port.type.shape for s in sizes.symbols(n)):
        if symbol in known:
            condition = sizes.truth_equal(symbol.expr, known[symbol])
            checks.append(Check(condition, f"a bound argument fixes it at {known[symbol]}", "bind"))
    parameters = omit(function.parameters, constants)
    rest = replace(function, inputs=inputs, parameters=parameters, checks=tuple(checks))
    try:
        return with_sizes(rest, known, bound)
    except IllTyped as error:
        raise Error(f"the bound arguments do not fit the program: {error}") from None


def with_sizes(
    function: Function, known: Mapping[Symbol, Size], bound: Mapping[Tensor, Tensor] = {}
) -> Function:
    """The function with other sizes for some symbols, and other tensors for some parameters."""
    new: dict[Tensor, Tensor] = {}
    for x in walk([*function.roots, *function.parameters]):
        new[x] = bound.get(x) or x.__class__(*(_substitute(f, known, new) for f in x.fields))
    return replace(
        function.with_roots(new[root] for root in function.roots),
        parameters=tuple(new[x] for x in function.parameters),
        lines={new[x]: line for x, line in function.lines.items() if x in new},
    )


def assume(function: Function, facts: Mapping[Any, Any]) -> Function:
    if not isinstance(facts, Mapping):
        raise Error(f"assume takes a dict from positions to facts, not {type(facts).__name__}")
    new: dict[Tensor, Tensor] = {}
    for position, stated in _by_position(function, facts).items():
        if position not in range(count := len(function.inputs)):
            raise Error(f"there is no argument {position!r}: @{function.name} takes {count}")
        port, old = function.inputs[position], function.parameters[position]
        assert isinstance(old, Parameter)
        try:
            if port.foreign:
                raise Error(f"the type {port} is not supported")
            before = old.assumed or Assumption(is_unsigned=port.unsigned)
            new[old] = Parameter(old.name, old.of, before.adding(stated, old.type))
        except Error as error:
            raise Error(f"cannot assume that of argument {position}: {error}") from None
    new = rewrite([*function.roots, *function.parameters], lambda x: new.get(x, x))
    return replace(
        function.with_roots(new[root] for root in function.roots),
        parameters=tuple(new[x] for x in function.parameters),
        lines={new[x]: line for x, line in function.lines.items() if x in new},
    )


def _by_position(function: Function, values: Mapping[Any, Any]) -> dict[int, Any]:
    found = {position_of(function, k) if isinstance(k, str) else k: x for k, x in values.items()}
    if len(found) < len(values):
        raise Error("an argument is given twice: by position, and by name")
    return found


def false_assumption(function: Function, args: Sequence[Any]) -> str | None:
    """What is assumed of these arguments and is not so, if anything is."""
    for k, (port, x, value) in enumerate(zip(function.inputs, function.parameters, args)):
        if isinstance(x, Parameter) and x.assumed:
            array = as_argument(value, port, f"argument {k} of @{function.name}")
            array = array.view(port.numpy) if port.unsigned else array
            if fault := x.assumed.broken_by(array, x.dtype):
                return f"argument {k} {fault}"
    return None


def _substitute(field: Any, known: Mapping[Symbol, Size], new: Mapping[Tensor, Tensor]) -> Any:
    def each(items: Any) -> Any:
        return tuple(_substitute(item, known, new) for item in items)

    match field:
        case Tensor():
            return new[field]
        case Expr():
            return sizes.substitute(field, known)
        case tuple():
            return getattr(field, "_make", tuple)(each(field))
        case Box():
            return Box(each(field))
        case TensorType() | Spread():
            return replace(field, shape=each(field.shape))
        case Check():
            return replace(field, condition=sizes.substitute(field.condition, known))
        case Padding():
            return Padding(each(field.low), each(field.high))
        case IndexMap():
            shape = each(field.shape)
            return IndexMap(shape, each(field.at(sizes.positions(shape))))
    return field
