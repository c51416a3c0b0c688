"""The steps of the size simplifier are proved, and faults in them are refuted."""

import inspect
import os
import textwrap
from contextlib import redirect_stdout
from functools import cached_property
from io import StringIO
from multiprocessing import get_context

import pytest

from eqsat.ir import reshapes, sizes
from eqsat.ir.attributes import Box, Span
from eqsat.proving import lemmas, terms
from eqsat.proving.lemmas import attempts
from eqsat.proving.promises import PROMISES
from eqsat.proving.prover import prove_sizes

FAULTS = [
    ("_divmod", sizes, "_divmod", "within(rest, divisor)", "within(rest, divisor + 1)"),
    ("_divmod", sizes, "_divmod", "remainder * factor + fine", "remainder + fine"),
    ("_divmod", sizes, "_divmod", 'kind == "mod"', 'kind != "mod"'),
    ("at_most", sizes, "at_most", "gap >= 0", "gap >= 0 or gap == -12345"),
    ("_is_nonnegative", sizes, "_is_nonnegative", "= all(", "= any("),
    ("extreme", sizes, "extreme", " or low < 0 < high", ""),
    ("_extreme_atom", sizes, "_extreme_atom", " and at_most(0, atom.left)", ""),
    ("Call.interval", sizes, "interval_of_call", "c if a < 0 else d", "d"),
    ("Symbol.interval", sizes.Symbol, "interval", "[1] - 1", "[1] - 2"),
    ("Expr.interval", sizes, "interval_of_sum", "low + min(ends)", "low + ends[0]"),
    ("maximum", sizes, "maximum", '"max"', '"min"'),
    ("stride", sizes, "stride", "len(rest) != len(atoms) - 1", "len(rest) == len(atoms)"),
    ("substitute", sizes, "_substitute", "substitute(atom.right", "substitute(atom.left"),
    ("delinearize", sizes, "delinearize", "if k else", "if k > 1 else"),
    ("source_index", reshapes, "groups", ") == sizes.product", ") <= sizes.product"),
    ("Box", Box, "__init__", "s.size == 0", "s.start == 0"),
    ("reached", Span, "reached", "high - low + 1", "high - low"),
]


def plant(monkeypatch, owner, name, old, new):
    found = getattr(owner, name)
    function = inspect.unwrap(getattr(found, "func", found))
    source, made = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1
    exec(
        f"from __future__ import annotations\n{source.replace(old, new)}",
        function.__globals__,
        made,
    )
    if isinstance(made[name], cached_property):
        made[name].__set_name__(owner, name)
    monkeypatch.setattr(owner, name, made[name])


def proofs(monkeypatch, step="", most_terms=1):
    """With fewer terms and axes than `prove_sizes` takes, for the sake of time."""
    chosen = [a for a in attempts(most_terms, rank=2) if not step or a[0].name.endswith(f".{step}")]
    monkeypatch.setattr(lemmas, "attempts", lambda: chosen)
    return list(prove_sizes())


def shows_a_fault(script):
    with redirect_stdout(StringIO()) as printed:
        exec(script, {})
    return {"right": False, "wrong": True}[printed.getvalue().split()[-1]]


def assert_refuted(monkeypatch, step, *fault, most_terms=1):
    with monkeypatch.context() as faulty:
        plant(faulty, *fault)
        [proof] = proofs(faulty, step, most_terms)
        assert proof.verdict == "refuted", proof.scope
        # In a process of its own, since the simplifier's caches would keep the wrong answers.
        run = get_context("fork").Process(target=lambda: os._exit(not shows_a_fault(proof.script)))
        run.start()
        run.join()
        assert run.exitcode == 0
    assert not shows_a_fault(proof.script)


@pytest.fixture(autouse=True)
def no_earlier_answers():
    for function in (*vars(sizes).values(), *vars(reshapes).values()):
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def test_each_promise_is_proved(monkeypatch):
    verdicts = {proof.name: proof.verdict for proof in proofs(monkeypatch)}
    assert verdicts == dict.fromkeys(PROMISES, "proved")


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[0])
def test_a_fault_is_refuted(monkeypatch, fault):
    assert_refuted(monkeypatch, *fault)


def test_a_side_of_a_max_does_not_bound_a_product_that_holds_the_max(monkeypatch):
    fault = "rest + coefficient * side", "_replace_atom(size, atom, side)"
    assert_refuted(monkeypatch, "_is_nonnegative", sizes, "_is_nonnegative", *fault, most_terms=2)


def test_digits_are_recombined_with_the_right_sign(monkeypatch):
    fault = "atom.left - atom.right", "atom.left + atom.right"
    assert_refuted(monkeypatch, "recombine", sizes, "recombine", *fault, most_terms=2)


def test_a_fault_that_no_sample_shows_is_not_proved(monkeypatch):
    plant(monkeypatch, sizes, "maximum", '"max"', '"min"')
    monkeypatch.setattr(lemmas, "_SAMPLES", 0)
    assert [proof.verdict for proof in proofs(monkeypatch, "maximum")] == ["unknown"]


def test_two_divisions_are_one():
    """The values of sizes are spelled by this law, for the other proofs."""
    a, b, c = map(terms.unknown, "abc")
    twice, once = terms.quotient(terms.quotient(a, b), c), terms.quotient(a, terms.multiply(b, c))
    differ = terms.negated(terms.equal(twice, once))
    assert lemmas._solution(terms.every([terms.at_most(1, b), terms.at_most(1, c), differ])) is None
