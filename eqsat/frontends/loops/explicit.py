"""`fori_loop`, `while_loop` and `cond`, with the arguments of JAX's."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from eqsat.arrays.attempts import active_trace
from eqsat.arrays.numbers import number, progression
from eqsat.arrays.operands import BOOL, lift
from eqsat.arrays.tables import is_unknown
from eqsat.frontends.cloning import cloned
from eqsat.frontends.loops.rolling import Loop
from eqsat.frontends.loops.statements import is_worth_rolling
from eqsat.frontends.loops.variables import TEST, Variables
from eqsat.frontends.state.values import MISSING
from eqsat.support.errors import Error

T = TypeVar("T")


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, T], T], init_val: T) -> T:
    """`value = body_fun(i, value)` for `i` in `range(lower, upper)`, as one loop under `jit`."""
    value: Any = init_val
    if active_trace.get():
        body_fun, site = cloned(body_fun), _site()
        start, count, _ = progression(lower, upper)
        if is_worth_rolling(site, count, 2):
            state = Variables([body_fun], ["value"], value=value)
            for k in Loop(site, count, state).trips():
                state.set({"value": body_fun(number(start + k), state.values["value"])})
            value, lower, upper = state.values["value"], 0, 0
    for i in range(lower, upper):
        value = body_fun(i, value)
    return value  # type: ignore[no-any-return]


def while_loop(cond_fun: Callable[[T], Any], body_fun: Callable[[T], T], init_val: T) -> T:
    """`value = body_fun(value)` while `cond_fun(value)`, as one loop under `jit`."""
    value: Any = init_val
    if active_trace.get():
        cond_fun, body_fun = cloned(cond_fun), cloned(body_fun)
        if is_worth_rolling(site := _site(), None, 0):
            state = Variables([body_fun, cond_fun], ["value", TEST], value=value)
            state.set({TEST: _truth(_testing(cond_fun, value))})
            for _ in Loop(site, None, state).trips():
                value = body_fun(state.values["value"])
                state.set({"value": value, TEST: _truth(cond_fun(value))})
            return state.values["value"]  # type: ignore[no-any-return]
    while cond_fun(value):
        value = body_fun(value)
    return value  # type: ignore[no-any-return]


def cond(pred: Any, true_fun: Callable[..., T], false_fun: Callable[..., T], *operands: Any) -> T:
    """`true_fun(*operands)` if `pred`, else `false_fun(*operands)`. Only that one runs."""
    if np.ndim(pred):
        raise Error(f"the condition of eqsat.cond must be a scalar, not of shape {np.shape(pred)}")
    if active_trace.get():
        true_fun, false_fun = cloned(true_fun), cloned(false_fun)
    if is_unknown(pred) and is_worth_rolling(site := _site(), None, 0):
        state = Variables([true_fun, false_fun, operands], (), value=MISSING)
        for _ in Loop(site, 1, state).trips():
            state.set({"value": (true_fun if pred else false_fun)(*operands)})
        return state.values["value"]  # type: ignore[no-any-return]
    return (true_fun if pred else false_fun)(*operands)


def _testing(cond_fun: Callable[[Any], Any], value: Any) -> Any:
    """The first test, where it may branch as the later ones can, as in `a and b`."""
    state = Variables([cond_fun, value], (), value=MISSING)
    for _ in Loop(_site(3), 1, state).trips():
        state.set({"value": _truth(cond_fun(value))})
    return state.values["value"]


def _truth(x: Any) -> Any:
    if np.ndim(x):
        raise Error(
            f"the condition of eqsat.while_loop must be a scalar, not of shape {np.shape(x)}"
        )
    return lift(x).astype(BOOL)[()]


def _site(depth: int = 2) -> Hashable:
    frame = sys._getframe(depth)
    return frame.f_code, frame.f_lasti, "call"
