import json

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.dsl import Tensor, raw_rule, rule, var
from eqsat.extraction import program_of
from tests.explanation import products
from tests.explanation.products import chain, chain_program, matrices, right_first
from tests.rewrite.explosive_rules import commute
from tests.rewrite.test_engine import ARGS, chain_value
from tests.rewrite.test_engine import chain as sum_of_terms

EXTENTS = 2, 10, 10, 10
LEFT_FIRST, RIGHT_FIRST = 2 * (200 + 200), 2 * (1000 + 200)
x, y = var("x", Tensor), var("y", Tensor)


@pytest.mark.parametrize("prefer", [right_first, "right_first", ["right_first"]])
def test_a_rule_that_loses_is_forced(prefer):
    egraph, (p, q, r) = eqsat.saturate(chain_program(*EXTENTS), right_first), matrices(*EXTENTS)
    assert eqsat.extract(egraph, "flops").report.after.cost == LEFT_FIRST
    result = eqsat.extract(egraph, "flops", prefer=prefer)
    assert result.report.after.cost == RIGHT_FIRST
    assert (result.report.rules_used, result.report.fell_back) == ({"right_first": 1}, False)
    np.testing.assert_array_equal(result.compile("numpy")(p, q, r), p @ q @ r)


def test_it_is_forced_at_every_place_and_beside_other_gains():
    program = program_of(
        chain(*EXTENTS) + chain(*EXTENTS, name="other"), chain(9, 9, 9, 2, name="z")
    )
    result = eqsat.optimize(program, ["default", right_first], cost="flops", prefer=right_first)
    assert result.report.rules_used["right_first"] == 3


def test_a_result_that_holds_the_matched_value_is_forced():
    @rule(x + y)
    def there_and_back(it):
        return 1 - (1 - it)

    result = eqsat.optimize(sum_of_terms(2), there_and_back, cost="flops", prefer=there_and_back)
    assert result.report.after.cost == 3 * result.report.before.cost
    np.testing.assert_array_equal(eqsat.evaluate(result.program, *ARGS), chain_value(2))


def test_a_rule_that_undoes_itself_is_applied_once():
    program = sum_of_terms(1)
    [given], [forced] = (
        program.roots,
        eqsat.optimize(program, commute, prefer=commute).program.roots,
    )
    assert forced.operands == given.operands[::-1]


def test_a_match_that_only_another_rule_makes_is_reached():
    @rule(x + y)
    def as_difference(x, y):
        return x - (0 - y)

    @rule(0 - x)
    def as_product(x):
        return x * -1

    result = eqsat.optimize(sum_of_terms(2), [as_difference, as_product], prefer=as_product)
    assert result.report.rules_used == {"as_difference": 2, "as_product": 2}
    np.testing.assert_array_equal(eqsat.evaluate(result.program, *ARGS), chain_value(2))


def test_every_built_in_rule_that_fires_on_attention_keeps_the_value():
    def attention(q, k, v):
        e = np.exp(q @ k.T / 4)
        return (e / e.sum(1, keepdims=True) @ v)[:1]

    args = np.random.default_rng(0).normal(size=(3, 6, 6))
    egraph = eqsat.jit(attention, numerics="fast").optimize(*args).egraph
    forced = set()
    for name in {firing.rule for firing in egraph.firings}:
        try:
            result = eqsat.extract(egraph, "flops", "tree", fallback=False, prefer=name)
        except eqsat.Error as error:
            assert "no program that can run" in str(error)
            continue
        forced.add(name)
        assert name in result.report.rules_used
        np.testing.assert_allclose(eqsat.evaluate(result.program, *args), attention(*args))
    assert {"slice_of_generic", "canonical_product"} <= forced


def test_jit_takes_it():
    p, q, r = matrices(*EXTENTS)
    function = eqsat.jit(lambda p, q, r: p @ q @ r, rules=right_first, prefer="right_first")
    assert function.optimize(p, q, r).report.after.flops == RIGHT_FIRST


def test_the_command_line_takes_it(tmp_path, capsys):
    (tmp_path / "p.mlir").write_text(chain_program(*EXTENTS).to_mlir())
    command = ["plan", str(tmp_path / "p.mlir"), "--json", "--rules", products.__file__]
    assert main([*command, "--prefer", "right_first"]) == 0
    assert json.loads(capsys.readouterr().out)["flops"] == RIGHT_FIRST


@pytest.mark.parametrize(
    ("prefer", "message"),
    [
        ("right_frist", "no rule in use has that name. Did you mean right_first"),
        ("slice_of_pad", "it is not in use. --add-rules slice_of_pad"),
        ("winograd_2x2", "it needs --numerics fast"),
        ("pad_of_pad", "it never fired"),
        ("raw", "it is raw egglog"),
        (3, "prefer takes a rule"),
    ],
)
def test_a_rule_that_cannot_be_forced_is_an_error(prefer, message):
    rules = [right_first, "pad_of_pad", "winograd_2x2", raw_rule("raw", "", "")]
    with pytest.raises(eqsat.Error, match=message):
        eqsat.optimize(chain_program(*EXTENTS), rules, prefer=prefer)
