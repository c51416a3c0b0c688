"""Plain arrays that notice when they are indexed by a traced value, or are given one."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from eqsat.arrays.attempts import Abandoned, attempt
from eqsat.arrays.dispatch import StandIn, call_tracer, leaves
from eqsat.arrays.numbers import Number
from eqsat.arrays.refusals import PLAIN_WRITE, PlainArray


class Table(np.ndarray[Any, Any]):
    site: Hashable
    """Where it was made, or else the array that it was made from."""

    @staticmethod
    def of(array: Any, site: Hashable) -> Table:
        table: Table = array.view(Table)
        table.site = site
        return table

    def __array_finalize__(self, source: Any) -> None:
        self.site = getattr(source, "site", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __getitem__(self, key: Any) -> Any:
        if not is_unknown(key):
            return super().__getitem__(key)
        return operator.getitem(call_tracer(np.asarray, "asarray", (self,), {}), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_unknown(key, value):
            refuse_write(self)
        super().__setitem__(key, value)


def is_unknown(*values: Any) -> bool:
    return any(
        is_unknown(x.start, x.stop, x.step) if type(x) is slice else isinstance(x, StandIn | Number)
        for x in leaves(values)
    )


def refuse_write(array: Any, problem: str = PLAIN_WRITE) -> NoReturn:
    lift_site(array)
    raise PlainArray(problem)


def lift_site(array: Any) -> None:
    """Run again with a traced array in its place, if it is known where that is made."""
    now = attempt()
    if type(array) is Table and array.site and array.site not in now.choices.lifted:
        now.choices.lifted.add(array.site)
        now.end(Abandoned())
