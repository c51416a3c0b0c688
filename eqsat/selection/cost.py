"""The protocol for cost models, and what users write after `--cost`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from eqsat import plugins
from eqsat.errors import Error
from eqsat.planner.plan import Plan
from eqsat.planner.work import Work

if TYPE_CHECKING:
    from eqsat.selection.judge import Candidate

T = TypeVar("T")


class CostModel:
    """Subclass this and define `cost`. Lower is better, and the unit is the model's own.

    Models add, and multiply by a number: `Roofline() + 1e-12 * PeakMemory()`.
    """

    unit: str = ""

    def cost(self, work: Work) -> float:
        """The price of one kernel, or during extraction of one op's share of a kernel."""
        raise Error(f"the cost model {type(self).__name__} must define cost(self, work)")

    def plan_cost(self, plan: Plan) -> float:
        """The price of a whole plan, which has the last word. Override it where cost is no sum."""
        kernels = sum(self.cost(kernel.work) for kernel in plan.kernels)
        return kernels + self.cost(Work(ops=plan.ops))

    def choose(self, candidates: Sequence[Candidate], time_limit: float) -> Candidate:
        """The one to keep of the programs that were planned, which come cheapest first."""
        return candidates[0]

    def __add__(self, other: CostModel) -> CostModel:
        return WeightedSum(((1.0, self), (1.0, other)))

    def __mul__(self, weight: float) -> CostModel:
        return WeightedSum(((weight, self),))

    __rmul__ = __mul__


@dataclass(frozen=True)
class WeightedSum(CostModel):
    terms: tuple[tuple[float, CostModel], ...]

    def cost(self, work: Work) -> float:
        return sum(weight * checked(model.cost, work) for weight, model in self.terms)

    def plan_cost(self, plan: Plan) -> float:
        return sum(weight * checked(model.plan_cost, plan) for weight, model in self.terms)


def call_plugin(function: Callable[..., T], *args: Any) -> T:
    """Call what may be a user's code, and blame its line for what it raises."""
    try:
        return function(*args)
    except (Error, MemoryError):
        raise
    except Exception as error:
        body = getattr(function, "__code__", None)
        where = plugins.author_line(error, body.co_filename) if body else None
        name = getattr(function, "__qualname__", type(function).__name__)
        raise Error(f"{where or name}: {plugins.describe_exception(error)}") from error


def checked(price: Callable[[T], float], subject: T) -> float:
    value: Any = call_plugin(price, subject)
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise Error(
            f"the cost model priced {subject} at {value!r}. Costs are finite and not negative"
        )
    return float(value)


def cost_model(cost: str | CostModel) -> CostModel:
    """A model from `NAME`, `NAME:ARGUMENT`, `FILE.py`, `PROFILE.toml` or a sum like `a + 2 * b`."""
    if not isinstance(cost, str):
        return _instance(cost, cost)
    if cost.endswith((".py", ".toml")) and Path(cost).is_file():
        return _named(cost)
    terms = []
    for term in re.split(r"(?<![\d.][eE])\+", cost):
        weight, times, name = term.rpartition("*")
        try:
            factor = float(weight) if times else 1.0
        except ValueError:
            factor = math.nan
        if not 0 <= factor < math.inf:
            raise Error(f"in the cost {cost!r}, write WEIGHT*NAME with a weight of 0 or more")
        terms.append((factor, _named(name.strip())))
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else WeightedSum(tuple(terms))


def _named(text: str) -> CostModel:
    name, colon, argument = text.partition(":")
    if colon and name in plugins.installed("costs"):
        return _instance(plugins.find("costs", name, "cost"), text, argument)
    if text.endswith(".toml"):
        return _named(f"roofline:{text}")
    return _instance(plugins.find("costs", text, "cost"), text)


def _instance(found: Any, label: object, *arguments: str) -> CostModel:
    model = call_plugin(found, *arguments) if isinstance(found, type) else found
    if not isinstance(model, CostModel):
        raise Error(f"{label}: a cost model must be an eqsat.extraction.CostModel")
    return model
