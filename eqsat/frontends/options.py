"""The options that a front end passes on to the optimizer and the back end."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eqsat.ir.program import Program
from eqsat.optimizer import api
from eqsat.optimizer.donation import Donate
from eqsat.optimizer.result import Result
from eqsat.support.errors import Error

_FOR_BACKEND = ("backend", "threads")


class Options:
    def __init__(self, given: Mapping[str, Any], caller: str, own: Sequence[str] = ()) -> None:
        """`own` names the options that the front end reads itself."""
        for_optimizer = list(inspect.signature(api.optimize).parameters)[1:]
        known = [*for_optimizer, *_FOR_BACKEND, *own]
        for name in given:
            if name not in known:
                raise Error(f"{caller} has no option {name!r}. It has: {', '.join(known)}")
        self._optimizer = {name: given[name] for name in for_optimizer if name in given}
        self.own = {name: given[name] for name in own if name in given}
        self._backend = {name: given[name] for name in _FOR_BACKEND if name in given}

    def optimize(self, program: Program) -> Result:
        return api.optimize(program, **self._optimizer)

    def compile(self, result: Result, donate: Donate = ()) -> Callable[..., Any]:
        return result.compile(**self._backend, donate=donate)
