import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.dsl import (
    ANY,
    Contract,
    Tensor,
    analysis,
    elementwise,
    having,
    hunch,
    require,
    rule,
    var,
    where,
)
from eqsat.explanation.why_not import why_not
from eqsat.extraction import program_of
from tests.explanation import products
from tests.explanation.products import a, b, c, chain, chain_program, right_first
from tests.rewrite.explosive_rules import associate, commute
from tests.rewrite.test_engine import chain as sum_of_terms


def answer(program, asked, others=(), **options):
    result = eqsat.optimize(program, [asked, others], cost="flops", **options)
    return why_not(result, asked, True, lambda r: eqsat.extract(result.egraph, "flops", prefer=r))


@pytest.mark.parametrize("extents", [(8, 8, 8, 1), (1, 8, 8, 8), (8, 1, 8, 8)])
def test_a_tidying_rule_that_hid_the_match_is_named(extents):
    text = answer(chain_program(*extents), right_first, "unit_dims")
    assert "1 match had an op hidden by the tidying rule unit_dims_of_contraction" in text
    assert "nothing in the e-graph matches" not in text
    assert eqsat.saturate(chain_program(*extents), right_first).statistics["right_first"].fired


def test_a_hidden_match_that_a_guard_would_decline_says_so():
    @rule(elementwise("negf", -a))
    def never():
        require(False, "it is shy")

    program = eqsat.jit(lambda x: np.negative(-x)).optimize(np.ones(3)).egraph.program
    text = answer(program, never, "double_negation")
    assert "tidying rule double_negation, and would have been declined: it is shy" in text


def test_a_rule_that_lost_has_both_costs(tmp_path, capsys):
    (tmp_path / "p.mlir").write_text(chain_program(2, 10, 10, 10).to_mlir())
    options = ["--rules", products.__file__, "--cost", "flops", "--why-not", "right_first"]
    assert main(["explain", str(tmp_path / "p.mlir"), *options]) == 0
    text = capsys.readouterr().out
    # 2 * (2*10*10 + 2*10*10) flop, against 2 * (10*10*10 + 2*10*10).
    assert "The chosen plan costs 800 flop" in text
    assert "costs 2.4 kflop (3.0 times that). --prefer right_first" in text


def test_a_rule_whose_result_a_rival_made_first_is_not_said_to_have_lost():
    twin = rule(*right_first.cases[0].patterns)(right_first.cases[0].function)
    twin.name = "second"
    text = answer(chain_program(10, 10, 10, 2), twin, right_first)
    assert "second fired, and gives the chosen program" in text


def is_huge(op):
    return op.type.size > 10**6


def test_a_where_test_is_named_with_its_place():
    @rule(where(Contract(a, b, ANY, ANY), is_huge))
    def only_huge(it):
        return it + 0

    text = answer(chain_program(4, 4, 4, 4), only_huge)
    assert f"2 matches failed the `where` test is_huge at {__file__}:" in text


def test_a_missing_fact_is_named():
    @analysis()
    def is_magic(t):
        return False

    @rule(Contract(having(is_magic), b, ANY, ANY))
    def of_magic(it):
        return it + 0

    assert "`having` asks for: is_magic" in answer(chain_program(4, 4, 4, 4), of_magic)


def test_a_hunch_is_named():
    @rule(a + b)
    def doubtful(a, b):
        hunch(False, "it seldom pays")
        return b + a

    assert "it seldom pays, and the e-graph has no room" in answer(sum_of_terms(210), doubtful)


def test_a_spent_budget_is_named():
    frugal = rule(*associate.cases[0].patterns, budget=1)(associate.cases[0].function)
    text = answer(sum_of_terms(30), frugal, commute, extractor="tree", fallback=False)
    assert "not running at the end: it had spent its budget, of 1 for each op" in text


def test_a_limit_that_came_first_is_named():
    text = answer(program_of(chain(4, 4, 4, 4)), right_first, time_limit=0)
    assert "1 match had yet to be tried" in text and "at the time limit" in text


def test_back_off_is_named():
    @rule(a + b, c + var("d", Tensor))
    def in_pairs(a, b, c, d):
        return b + a, d + c

    @rule(a + b)
    def onward(a, b):
        return (a - b) + (b + b)

    egraph = eqsat.saturate(sum_of_terms(16), [in_pairs, onward], node_limit=120)
    assert "backed off" in egraph.statistics["in_pairs"].idle
