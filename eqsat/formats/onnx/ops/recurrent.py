"""`RNN`, `GRU` and `LSTM`. The inputs of all steps are projected at once, ahead of the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays.neural import widened
from eqsat.arrays.numbers import number
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops import elementwise
from eqsat.formats.onnx.ops.flow import looped, row_of
from eqsat.formats.onnx.ops.movement import part
from eqsat.formats.onnx.registry import OPS, STANDARD, op
from eqsat.ir.sizes import Size
from eqsat.support.errors import Error

Activation = Callable[[Any], Any]
Cell = Callable[..., list[Any]]
"""From a step's projected input and the states to the next states, of which the first is output."""

_PARAMETERS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], ()),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], ("alpha",)),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], ("alpha", "beta")),
}
_OWN: dict[str, Callable[..., Any]] = {
    "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
}


class Weights:
    """By direction, gate and input."""

    def __init__(self, values: Any) -> None:
        self.values = widened(values)

    def times(self, side: int, x: Any, rows: slice = slice(None)) -> Any:
        return x @ self.values[side, rows].T


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each takes the next of the parameters that it has."""
    left, found = {"alpha": list(alphas), "beta": list(betas)}, list[Activation]()
    for given in names:
        if (name := next((n for n in _PARAMETERS if n.lower() == given.lower()), None)) is None:
            raise Error(f"there is no activation called {given!r}")
        named = {key: left[key].pop(0) for key in _PARAMETERS[name] if left[key]}
        found.append(partial(_OWN.get(name) or OPS[STANDARD, name], **named))
    return found


def _recurrent(
    make_cell: Callable[..., tuple[Any, Cell]],
    defaults: Sequence[str],
    x: Any,
    w: Any,
    r: Any,
    bias: Any,
    lengths: Any,
    initials: Sequence[Any],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Any, ...]:
    """`make_cell` takes the product with `r`. It also gives the bias to add ahead of the loop."""
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    named = activations or [*defaults] * len(backward)
    functions = iter(_activations(named, activation_alpha, activation_beta))
    dtype, x, bias = x.dtype, widened(x.swapaxes(0, layout)), widened(bias)
    w, r = (y if isinstance(y, Weights) else Weights(y) for y in (w, r))
    steps, width = x.dims[0], r.values.shape[2]
    zeros = np.zeros_like(x, shape=(len(backward), x.shape[1], width))
    states = [zeros if s is None else widened(s).swapaxes(0, layout) for s in initials]
    limit = partial(elementwise.clip, min=None if clip is None else -clip, max=clip)

    def run(side: int, is_back: bool) -> list[Any]:
        biases = [None] * 2 if bias is None else np.split(bias[side], 2)
        own = [next(functions) for _ in defaults]
        ahead, cell = make_cell(side, partial(r.times, side), *biases, limit, *own)
        projected = w.times(side, x) if ahead is None else w.times(side, x) + ahead

        def step(trip: Size, old: list[Any]) -> list[Any]:
            time = steps - 1 - trip if is_back else trip
            new = cell(row_of(projected, 0, time), *old)
            if lengths is None:
                return [*new, new[0]]
            is_on = lengths.astype(np.int64)[:, None] > number(time)
            return [*(where(is_on, a, b) for a, b in zip(new, old)), where(is_on, new[0], 0)]

        starts = [np.broadcast_to(s[side], zeros.shape[1:]) for s in states]
        *finals, stack = looped(steps, starts, step, ahead=[projected])
        return [part(stack, 0, steps - 1, steps, -1) if is_back else stack, *finals]

    stacks, *finals = zip(*(run(*pair) for pair in enumerate(backward)))
    y = np.moveaxis(np.stack(stacks, 1), 2, 0) if layout else np.stack(stacks, 1)
    return y.astype(dtype), *(np.stack(sides, layout).astype(dtype) for sides in finals)


def _both(a: Any, b: Any) -> Any:
    return None if a is None else a + b


@op("RNN")
def _rnn(
    x: Any, w: Any, r: Any, bias: Any = None, lengths: Any = None, h: Any = None, **attributes: Any
) -> Any:
    def make_cell(_: int, r: Any, wb: Any, rb: Any, limit: Activation, f: Activation) -> Any:
        return _both(wb, rb), lambda given, h: [f(limit(given + r(h)))]

    return _recurrent(make_cell, ["Tanh"], x, w, r, bias, lengths, [h], **attributes)


@op("GRU")
def _gru(
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> Any:
    def make_cell(_: int, r: Any, wb: Any, rb: Any, limit: Any, f: Any, g: Any) -> Any:
        def linear(h: Any, rows: slice) -> Any:
            return r(h, rows) if rb is None else r(h, rows) + rb[rows]

        def cell(given: Any, h: Any) -> list[Any]:
            cut = 2 * h.shape[1]
            own = linear(h, slice(None if linear_before_reset else cut))
            update, reset = (f(limit(z)) for z in np.split(given[:, :cut] + own[:, :cut], 2, 1))
            rest = slice(cut, None)
            late = reset * own[:, rest] if linear_before_reset else linear(reset * h, rest)
            return [(1 - update) * g(limit(given[:, cut:] + late)) + update * h]

        return wb, cell

    return _recurrent(make_cell, ["Sigmoid", "Tanh"], x, w, r, bias, lengths, [h], **attributes)


@op("LSTM")
def lstm(
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> Any:
    def make_cell(
        side: int, r: Any, wb: Any, rb: Any, limit: Any, f: Any, g: Any, last: Any
    ) -> Any:
        def gate(total: Any, k: int, c: Any) -> Any:
            if peepholes is not None:
                total = total + np.split(widened(peepholes[side]), 3)[k] * c
            return f(limit(total))

        def cell(given: Any, h: Any, c: Any) -> list[Any]:
            enter, leave, forget, new = np.split(given + r(h), 4, 1)
            enter = gate(enter, 0, c)
            c = (1 - enter if input_forget else gate(forget, 2, c)) * c + enter * g(limit(new))
            return [gate(leave, 1, c) * last(c), c]

        return _both(wb, rb), cell

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _recurrent(make_cell, defaults, x, w, r, bias, lengths, [h, c], **attributes)
