"""Rules: a name, a doc, a pattern, and a function that gives an equal tensor."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypedDict, Unpack

from eqsat.ir.index_limits import is_tangled
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite import patterns
from eqsat.rewrite.analysis import Analysis, analyses_in
from eqsat.rewrite.numerics import LEVEL_NAMES, LEVELS, Numerics, allows
from eqsat.rewrite.patterns import Each, Kind, Pattern, Some, Variable
from eqsat.rewrite.queries import Table
from eqsat.support.errors import Error
from eqsat.support.plugins import author_line, describe_exception

Rewrite = Callable[..., "Tensor | tuple[Tensor, ...]"]


class Declined(Exception):
    """A guard did not hold. The message says which."""


def require(condition: object, reason: str) -> None:
    """A guard. Where it fails the rule does not fire, and `eqsat explain` shows the reason."""
    if not condition:
        raise Declined(reason)


class Doubted(Declined):
    """A hunch said that the result would not pay."""


class Stance(NamedTuple):
    """What a rule is allowed where it is applied."""

    numerics: str = "real"
    long_shots: bool = True


_stance: ContextVar[Stance] = ContextVar("stance")


def numerics_in_force() -> str:
    return _stance.get(Stance()).numerics


def hunch(condition: object, reason: str) -> None:
    """A guess that the result is worth having. Where it fails, the match is a *long shot*.

    Long shots fire after all else, if the e-graph is small. So a hunch spares a large program
    the search, and overrules the cost model in no small one.
    """
    if not condition and not _stance.get(Stance()).long_shots:
        raise Doubted(f"{reason}, and the e-graph has no room for long shots")


@dataclass(frozen=True, eq=False)
class Case:
    """One direction of a rule. Several patterns must all match, sharing their variables."""

    patterns: tuple[Pattern, ...]
    function: Rewrite
    wanted: tuple[str, ...]

    @property
    def place(self) -> str:
        code = self.function.__code__
        return f"{code.co_filename}:{code.co_firstlineno}"

    @cached_property
    def kinds(self) -> set[Kind]:
        return patterns.kinds(self.patterns)


@dataclass(eq=False)
class Rule:
    name: str
    doc: str
    numerics: Numerics
    tidies: bool
    cases: list[Case] = field(default_factory=list)
    set: str = ""
    budget: float | None = None
    facts: tuple[Analysis[Any], ...] = ()
    exceptions: dict[Numerics, Callable[..., object]] = field(default_factory=dict)
    """For a level below `numerics`, which matches need no more than that."""
    successors: tuple[Rule, ...] = ()
    """What a retired rule's name now stands for."""

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"

    @property
    def is_retired(self) -> bool:
        """It has no cases, and stays so that command lines which name it still work."""
        return not self.cases and not isinstance(self, RawRule)

    @property
    def spelled_cases(self) -> list[Case]:
        """Those that its author wrote."""
        return self.cases

    @property
    def levels(self) -> list[Numerics]:
        """Those that its matches may need, lowest first."""
        return [level for level in LEVELS if level == self.numerics or level in self.exceptions]

    @property
    def needs(self) -> str:
        return " or ".join(self.levels)

    def equations(self) -> list[tuple[Tensor, Tensor]]:
        """For a rule in numpy, its sides at each element type and rank, over symbolic sizes."""
        return []

    def runs_under(self, numerics: str) -> bool:
        return allows(numerics, self.levels[0])

    def matches(self, op: type[Tensor]) -> bool:
        """Whether one of its patterns names this op."""
        return any(named is op for case in self.cases for named, _ in case.kinds)

    def also(self, *pattern: Tensor) -> Callable[[Rewrite], Rule]:
        """Add a case: the reverse direction, or the same fact about another op."""

        def add(function: Rewrite) -> Rule:
            wanted = _parameters(function)
            case = Case(pattern, function, wanted)  # type: ignore[arg-type]
            if not pattern or not all(_is_op_pattern(p) for p in pattern):
                raise Error(f"{case.place}: a pattern of {self.name} must be an op with variables")
            if clash := patterns.clashing_sorts(pattern):
                raise Error(f"{case.place}: in {self.name}, {clash}")
            unbound = sorted(set(wanted) - patterns.variables(pattern) - {"it"})
            if unbound:
                raise Error(
                    f"{case.place}: {self.name} takes {', '.join(unbound)}, "
                    "which its pattern does not bind"
                )
            had = [p.analysis for p in patterns.parts(pattern) if isinstance(p, patterns.Having)]
            self.facts = analyses_in([*self.facts, *had])
            self.cases.append(case)
            return self

        return add

    def apply(
        self, case: Case, matched: Sequence[Tensor], stance: Stance | None = None
    ) -> tuple[Tensor, ...]:
        """What the rule says the matched tensors equal. Raises `Declined`."""
        declined = Declined("the attributes do not match the pattern")
        token = _stance.set(stance or _stance.get(Stance()))
        try:
            for bound in patterns.match(case.patterns, tuple(matched), {"it": matched[0]}):
                try:
                    return self._call(case, bound, matched)
                except Declined as reason:
                    declined = declined if isinstance(declined, Doubted) else reason
        finally:
            _stance.reset(token)
        raise declined

    def _require_level(self, case: Case, bound: dict[str, Any]) -> None:
        numerics = _stance.get().numerics
        tests = (test for level, test in self.exceptions.items() if allows(numerics, level))
        is_allowed = allows(numerics, self.numerics) or any(
            test(**{name: bound.get(name) for name in _parameters(test)}) for test in tests
        )
        higher = next((level for level in self.levels if not allows(numerics, level)), None)
        require(is_allowed, f"here it needs --numerics {higher}, or more facts")

    def _call(
        self, case: Case, bound: dict[str, Any], matched: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        try:
            self._require_level(case, bound)
            result = case.function(**{name: bound.get(name) for name in case.wanted})
        except Declined:
            raise
        except Exception as error:
            where = author_line(error, case.function.__code__.co_filename) or case.place
            raise Error(f"{where}: rule {self.name}: {describe_exception(error)}") from error
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(matched) or not all(isinstance(r, Tensor) for r in results):
            hint = " Is a variable missing from its arguments?" * isinstance(result, Pattern)
            raise Error(
                f"{case.place}: rule {self.name} must return a tensor for each pattern, "
                f"not {type(result).__name__}.{hint}"
            )
        for old, new in zip(matched, results):
            if old.type != new.type:
                raise Error(
                    f"{case.place}: rule {self.name} matched a {old.type} but gave a {new.type}"
                )
        outside = {x for x in walk(results) if isinstance(x, Parameter)}
        if outside and (stray := outside.difference(walk(matched))):
            raise Error(f"{case.place}: rule {self.name} made up the tensor {stray.pop()!r}")
        require(results != tuple(matched), "it changes nothing")
        require(_tangled(results) <= _tangled(matched), "an index would grow too long")
        return results


@dataclass(eq=False)
class RawRule(Rule):
    """Rules written in egglog itself."""

    source: str = ""
    place: str = ""
    tables: dict[str, Table] = field(default_factory=dict)
    """Those that the source names. A file that is run again defines its ops anew."""

    def matches(self, op: type[Tensor]) -> bool:
        return any(table.op is op for table in self.tables.values())


class Options(TypedDict, total=False):
    numerics: Numerics
    tidies: bool
    budget: float | None
    facts: Iterable[Analysis[Any]]
    strict_if: Callable[..., object]
    fast_if: Callable[..., object]


def rule(*pattern: Tensor, **options: Unpack[Options]) -> Callable[[Rewrite], Rule]:
    """Declare that what matches `pattern` equals what the function returns.

    The function takes, by name, any of the pattern's variables, and `it` for the matched tensor.
    So do `strict_if` and `fast_if`, which say where a match needs less than `numerics`. All three
    may ask the analyses in `facts`. A rule that `tidies` gives a plainer spelling of the same
    work: it runs before the others, and they then match only its result. One with a `budget` stops
    once it has fired that many times for each op of the program, if the e-graph has grown large.
    """
    return declaration(Rule, pattern, options)


def declaration(
    kind: type[Rule], pattern: Sequence[Tensor], options: Options
) -> Callable[[Rewrite], Rule]:
    if pattern and inspect.isfunction(pattern[0]):
        raise Error("write @rule(PATTERN), with the pattern that the function rewrites")
    for name in options.keys() - Options.__optional_keys__:
        raise Error(f"a rule has no option {name!r}. It has: {', '.join(Options.__annotations__)}")
    numerics, budget = options.get("numerics", "strict"), options.get("budget")

    def declare(function: Rewrite) -> Rule:
        doc = (inspect.getdoc(function) or "").partition("\n")[0]
        declared = kind(function.__name__, doc, numerics, options.get("tidies", False))
        place = declared.also(*pattern)(function).cases[0].place
        if numerics not in LEVELS:
            raise Error(f"{place}: numerics is {LEVEL_NAMES}, not {numerics!r}")
        if budget is not None and not (isinstance(budget, int | float) and budget > 0):
            raise Error(f"{place}: a budget is a number above 0, not {budget!r}")
        declared.budget, declared.facts = (
            budget,
            analyses_in([*declared.facts, *analyses_in(options.get("facts", ()))]),
        )
        for level in LEVELS:
            if (test := options.get(f"{level}_if")) is None:
                continue
            if allows(level, numerics) or not callable(test):
                raise Error(f"{place}: {level}_if is a function, for a rule that needs more")
            declared.exceptions[level] = test
        return declared

    return declare


def retired(name: str, doc: str, *successors: Rule) -> Rule:
    """A name that command lines and files may still use. It stands for the successors."""
    return Rule(name, doc, "strict", False, successors=successors)


def raw_rule(name: str, doc: str, source: str, numerics: Numerics = "strict") -> Rule:
    """Rules in egglog's own syntax, over the tables that `eqsat rules export` prints."""
    caller = traceback.extract_stack(limit=2)[0]
    names = dict.fromkeys(re.findall(r"\(\s*(\w+)", source))
    tables = {name: table for name in names if (table := Table.named(name))}
    place = f"{caller.filename}:{caller.lineno}"
    return RawRule(name, doc, numerics, False, source=source, place=place, tables=tables)


@lru_cache(1024)
def _parameters(function: Callable[..., object]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def _tangled(roots: Sequence[Tensor]) -> set[Size]:
    found = (n for x in walk(roots) for n in (*x.shape, *x.mentioned_sizes()))
    return {n for n in found if is_tangled((n,))}


def _is_op_pattern(pattern: object) -> bool:
    return isinstance(pattern, Pattern) and not isinstance(pattern, Variable | Each | Some)
