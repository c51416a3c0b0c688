"""The protocol for cost models, and what users write after `--cost`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

from eqsat.extraction.candidate import Candidate
from eqsat.ir.work import Work
from eqsat.loops.kernel import Kernel
from eqsat.loops.plan import Plan
from eqsat.support import plugins
from eqsat.support.errors import Error
from eqsat.support.files import has_suffix, is_file, split_around_files

T = TypeVar("T")
_PLUS = re.compile(r"(?<![\d.][eE])\+")


class CostModel:
    """Subclass this and define `cost`. Lower is better, and the unit is the model's own.

    Models add, and multiply by a number: `Roofline() + 1e-12 * PeakMemory()`.
    """

    unit: str = ""
    decides: Collection[str] = ("place", "joins", "vector", "splits")
    """The choices of a schedule that `cost` can judge. The others keep their defaults."""
    doubt: float = 0.0
    """A proposal must save more than this share of the cost of the kernels that it changes."""
    patience: float = 1.7
    """If `plan_cost` is its own, it is offered leaner schedules, up to this many times slower."""
    uses_clock: bool = False
    """Whether `choose` takes its time to measure, which makes its choice worth caching."""
    sees_ops: bool = False
    """Whether `work.tensor_ops` is filled in during extraction too, and not only for kernels."""

    def cost(self, work: Work) -> float:
        """The price of one kernel, or during extraction of one op's share of a kernel."""
        raise Error(f"the cost model {type(self).__name__} must define cost(self, work)")

    def plan_cost(self, plan: Plan) -> float:
        """The price of a whole plan, which has the last word. Override it where cost is no sum."""
        kernels = sum(kernel_cost(self, kernel) for kernel in plan.kernels)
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

    def __post_init__(self) -> None:
        models = [model for weight, model in self.terms if weight] or [CostModel()]
        vars(self).update(
            decides={key for model in models for key in model.decides},
            doubt=max(model.doubt for model in models),
            sees_ops=any(model.sees_ops for model in models),
            patience=max(map(patience_of, models)),
        )

    def cost(self, work: Work) -> float:
        return sum(weight * checked(model.cost, work) for weight, model in self.terms)

    def plan_cost(self, plan: Plan) -> float:
        return sum(weight * checked(model.plan_cost, plan) for weight, model in self.terms)


def kernel_cost(model: CostModel, kernel: Kernel) -> float:
    """A kernel with bodies costs what theirs do, as often as they run."""
    if not kernel.flow:
        return model.cost(kernel.work)
    return model.cost(Work(launches=1)) + sum(n * model.cost(w) for w, n in kernel.inner_works())


def patience_of(model: CostModel) -> float:
    """A sum over kernels cannot see the peak of memory, and so has no time to give for it."""
    return 1.0 if type(model).plan_cost is CostModel.plan_cost else model.patience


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


def cost_model(cost: str | os.PathLike[str] | CostModel) -> CostModel:
    """A model from `NAME`, `NAME:ARGUMENT`, `FILE.py`, `PROFILE.toml` or a sum like `a + 2 * b`."""
    if not isinstance(cost, str | os.PathLike):
        return _instance(cost, cost)
    terms = []
    for weight, name, argument in _terms(cost):
        try:
            factor = float(weight)
        except ValueError:
            factor = math.nan
        if not 0 <= factor < math.inf:
            raise Error(f"in the cost {cost!r}, write WEIGHT*NAME with a weight of 0 or more")
        try:
            terms.append((factor, _instance(plugins.find("costs", name, "cost"), name, *argument)))
        except Error as error:
            is_cut = os.fspath(cost) not in (name, *argument) and os.sep in os.fspath(cost)
            if is_cut and name not in plugins.installed("costs") and not has_suffix(name, ".py"):
                raise Error(f"there is no file {cost!r}, and {error}") from None
            raise
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else WeightedSum(tuple(terms))


def cost_files(cost: str | os.PathLike[str] | CostModel) -> list[str]:
    """The models' files that `cost` names, and their arguments, which may be files."""
    if not isinstance(cost, str | os.PathLike):
        return []
    return [
        word
        for _, name, argument in _terms(cost)
        for word in ([name] if has_suffix(name, ".py") else argument)
    ]


def _terms(cost: str | os.PathLike[str]) -> list[tuple[str, str, list[str]]]:
    """The weight, the model and the arguments of each term. No file's name is cut."""
    if not isinstance(cost, str):
        return [("1", *_file_as_model(os.fspath(cost)))]

    def names_file(text: str) -> bool:
        weight, name, argument = _term(text)
        return not _PLUS.search(weight) and any(map(_is_path, [name, *argument]))

    return [_term(text) for text in split_around_files(_PLUS.split(cost), "+", names_file)]


def _is_path(text: str) -> bool:
    """A file that is called `flops+bytes` is more likely the output of a run with that cost."""
    return (has_suffix(text, ".py", ".toml") or os.sep in text) and is_file(text)


def _term(text: str) -> tuple[str, str, list[str]]:
    weight, times, rest = text.partition("*")
    for factor, spelled in [("1", text), *[(weight, rest)] * len(times)]:
        for name in (spelled, spelled.strip()):
            if _is_path(name):
                return factor, *_file_as_model(name)
        model, colon, argument = name.partition(":")
        if colon and model in plugins.installed("costs"):
            return factor, model, [argument]
    if name not in plugins.installed("costs") and (has_suffix(name, ".toml") or is_file(name)):
        return factor, *_file_as_model(name)
    return factor, name, []


def _file_as_model(path: str) -> tuple[str, list[str]]:
    return (path, []) if has_suffix(path, ".py") else ("roofline", [path])


def _instance(found: Any, label: object, *arguments: str) -> CostModel:
    model = call_plugin(found, *arguments) if isinstance(found, type) else found
    if not isinstance(model, CostModel):
        raise Error(f"{label}: a cost model must be an eqsat.extraction.CostModel")
    return model
