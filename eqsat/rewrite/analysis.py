"""Analyses: what can be told of a value from the op that makes it, and so of its whole e-class."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from eqsat.ir.graph import postorder
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, TensorType
from eqsat.support.errors import Error
from eqsat.support.plugins import blamed_on

V = TypeVar("V")


@dataclass(frozen=True, eq=False)
class Analysis(Generic[V]):
    """Call it on a tensor for the fact. A tensor variable has the fact of its e-class."""

    name: str
    doc: str
    function: Callable[[Tensor], V]
    meet: Callable[[V, V], V]
    uses: tuple[Analysis[Any], ...]
    given: Callable[[Sequence[Tensor]], Mapping[Tensor, V]] | None

    def __repr__(self) -> str:
        return f"<Analysis {self.name}>"

    def __call__(self, x: Tensor) -> V:
        if (known := _current.get()) is None:
            with Knowledge().in_force():
                return self(x)
        if known.analyses is not None and self not in known.analyses:
            raise Error(f"{self.name} is used, so it must be listed in facts=[...]")
        facts: dict[Tensor, V] = known.facts.setdefault(self, {})
        if x not in facts:
            for y in postorder([x], lambda y: () if y in facts else y.operands):
                if y not in facts:
                    facts[y] = self.of_op(y)
        return facts[x]

    def stated(self, x: Tensor, fact: V) -> Tensor:
        """`x` itself. A rule returns this to add a fact that its pattern shows."""
        return Stated(x, self.name, fact)

    def of_op(self, x: Tensor) -> V:
        """What the op itself says, whatever is known of its class."""
        if isinstance(x, Stated):
            return x.fact if x.analysis == self.name else self(x.x)  # type: ignore[return-value]
        try:
            return self.function(x)
        except Exception:
            with blamed_on(self.function, unless=(Error,)):
                raise


def analysis(
    *,
    meet: Callable[[Any, Any], Any] | None = None,
    facts: Iterable[Analysis[Any]] = (),
    given: Callable[[Sequence[Tensor]], Mapping[Tensor, Any]] | None = None,
) -> Callable[[Callable[[Tensor], V]], Analysis[V]]:
    """Declare a fact about tensors, as a function of one op that may ask about its operands.

    `meet` joins what two equal ops say, and by default keeps the one that says anything. `facts`
    are the other analyses that it asks. `given` adds facts about the input's tensors, from all of
    them in order. A fact must be hashable.
    """

    def declare(function: Callable[[Tensor], V]) -> Analysis[V]:
        doc = (inspect.getdoc(function) or "").partition("\n")[0]
        join = meet or (lambda a, b: a or b)
        return Analysis(function.__name__, doc, function, join, analyses_in(facts), given)

    return declare


def analyses_in(facts: object) -> tuple[Analysis[Any], ...]:
    """These analyses and all that they use, each after those that it uses."""
    listed: list[Any] = list(facts) if isinstance(facts, Iterable) else [facts]
    if not all(isinstance(found, Analysis) for found in listed):
        raise Error(f"facts takes a list of analyses, such as [value_range], not {facts!r}")
    return tuple(postorder(listed, lambda found: found.uses))


class Stated(Tensor):
    """`x`, with a fact about it. It lies in the e-class of `x`, and is never extracted."""

    x: Tensor
    analysis: str
    fact: object

    def infer(self) -> TensorType:
        return self.x.type

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return operands[0]


@dataclass
class Knowledge:
    """The facts found so far about some tensors."""

    facts: dict[Analysis[Any], dict[Tensor, Any]] = field(default_factory=dict)
    analyses: Sequence[Analysis[Any]] | None = None
    """If given, only these may be asked, since nothing was looked up for the others."""

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Knowledge | None] = ContextVar("knowledge", default=None)
