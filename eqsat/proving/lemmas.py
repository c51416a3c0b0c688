"""Proves each step of the size simplifier by running its own code on unknowns.

The calls that a step makes are answered in every way that their promises allow. So by induction
on the depth of calls, the promises hold of sizes that nest to any depth.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from io import StringIO
from itertools import permutations, product
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import z3

from eqsat.ir import reshapes, sizes
from eqsat.ir.interning import Interned
from eqsat.ir.sizes import Call, Symbol
from eqsat.proving import arithmetic, terms
from eqsat.proving.context import Impossible
from eqsat.proving.integers import Integer
from eqsat.proving.paths import Path, Unsupported, explore, now
from eqsat.proving.promises import PROMISES, Point, Promise, atoms_in, implies
from eqsat.proving.prover import RANK, Attempt, Proof
from eqsat.proving.size_forms import INFINITY, STEPS, Forms, Infinity, Samples, Step, Unknowns
from eqsat.proving.terms import Atom, Condition, Poly, Term, Truth, at_most, multiply, subtract

TERMS = 2
_SAMPLES, _POINTS = 20_000, 6
_ANYWHERE = Point({})
_EFFORTS = 20_000, 100_000, 300_000, 1_000_000
"""Limits in Z3's own steps. It is erratic on products, so it starts afresh with more each time."""
_PATIENCE_MS = 20_000
_TESTS = {">=": operator.ge, "=": operator.eq, "distinct": operator.ne}
_contradictions: list[frozenset[Condition]] = []
"""Paths mostly differ in facts that do not matter, so one contradiction settles many."""


def attempts(most_terms: int = TERMS, rank: int = RANK) -> list[tuple[Proof, Attempt]]:
    return [(Proof(step.name, "sizes"), partial(_prove, step, most_terms, rank)) for step in STEPS]


def _prove(step: Step, most_terms: int, rank: int) -> Iterator[Proof]:
    proof = Proof(step.name, "sizes")
    if (doubt := _first_doubt(step, Unknowns(most_terms, rank))) is None:
        scope = step.scope.format(terms=most_terms, rank=rank)
        given = ", ".join(name.removeprefix("sizes.") for name in step.calls)
        yield replace(proof, verdict="proved", scope=scope + f"; given {given}" * bool(given))
        return
    reason, hints = doubt
    yield replace(proof, scope=reason)
    samples = Samples(most_terms, rank, hints)
    for _ in range(_SAMPLES):
        with suppress(Impossible, ZeroDivisionError):
            if found := _refutation(proof, step.arguments(samples), samples):
                yield found
                return


def _first_doubt(step: Step, forms: Forms) -> tuple[str, list[int]] | None:
    """Why some path is not proved, with numbers that may lead down it."""
    promise = PROMISES[step.name]
    run = partial(_claim, promise, promise.function, partial(step.arguments, forms))
    with ExitStack() as undo:
        for owner, name, stand_in in list(_stand_ins(step, forms)):
            undo.enter_context(patch.object(owner, name, stand_in))
        for claim, path in explore(run, Path()):
            if isinstance(claim, Unsupported):
                return str(claim), []
            known = path.context
            failure = terms.every([*known.everything(), terms.negated(known.simplify(claim))])
            if _solution(failure) is not None:
                solved = (terms.equal(x.term, value) for x, value in known.simplify.values.items())
                numbers = _solution(terms.every([failure, *solved]))
                return "Z3 does not prove one of its paths", numbers or []
    return None


def _claim(promise: Promise, function: Callable[..., Any], arguments: Callable[[], Any]) -> Truth:
    path = now.path
    sizes._symbols, sizes._calls = Interned(), Interned()  # An atom remembers its interval.
    args = arguments()
    path.assume(promise.needs(_ANYWHERE, *args), in_reserve=True)
    answer = function(*args)
    # The latest calls come first, since they tell how the parts in earlier ones divide.
    for called, given, *passed in reversed(path.made):
        is_kept = called.is_kept(_ANYWHERE, given, *passed)
        path.assume(implies(called.needs(_ANYWHERE, *passed), is_kept), in_reserve=True)
    return promise.is_kept(_ANYWHERE, answer, *args)


def _stand_ins(step: Step, forms: Forms) -> Iterator[tuple[Any, str, Any]]:
    for module in (sizes, reshapes):  # A cache would carry an answer from one path to another.
        for name, function in vars(module).items():
            if hasattr(type(function), "cache_info"):
                yield module, name, function.__wrapped__
    yield from ((sizes, table, Interned()) for table in ("_symbols", "_calls"))
    yield Integer, "__hash__", lambda _: 0
    math = SimpleNamespace(
        inf=INFINITY,
        isinf=lambda x: type(x) is Infinity,
        floor=lambda n: n,
        gcd=partial(_common_factor, forms),
    )
    yield sizes, "math", math
    for name, answers in step.calls.items():
        place = PROMISES[name].place
        stand_in: Any = partial(_answer, PROMISES[name], partial(answers, forms))
        if isinstance(getattr(*place), cached_property):
            stand_in = cached_property(stand_in)
            stand_in.__set_name__(*place)
        yield *place, stand_in


def _answer(promise: Promise, answers: Callable[..., Any], *args: Any) -> Any:
    answer = answers(*args)
    now.path.made += ((promise, answer, *args),)
    return answer


def _common_factor(forms: Forms, a: int, b: int) -> int:
    """Any one, and so the greatest too."""
    factor = 1 if forms.either() else forms.number(2)
    if a % factor or b % factor:
        raise Impossible
    return factor


def _refutation(proof: Proof, args: tuple[Any, ...], samples: Samples) -> Proof | None:
    """Runs the function as it is, with nothing standing in."""
    promise = PROMISES[proof.name]
    symbols = [atom for atom in dict.fromkeys(atoms_in(args)) if isinstance(atom, Symbol)]
    for _ in range(_POINTS if symbols else 1):
        values: dict[str, Any] = {}
        at = Point(values)
        for symbol in symbols:
            first = None if symbol.start is None else at(symbol.start)
            values[symbol.name] = (
                samples.number() if first is None else terms.add(first, samples.number(0))
            )
        if promise.needs(at, *args) and not promise.is_kept(at, promise.function(*args), *args):
            script, scope = _script(promise, symbols, args, values), dict[str, Any]()
            with redirect_stdout(StringIO()):
                exec(script, scope)
            if not scope["is_right"]:
                problem = f"on {', '.join(map(repr, args))} it gives {scope['answer']}"
                problem += f", which is wrong at {values}" * bool(values)
                return replace(proof, verdict="refuted", scope=problem, script=script)
    return None


def _script(promise: Promise, symbols: list[Symbol], args: Any, values: dict[str, Any]) -> str:
    def spelled(thing: Any) -> str:
        if isinstance(thing, dict):
            return "{" + ", ".join(f"{spelled(k)}: {v}" for k, v in thing.items()) + "}"
        return f"as_atom({thing})" if isinstance(thing, Symbol | Call) else repr(thing)

    lines = [
        "from eqsat.ir.sizes import as_atom, loop, maximum as max, minimum as min, symbol",
        "from eqsat.proving.promises import PROMISES, Point",
        "",
        *(
            f"{s} = symbol({s.name!r}, signed={s.start is None}).expr"
            if s.stop is None
            else f"{s} = loop({s.name!r}, {s.stop}, {s.start}).expr"
            for s in symbols
        ),
        f"promise, args = PROMISES[{promise.name!r}], [{', '.join(map(spelled, args))}]",
        "answer = promise.function(*args)",
        f"is_right = promise.is_kept(Point({values}), answer, *args)",
        'print(answer, "is right" if is_right else "is wrong")',
    ]
    return "\n".join(lines) + "\n"


def _solution(truth: Truth) -> list[int] | None:
    """None if it cannot hold. Otherwise the numbers in a solution, if one is found."""
    if isinstance(truth, bool):
        return [] if truth else None
    facts = terms.conjuncts(truth)
    if any(map(frozenset(facts).issuperset, _contradictions)):
        return None
    for seed, effort in enumerate(_EFFORTS):
        solver = z3.SimpleSolver()
        solver.set(rlimit=effort, timeout=_PATIENCE_MS, random_seed=seed)
        if (outcome := solver.check(*map(_z3, facts))) == z3.unsat:
            core = {part.get_id() for part in solver.unsat_core()}
            _contradictions.append(frozenset(f for f in facts if _z3(f).get_id() in core))
            return None
        if outcome == z3.sat:
            model = solver.model()
            return [model[name].as_long() for name in model if not name.arity()]
        if not seed:
            tied = _tied([f for f in facts if not (f.kind == "distinct" and f.term.is_plain)])
            hints = (hint for hint in _hints(tied) if isinstance(hint, Condition))
            if arithmetic.is_refuted(frozenset([*tied, *hints]), False):
                _contradictions.append(frozenset(tied))
                return None
    return []


def _tied(facts: list[Condition]) -> tuple[Condition, ...]:
    """Those whose unknowns are all in others too. The rest seldom help, and slow Z3 down."""
    once = twice = 0
    for fact in facts:
        once, twice = once | fact.mask, twice | once & fact.mask
    return tuple(fact for fact in facts if not fact.mask & ~twice)


def _hints(facts: tuple[Condition, ...]) -> Iterator[Truth]:
    """Inequalities multiplied through, which Z3 seldom thinks of. Each is true of all integers."""
    quotients = dict.fromkeys(_quotients(facts))
    divisors = [q.args[1] for q in quotients]
    factors = (atom.term for d in divisors if isinstance(d, Poly) for atom in d.atoms)
    for q, factor in product(quotients, dict.fromkeys([*divisors, *factors])):
        a, b = q.args
        rest = subtract(a, multiply(q.term, b))
        yield from (_scaled(0, rest, factor), _scaled(rest, subtract(b, 1), factor))
    for p, q in permutations(quotients, 2):
        b, d = p.args[1], q.args[1]
        yield from (_scaled(terms.add(p.term, 1), q.term, n) for n in (b, d))
        yield _scaled(b, d, multiply(p.term, -1))


def _scaled(a: Term, b: Term, factor: Term) -> Truth:
    is_scaled = at_most(multiply(a, factor), multiply(b, factor))
    return terms.some([terms.negated(at_most(a, b)), at_most(factor, -1), is_scaled])


def _quotients(thing: object) -> Iterator[Atom]:
    for part in terms.compounds_in(thing):
        if isinstance(part, Condition):
            yield from _quotients(part.parts or part.term)
        for atom in part.atoms if isinstance(part, Poly) else ():
            yield from (*_quotients(atom.args), *[atom] * (atom.kind == "quotient"))


@cache
def _z3(part: Term | Atom | Condition) -> Any:
    if isinstance(part, int):
        return z3.IntVal(part)
    if isinstance(part, Poly):
        return z3.Sum([z3.Product([_z3(x) for x in (c, *atoms)]) for atoms, c in part.terms])
    if isinstance(part, Condition):
        if part.is_literal:
            return _TESTS[part.kind](_z3(part.term), 0)
        return (z3.And if part.kind == "and" else z3.Or)(*map(_z3, part.parts))
    if part.kind == "unknown":
        return z3.Int(part.args[0])
    return {"quotient": operator.truediv, "choice": z3.If}[part.kind](*map(_z3, part.args))
