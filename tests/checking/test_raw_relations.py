"""Raw egglog with relations, functions and constructors of its own."""

import numpy as np
import pytest

import eqsat
from eqsat.checking import check_rule
from eqsat.dsl import raw_rule
from tests.rewrite.explosive_rules import commute

OF_OP = '(rule ((= e (Generic_1 h x)) (Label h "{OP(x0)}")) (ACTION))'
CANCELLING = {
    "relation": "(relation Undoes (Tensor Tensor))"
    + OF_OP.replace("ACTION", "(Undoes e x)")
    + "(rule ((Undoes a b) (Undoes b c)) ((union a c)))",
    "function": "(function undone (Tensor) Tensor :merge old)"
    + OF_OP.replace("ACTION", "(let y x) (set (undone e) y)")
    + "(rule ((= b (undone a)) (= c (undone b))) ((union a c)))",
    "constructor": "(constructor Undo (Tensor) Tensor)"
    + OF_OP.replace("ACTION", "(union e (Undo x))")
    + "(rewrite (Undo (Undo x)) x)",
}
# Its relation has the name of an op.
SIGNS = """(relation Constant (Tensor))
(rule ((= e (Generic_1 h x)) (Label h "{absf(x0)}")) ((Constant e)))
(rule ((= e (Generic_2 h a b)) (Label h "{OP(x0, x1)}") (Constant a) (Constant b)) ((Constant e)))
(rewrite (Generic_1 h x) x :when ((Constant x) (Label h "{absf(x0)}")))"""
SIBLINGS = """(relation Of (Tensor Tensor Tensor))
(rule ((= e (Generic_2 h a b)) (Label h "{OP(x0, x1)}")) ((Of e a b)))
(rule ((Of e a b) (Of f b a)) ((union e f)))"""


def about(op, source):
    return raw_rule("own", "It declares something.", source.replace("OP", op))


@pytest.mark.parametrize("kind", CANCELLING)
def test_it_rewrites_a_program_and_gets_the_credit(kind):
    function = eqsat.jit(lambda x: np.negative(-x), rules=about("negf", CANCELLING[kind]))
    report = function.optimize(np.ones(4)).report
    assert (report.after.flops, list(report.rules_used)) == (0, ["own"])


def test_a_relation_may_have_the_name_of_an_op_of_the_program():
    weights, x = np.arange(4.0), np.array([1.0, -2, 3, -4])
    function = eqsat.jit(lambda x: abs(abs(x * weights)), rules=about("addf", SIGNS))
    assert function.optimize(x).report.after.flops == 2 * 4


@pytest.mark.parametrize(
    ("source", "sound", "unsound"),
    [
        *((source, "negf", "exp") for source in CANCELLING.values()),
        (SIGNS, "addf", "subf"),
        (SIBLINGS, "addi", "subi"),
    ],
    ids=[*CANCELLING, "recursive", "siblings"],
)
def test_the_checker_tells_the_sound_from_the_unsound(source, sound, unsound):
    verdict = check_rule(about(sound, source), instances=20)
    assert verdict.passed and verdict.instances
    assert check_rule(about(unsound, source), instances=40).counterexample


def test_an_op_of_a_tensor_that_only_a_constructor_gives_is_left_out():
    source = """(constructor Same (Tensor) Tensor)
    (rewrite (Generic_2 h a b) (Generic_2 h (Same a) b) :when ((= a (Parameter p))))"""
    function = eqsat.jit(lambda x, y: x + y, rules=[about("", source), commute])
    assert function(np.arange(3), np.arange(3)).tolist() == [0, 2, 4]
