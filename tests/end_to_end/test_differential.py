"""Random programs against their own numpy answers. `python -m tests.differential` runs more."""

import re
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import eqsat
from eqsat.formats.mlir.read_extensions import EXTENSION_OPS
from eqsat.formats.mlir.read_flow import FLOW_OPS
from eqsat.formats.mlir.read_tensor import TENSOR_OPS
from tests.differential.builder import PROFILES
from tests.differential.checks import assert_agrees, check
from tests.differential.flattening import flattened
from tests.differential.programs import build


@st.composite
def cases(draw, profile):
    builder, results = build(draw(st.randoms(use_true_random=False)), PROFILES[profile])
    return builder.case(results)


def numbered(profile, number):
    builder, results = build(Random(number), PROFILES[profile])
    return builder.case(results)


@settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
@given(cases("small"), st.integers(0, 1000))
def test_a_drawn_program_keeps_its_answer(case, seed):
    check(case, Random(seed))


@pytest.mark.parametrize(
    ("profile", "number"),
    [(name, k) for name in PROFILES for k in range(2 if name == "large-chains" else 5)],
)
def test_a_numbered_program_keeps_its_answer(profile, number):
    check(numbered(profile, number), Random(number))


@pytest.mark.parametrize("number", range(12, 16))
def test_jax_gives_the_answer_too(number):
    pytest.importorskip("jax")
    check(numbered("small", number), Random(number), jax=True)


def test_the_generator_writes_every_op_in_the_readers_tables():
    texts = (numbered("corners", number).text for number in range(2500))
    missing = {*TENSOR_OPS, *EXTENSION_OPS, *FLOW_OPS}
    for text in texts:
        if not (missing := missing - set(re.findall(r"\w+\.[\w.]+", text))):
            break
    assert not missing


def test_a_loop_whose_bounds_changed_is_noticed():
    text = """
func.func @main(%x: i32, %stop: index) -> i32 {
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c1 to %stop step %c1 iter_args(%a = %x) -> (i32) {
    %twice = arith.addi %a, %a : i32
    scf.yield %twice : i32
  } {mark = 0, trips = 3}
  return %y : i32
}"""
    program = eqsat.parse(flattened(text))
    assert eqsat.evaluate(program, 5, 4) == 40
    for stop, message in [(3, "too few trips"), (5, "too many trips")]:
        with pytest.raises(eqsat.Error, match=message):
            eqsat.evaluate(program, 5, stop)


def test_the_comparison_sees_one_wrong_bit():
    case = next(c for n in range(99) if (c := numbered("small", n)).results[0].array.size > 4)
    results = [np.array(x.array) for x in case.results]
    assert_agrees(tuple(results), case)
    results[0].reshape(-1).view("u1")[-1] ^= 1
    with pytest.raises(AssertionError, match="differs in 1 of"):
        assert_agrees(tuple(results), case)


def test_the_numerics_page_runs():
    page = (Path(__file__).parents[2] / "docs/numerics.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, {})
