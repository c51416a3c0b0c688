"""Ops that eqsat does not understand. It optimizes around them, and writes them back."""

from __future__ import annotations

from dataclasses import dataclass

from eqsat.ir.program import STAND_IN, Port
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, TensorType
from eqsat.support.errors import Error


@dataclass(frozen=True)
class Form:
    """All of an op but the values that it uses."""

    key: str
    """It is unique in the program, since two ops that look alike may each have an effect."""
    name: str
    place: str
    reason: str
    text: tuple[str, ...]
    """Its generic form, cut at each value that it takes or captures, and at a loop's body."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    arguments: tuple[Port, ...] | None = None
    """The arguments of its body, where it is a loop that eqsat optimizes inside."""

    def __repr__(self) -> str:
        return f"{self.name} ({self.key})"


def argument_name(key: str, position: int) -> str:
    """What an argument of a loop's body is called, as a `Parameter` and as a symbol."""
    return f"{key}.arg{position}"


def result_name(key: str, position: int) -> str:
    return f"{key}.out{position}"


class Opaque(Tensor, core=True):
    """One op, whose place in `Function.effects` keeps it in order.

    `xs` has a value for each of the form's inputs. For a loop, the effects of its body follow, the
    last being its terminator. So a body is part of the one DAG, and rules cross into it.
    """

    form: Form
    xs: tuple[Tensor, ...]

    def infer(self) -> TensorType:
        return STAND_IN

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.xs[: len(self.form.inputs)]

    @property
    def body(self) -> tuple[Tensor, ...]:
        return self.xs[len(self.form.inputs) :]

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        form = self.form
        raise Error(
            f"{form.place}: cannot run {form.name}"
            + (f" ({form.reason})" if form.reason else "")
            + ". eqsat opt can still optimize around it"
        )


class OpaqueResult(Tensor, core=True):
    """A result of the `Opaque` op `x`. Each of its dynamic dims is a symbol of its own."""

    x: Tensor
    position: int
    of: TensorType

    def infer(self) -> TensorType:
        return self.of
