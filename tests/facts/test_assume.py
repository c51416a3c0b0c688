"""What users state about arguments, and what follows from it."""

import numpy as np
import pytest

import eqsat
from eqsat.cli import main

MAGNITUDE = """func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = math.absf %x : tensor<64xf32>
  return %y : tensor<64xf32>
}"""


def scale_rows(d, a):
    return np.diag(d) @ a


def test_a_fact_makes_a_fast_rule_valid_under_strict():
    d, a = np.arange(1, 65, dtype="f4"), np.ones((64, 64), "f4")
    known = eqsat.jit(scale_rows, assume={"a": "finite"})
    assert known.optimize(d, a).report.after.contraction_flops == 0
    np.testing.assert_array_equal(known(d, a), scale_rows(d, a))
    a[3, 5] = np.inf
    assert np.isnan(eqsat.jit(scale_rows)(d, a)[0, 5])


def test_a_range_removes_a_mask():
    x = np.linspace(1, 2, 64, dtype="f4")
    masked = eqsat.jit(lambda x: np.where(x > 0, x, np.exp(x)), assume={0: "positive"})
    assert masked.optimize(x).report.after.flops == 0
    np.testing.assert_array_equal(masked(x), x)


def test_a_symmetric_argument_is_its_own_transpose():
    a = np.ones((64, 64), "f4")
    result = eqsat.jit(lambda a: a.T, assume={"a": "symmetric"}).optimize(a)
    assert result.program.entry.results == result.program.entry.parameters


@pytest.mark.parametrize("wrong", [100, -(2**62), 2**62])
def test_a_range_removes_a_bounds_check_and_a_false_one_reads_nothing_outside(wrong):
    table, at = np.arange(100, dtype="f4"), np.arange(4096) % 100
    result = eqsat.jit(lambda t, i: t[i], assume={"i": (0, 99)}).optimize(table, at)
    assert "gather_within_bounds" in result.report.rules_used
    run = result.compile(check_bounds=True)
    np.testing.assert_array_equal(run(table, at), table[at])
    at[7] = wrong
    assert run(table, at)[7] in table


def test_assume_gives_a_new_program():
    program = eqsat.parse(MAGNITUDE)
    known = eqsat.optimize(program.assume({0: "positive"})).program
    assert "absf" not in known.to_mlir()
    assert "absf" in eqsat.optimize(program).program.to_mlir()


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({0: "small"}, "a fact is finite, nonnegative"),
        ({0: "symmetric"}, "only square matrices"),
        ({0: (3, 1)}, "no value of type f32"),
        ({1: "finite"}, "argument"),
    ],
)
def test_a_bad_fact_is_refused(facts, message):
    with pytest.raises(eqsat.Error, match=message):
        eqsat.parse(MAGNITUDE).assume(facts)


def test_jit_names_a_parameter_that_it_lacks():
    with pytest.raises(eqsat.Error, match=r"'b'.*d, a"):
        eqsat.jit(scale_rows, assume={"b": "finite"})


def test_check_tests_the_facts(tmp_path, capsys):
    (tmp_path / "p.mlir").write_text(MAGNITUDE)
    np.savez(tmp_path / "in.npz", arg0=np.arange(64, dtype="f4") - 1)
    command = ["run", str(tmp_path / "p.mlir"), "--assume", "0=positive", "--check"]
    assert main(command) == 0
    assert main([*command, "--inputs", str(tmp_path / "in.npz")]) == 1
    assert "assumed to be positive, but element [0] is -1.0" in "".join(capsys.readouterr())
