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

    __slots__ = ("arrays", "containers", "key", "objects")

    def __init__(self, args: Sequence[Any], named: dict[str, Any] | None = None) -> None:
        self.arrays: list[Any] = []
        self.containers: list[Any] = []
        """The lists and dicts."""
        self.objects: list[Any] = []
        """Those that are in the key by `==`, which is not enough to tell what a trace reads."""
        self.key: Hashable = tuple([self._describe(x) for x in args])
        if named:
            self.key = "named", self.key, *named, *[self._describe(x) for x in named.values()]

    def _describe(self, x: Any) -> tuple[Any, ...]:
        kind = type(x)
        if kind is np.ndarray and x.dtype.kind != "c":
            self.arrays.append(x)
            return x.shape, x.dtype
        if kind in EXACT:
            return kind, x
        if kind is float or kind is slice:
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
            self.arrays.append(passed(x))
            return np.generic if issubclass(kind, np.generic) else x.shape, x.dtype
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
