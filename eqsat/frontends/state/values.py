"""When two Python values are sure to give the same trace."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from types import MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from eqsat.arrays.dispatch import StandIn
from eqsat.arrays.numbers import Number
from eqsat.frontends.state.libraries import compares_by_value, is_library_value

MISSING: Any = object()
"""The value of a variable, attribute or item that is not there."""

EXACT = frozenset([int, bool, str, bytes, type(None), type(...)])
"""Equal values of one of these types cannot be told apart."""
ATOMS = EXACT | {float, complex, range, object}
UNKNOWN = (StandIn, Number)
"""Ask with `issubclass`, since they pass for what they stand for."""


def same(a: Any, b: Any) -> bool:
    """Stricter than `==`, for which 2 is 2.0 and 0.0 is -0.0, and kinder to NaN."""
    if a is b:
        return True
    kind = type(a)
    if kind is not type(b) or issubclass(kind, UNKNOWN):
        return False
    if kind in EXACT:
        return bool(a == b)
    if isinstance(a, np.generic):
        return bool(a.dtype == b.dtype and a.tobytes() == b.tobytes())
    if kind in (float, complex, range, slice):
        return repr(a) == repr(b)
    if kind is MethodType:
        return a.__func__ is b.__func__ and same(a.__self__, b.__self__)
    if isinstance(a, tuple | frozenset) and not (len(a) == len(b) and all(map(same, a, b))):
        return False
    if kind is tuple:
        return True
    if not compares_by_value(a):
        return False
    if is_library_value(a):
        return repr(a) == repr(b) and bool(a == b)
    try:
        return same(tuple(_fields(a)), tuple(_fields(b))) and bool(a == b)
    except (RecursionError, ValueError):  # A cycle, or arrays among the fields.
        return False


def own_attributes(x: Any) -> dict[str, Any] | None:
    """`vars(x)`, past any `__getattr__`."""
    kind: Any = type(x)
    try:
        found = kind.__getattribute__(x, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def slots_of(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]


def _fields(x: Any) -> Iterator[Any]:
    for name, value in (own_attributes(x) or {}).items():
        if not isinstance(getattr(type(x), name, None), cached_property):
            yield name, value
    yield from (getattr(x, name, MISSING) for name in slots_of(type(x)))
