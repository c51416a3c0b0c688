"""Keeps the analyses' facts about each e-class in egglog, as one number for all of them.

An e-node makes a *claim* on its class: its head and its operands' numbers, as text. Python answers
each text once, so the layers of a model share the answer. Where a class has two answers, their
meet is one more claim. egglog keeps the larger number, so a meet gets a number above its parts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from eqsat.ir.tensor import Tensor
from eqsat.rewrite.analysis import Analysis, Knowledge
from eqsat.rewrite.queries import Table
from eqsat.rewrite.store import Store
from eqsat.support.errors import Error
from eqsat.support.plugins import blamed_on

FACTS = "eqsat_facts"
_PRELUDE = f"""(function {FACTS} (Tensor) i64 :merge (max old new))
(relation eqsat_claim (String Tensor))
(relation eqsat_asked (String))
(relation eqsat_answer (String i64))
(relation eqsat_holds (Tensor i64))
(relation eqsat_given (i64 i64))
(relation eqsat_says (i64 i64))
(ruleset eqsat_claims)
(ruleset eqsat_answers)
(rule ((eqsat_given k f))
  ((set ({FACTS} (Input k)) f) (eqsat_holds (Input k) f)) :ruleset eqsat_answers)
(rule ((eqsat_claim text x) (eqsat_answer text f))
  ((set ({FACTS} x) f) (eqsat_holds x f)) :ruleset eqsat_answers)
(rule ((eqsat_asked text)) ((delete (eqsat_asked text))) :ruleset eqsat_answers)
(rule ((eqsat_holds x f) (= g ({FACTS} x)) (!= f g)
       (= text (+ "meet " (to-string f) " " (to-string g))))
  ((eqsat_claim text x) (eqsat_asked text)) :ruleset eqsat_claims)"""
_MOST_ROUNDS = 200
"""Round a cycle, a fact may improve without end. Any round's facts are true, so it can stop."""


class Facts:
    def __init__(self, store: Store, analyses: Sequence[Analysis[Any]]) -> None:
        self._store, self._analyses = store, analyses
        self._places = {found: k for k, found in enumerate(analyses)}
        self._numbered: list[tuple[Any, ...]] = []
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._answers: dict[str, int] = {}
        self._watched: list[int] = []
        self._tables: set[Table] = set()
        self._rounds_left = _MOST_ROUNDS if analyses else 0

    def load(self) -> None:
        """Analyse the input in one pass. In egglog, each op of a chain would take a round."""
        if not self._analyses:
            return
        store, order = self._store, list(self._store.inputs)
        store.declare(_PRELUDE)
        with Knowledge().in_force():
            given = [self._given(found, order) for found in self._analyses]
        numbers: dict[Tensor, int] = {}
        for k, (x, head) in enumerate(store.inputs.items()):
            number = self._answer(" ".join(map(str, [head, *map(numbers.get, x.operands)])))
            if any(x in facts for facts in given):
                more = tuple(facts.get(x, own) for facts, own in zip(given, self._numbered[number]))
                number = self._meet(self._number(more), number)
            numbers[x] = number
            store.tell("eqsat_given", k, number)
        store.run("eqsat_answers")

    def spread(self) -> bool:
        """One round, which takes facts one op further. Whether there was anything to do."""
        store = self._store
        if not self._rounds_left:
            return False
        for table in store.tables.keys() - self._tables:
            self._tables.add(table)
            store.declare(_claims(table, store.tables[table]))
        store.flush()
        _, asked = store.execute("(run-schedule (run eqsat_claims)) (print-function eqsat_asked)")
        terms = asked.termdag  # Each read copies it.
        texts = sorted(terms.to_string(row).split('"')[1] for row, _ in asked.terms)
        self._rounds_left -= bool(texts)
        for text in texts:
            store.tell("eqsat_answer", text, self._answer(text))
        if texts:
            store.run("eqsat_answers")
        return bool(texts)

    def place(self, found: Analysis[Any]) -> int:
        """Its number in `eqsat_says`, which lists the facts of it that are not empty."""
        place = self._places[found]
        if place not in self._watched:
            self._watched.append(place)
            self._tell([place], range(len(self._numbered)))
        return place

    def _tell(self, places: Sequence[int], numbers: Iterable[int]) -> None:
        for said in ((k, n) for n in numbers for k in places if self._numbered[n][k]):
            self._store.tell("eqsat_says", *said)

    def of(self, number: int, analyses: Sequence[Analysis[Any]]) -> tuple[Any, ...]:
        return tuple([self._numbered[number][self._places[found]] for found in analyses])

    @staticmethod
    def _given(found: Analysis[Any], order: Sequence[Tensor]) -> dict[Tensor, Any]:
        with blamed_on(found.given or found.function):
            return dict(found.given(order)) if found.given else {}

    def _answer(self, text: str) -> int:
        if text not in self._answers:
            first, *rest = text.split()
            numbers = list(map(int, rest))
            self._answers[text] = (
                self._meet(*numbers) if first == "meet" else self._made(int(first), numbers)
            )
        return self._answers[text]

    def _made(self, number: int, operands: Sequence[int]) -> int:
        head, facts = self._store.heads[number], [self._numbered[k] for k in operands]
        with knowledge_of(head.operands, facts, self._analyses).in_force():
            return self._number(tuple([found.of_op(head) for found in self._analyses]))

    def _meet(self, other: int, held: int) -> int:
        met = []
        for found, a, b in zip(self._analyses, self._numbered[held], self._numbered[other]):
            if a != b:
                with blamed_on(found.meet):
                    a = found.meet(a, b)
            met.append(a)
        return held if tuple(met) == self._numbered[held] else self._number(tuple(met), held)

    def _number(self, facts: tuple[Any, ...], above: int = -1) -> int:
        try:
            is_new = self._numbers.get(facts, -1) <= above
        except TypeError as error:
            raise Error(f"an analysis gave a fact that is not hashable: {error}") from None
        if is_new:
            self._numbers[facts] = len(self._numbered)
            self._numbered.append(facts)
            self._tell(self._watched, [self._numbers[facts]])
        return self._numbers[facts]


def knowledge_of(
    tensors: Sequence[Tensor], facts: Sequence[Sequence[Any]], analyses: Sequence[Analysis[Any]]
) -> Knowledge:
    """`facts` has, for each tensor, what each analysis says."""
    by_analysis = {a: {x: own[k] for x, own in zip(tensors, facts)} for k, a in enumerate(analyses)}
    return Knowledge(by_analysis, analyses)


def _claims(table: Table, name: str) -> str:
    places = range(table.arity)
    row = f"(= x ({name} head{''.join(f' x{k}' for k in places)}))"
    known = "".join(f" (= f{k} ({FACTS} x{k}))" for k in places)
    text = "".join(f' " " (to-string f{k})' for k in places)
    return (
        f'(rule ({row}{known} (= text (+ head ""{text})))\n'
        "  ((eqsat_claim text x) (eqsat_asked text)) :ruleset eqsat_claims)"
    )
