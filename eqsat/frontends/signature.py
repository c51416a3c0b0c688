"""What the arguments of a call must share with an earlier one's for its trace to serve."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.arrays.boundary import passed
from eqsat.arrays.refusals import Refused
from eqsat.frontends.nesting import is_sequence
from eqsat.frontends.state.values import EXACT


class Signature:
    """A hashable `key`, and the parts of the arguments in the order that they are met."""

    __slots__ = ("_blurs", "arrays", "containers", "floats", "given", "key", "objects")

    def __init__(
        self, args: Sequence[Any], named: dict[str, Any] | None = None, blurs: Sequence[type] = ()
    ) -> None:
        """`blurs` may have `float` and `np.ndarray`, whose values and sizes the key then lacks."""
        self._blurs = blurs
        self.given: list[Any] = []
        self.arrays: list[Any] = []
        """Those that are given, as a program takes them."""
        self.floats: list[float] = []
        self.containers: list[Any] = []
        """The lists and dicts."""
        self.objects: list[Any] = []
        """Those that are in the key by `==`, which is not enough to tell what a trace reads."""
        self.key: Hashable = tuple([self._describe(x) for x in args])
        if named:
            self.key = "named", self.key, *named, *[self._describe(x) for x in named.values()]

    @staticmethod
    def of_state(values: Sequence[Any]) -> Hashable:
        """The key of some inputs, among which a float may have any value."""
        return Signature([float if type(x) is float else x for x in values]).key

    def add_state(self, held: Signature, values: Sequence[Any]) -> None:
        self.given += held.given
        self.arrays += held.arrays
        self.floats += [x for x in values if type(x) is float]

    def _describe(self, x: Any) -> tuple[Any, ...]:
        kind = type(x)
        if kind is np.ndarray and x.dtype.kind != "c":
            self.given.append(x)
            self.arrays.append(x)
            return x.ndim if kind in self._blurs else x.shape, x.dtype
        if kind in EXACT:
            return kind, x
        if kind is float:
            self.floats.append(x)
            if kind in self._blurs:
                return (kind,)
        if kind in (float, complex, slice):
            return kind, repr(x)  # 0.0 equals -0.0, NaN equals nothing, and slices have no hash.
        if kind is dict:
            self.containers.append(x)
            self.objects += [key for key in x if type(key) is not str]
            return kind, *x, *[self._describe(item) for item in x.values()]
        if is_sequence(x):
            if kind is list:
                self.containers.append(x)
            elif kind is not tuple:  # Its class may have methods.
                self.objects.append(kind)
            return kind, *[self._describe(item) for item in x]
        if is_array(x):
            self.given.append(x)
            self.arrays.append(passed(x))
            shape = x.ndim if np.ndarray in self._blurs else x.shape
            return np.generic if issubclass(kind, np.generic) else shape, x.dtype
        if not _is_constant(x):
            raise Refused(
                f"cannot take a {kind.__name__}. Pass numpy arrays, hashable constants, or tuples, "
                "lists or dicts of them"
            )
        self.objects.append(x)
        return kind, x


def is_array(x: Any) -> bool:
    """By `type`, since a traced array passes for a plain one with `isinstance`."""
    return issubclass(type(x), (np.ndarray, np.generic)) and not isinstance(x, str)


def _is_constant(x: Any) -> bool:
    """Whether `x` can stand in a signature. An array of another library, or a generator, cannot."""
    try:
        hash(x)
    except TypeError:
        return False
    return not issubclass(type(x), (Iterator, np.random.Generator)) and not hasattr(
        type(x), "__array__"
    )
