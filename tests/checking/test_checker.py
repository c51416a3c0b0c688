import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from egglog import bindings

from eqsat.checking import check_rule, evaluate
from eqsat.checking.checker import searches
from eqsat.checking.equality import Equation
from eqsat.cli import main
from eqsat.dsl import (
    ANY,
    Body,
    Box,
    Broadcast,
    Contract,
    DType,
    Einsum,
    Parameter,
    Reduce,
    Slice,
    Spread,
    Tensor,
    TensorType,
    Transpose,
    cast,
    elementwise,
    fill,
    named,
    raw_rule,
    reduce,
    require,
    rule,
    scalar,
    var,
)
from eqsat.rewrite.library import select_rules
from eqsat.rewrite.rule import Declined
from tests.checking import planted_faults

x, y, z, box = var("x", Tensor), var("y", Tensor), var("z", Tensor), var("box", Box)


def by_name(rules):
    return pytest.mark.parametrize("checked", select_rules(rules), ids=lambda r: r.name)


def run_script(text):
    """The values that a counterexample's script prints, by label."""
    printed = {}
    exec(text, {"print": lambda label, *values: printed.update({label: values})})
    return printed


@by_name("default")
@pytest.mark.filterwarnings("error")
def test_every_built_in_rule_is_sound(checked):
    """Half of what `eqsat rules check` draws. After changing a rule, run that for rare cases."""
    verdict = check_rule(checked, instances=150)
    assert verdict.passed, verdict.counterexample and verdict.counterexample.script()
    assert verdict.instances >= len(checked.cases)


@by_name(planted_faults)
def test_a_planted_fault_is_caught_with_a_small_script_that_shows_it(checked):
    found = check_rule(checked).counterexample
    assert found is not None
    most = 1100 if checked.name == "long_sum_loses_its_tail" else 100
    assert sum(array.size for array in found.inputs.values()) <= most
    if "fails where" in found.problem:
        with pytest.raises(Exception, match=r"zero|out of bounds"):
            run_script(found.script())
    elif found.after:
        before, after = run_script(found.script()).values()
        assert [a.tobytes() for a in before] != [b.tobytes() for b in after]
    else:
        assert "planted_faults.py:" in found.problem


def test_a_literal_in_a_body_is_tried_as_data():
    @rule(elementwise("cmpi.eq", x, 12345))
    def never_equal(it):
        return fill(0, DType.i1, it.shape)

    assert check_rule(never_equal, instances=20).counterexample


def test_instances_reach_every_corner():
    [search] = searches(rule(Slice(x, box))(lambda it: Slice(it + it - it, Box.whole(it.shape))), 0)
    slices = [trial.instance.roots[0] for trial in search.firings(300)]
    extents = {n for s in slices for n in s.shape}
    assert {s.rank for s in slices} == {1, 2, 3, 4, 5}
    assert {0, 1} <= extents
    assert any(not isinstance(n, int) for n in extents)
    assert any(not s.box.is_dense for s in slices)
    assert any(s.rank > 2 and len(set(s.shape)) == 1 for s in slices)
    assert len({s.dtype for s in slices}) >= 8


def test_a_rule_that_never_fires_fails_and_its_guard_is_quoted():
    @rule(Transpose(x, ANY))
    def never(x):
        require(x.rank > 9, "the rank is under ten")

    verdict = check_rule(never, instances=10)
    assert not verdict.passed
    assert "never fired" in verdict.problem
    assert "the rank is under ten" in verdict.problem


def test_the_same_identity_is_sound_when_fast_and_not_when_strict():
    def distribute(x, y, z):
        return x * y + x * z

    assert check_rule(rule(x * (y + z), numerics="fast")(distribute), instances=60).passed
    assert not check_rule(rule(x * (y + z))(distribute), instances=60).passed


def test_overflow_of_f16_in_another_order_is_no_fault_when_fast():
    a, b, c = (Parameter(name, TensorType((1,), DType.f16)) for name in "abc")
    inputs = {a: np.float16([3000]), b: np.float16([2990]), c: np.float16([30])}
    assert Equation([(a - b) * c], [a * c - b * c], "fast").difference(inputs, {}) is None
    assert Equation([(a - b) * c], [a * c - b * c], "strict").difference(inputs, {})


def as_float(x):
    return elementwise("sitofp", x, to=DType.f32)


def widened(x):
    return elementwise("extsi", x, to=DType.i64)


def test_rounding_near_a_pole_is_no_fault_when_fast_but_a_jump_at_a_tie_is():
    a, b = (Parameter(name, TensorType((1,), DType.f64)) for name in "ab")
    inputs = {a: np.array([0.8067915207631107]), b: np.array([0.8067])}
    near_pole, narrow = cast(a / (a - b), DType.f32), [cast(t, DType.f32) for t in (a, b)]
    narrowed = narrow[0] / (narrow[0] - narrow[1])
    assert Equation([near_pole], [narrowed], "fast").difference(inputs, {}) is None
    wrong = narrowed * fill(1.01, DType.f32, (1,))
    assert Equation([near_pole], [wrong], "fast").difference(inputs, {})
    above = elementwise("floor", a) + fill(1, DType.f64, (1,))
    assert Equation([elementwise("ceil", a)], [above], "fast").difference({a: np.array([30.0])}, {})


def on_i32(x):
    require(x.dtype is DType.i32, "narrower types overflow too easily")
    return x


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [
        (elementwise("divsi", elementwise("muli", 2, x), 2), lambda x: on_i32(x)),
        (widened(x + y), lambda x, y: widened(on_i32(x)) + widened(y)),
        (as_float(x * y), lambda x, y: as_float(on_i32(x)) * as_float(y)),
        (
            elementwise("tanh", as_float(x + y)),
            lambda x, y: elementwise("tanh", as_float(on_i32(x)) + as_float(y)),
        ),
        (elementwise("fptosi", as_float(x), to=DType.i32), lambda x: on_i32(x)),
    ],
)
def test_integers_are_exact_when_fast(pattern, rewrite):
    assert "should be" in check_rule(rule(pattern, numerics="fast")(rewrite)).problem


def test_floats_made_of_huge_integers_may_still_round_when_fast():
    a = named("a", elementwise("sitofp", x))
    assert check_rule(rule((a + y) - a, numerics="fast")(lambda y: y), instances=60).passed
    regrouped = rule((y / a) / z, numerics="fast")(lambda y, a, z: y / (a * z))
    assert check_rule(regrouped, instances=60).passed


def test_an_empty_sum_excuses_only_what_its_terms_would():
    empty, s = (Parameter(n, TensorType(d, DType.f32)) for n, d in [("e", (2, 0)), ("s", (2,))])
    zeros = fill(0, DType.f32, (2,))

    def total(terms):
        return reduce("add", terms, (1,), zeros)

    def rows(value):
        return Broadcast(value, Spread((2, 0), (0,)))

    def difference(before, after):
        inputs = {empty: np.zeros((2, 0), "f4"), s: np.float32([0, -1])}
        return Equation([before], [after], "fast").difference(inputs, {})

    root, sums = elementwise("sqrt", s), total(empty)
    assert difference(total(empty / rows(s)), sums / s) is None
    assert difference(total(empty / rows(sums)), sums / sums) is None
    assert difference(total(empty * rows(root)), sums * root) is None
    assert difference(total(empty / fill(0, DType.f32, (2, 0))), sums / zeros) is None
    assert "is nan" in difference(total(empty * rows(s)), sums * s * s / s)
    assert "is -1.0" in difference(total(empty / rows(s)), sums + s)


def test_a_narrow_sum_that_runs_in_order_is_not_widened():
    """Beside a maximum it rounds at each step, so in bf16 a sum of ones stops at 256."""
    term, peak, total = (scalar.arg(k, DType.bf16) for k in range(3))
    steps = (scalar.apply("maximumf", term, peak), scalar.apply("addf", total, term))
    ones, zero = fill(1, DType.bf16, (1000,)), fill(0, DType.bf16, ())
    both = Reduce(Body((DType.bf16,) * 3, steps), (0,), (ones,), (zero, zero), 1)
    assert evaluate([both], {}) == [256]
    [pruning] = select_rules("dead_accumulators")
    with pytest.raises(Declined, match="would be widened"):
        pruning.apply(pruning.cases[0], [both])


def test_an_error_may_vanish():
    @rule(elementwise("divsi", x, y) - elementwise("divsi", x, y))
    def cancelled(x):
        return x - x

    assert check_rule(cancelled, instances=40).passed


def test_a_pattern_may_fix_an_attribute():
    @rule(Contract(x, y, z, Einsum("ik", "kj", "ij")))
    def swapped(x, y, z):
        return Contract(y, x, z, Einsum("kj", "ik", "ij"))

    assert check_rule(swapped, instances=20).passed


def test_a_fault_in_the_second_direction_is_caught():
    both = rule(x + y)(lambda x, y: y + x).also(x - y)(lambda x, y: y - x)
    assert "should be" in check_rule(both, instances=20).problem


def test_raw_egglog_is_checked_too():
    swap = "(rewrite (Generic_2 h a b) (Generic_2 h b a){})"
    only_sums = swap.format(' :when ((Label h "{addi(x0, x1)}"))')
    assert check_rule(raw_rule("sums", "Sums commute.", only_sums), instances=20).passed
    assert check_rule(raw_rule("all", "All commute.", swap.format(""))).counterexample


def test_a_seed_gives_the_same_counterexample_every_time():
    first, second = (check_rule(planted_faults.stale_index, seed=3) for _ in range(2))
    assert first.counterexample.script() == second.counterexample.script()


def test_the_custom_example_passes(examples, capsys):
    quick = ["--instances", "50", "--rank", "2"]
    assert main(["rules", "check", str(examples / "custom_rule.py"), *quick]) == 0
    assert "ok    sum_before_product" in capsys.readouterr().out


def test_the_unsound_example_exits_1_and_saves_a_script(examples, tmp_path, capsys):
    script = tmp_path / "counterexample.py"
    assert main(["rules", "check", str(examples / "unsound_rule.py"), "-o", str(script)]) == 1
    assert "FAIL  generic_before_pad" in capsys.readouterr().out
    runpy.run_path(str(script))
    before, after = (line.partition(":")[2] for line in capsys.readouterr().out.splitlines())
    assert before != after


def test_rules_are_listed_with_their_sets_and_docs(capsys):
    assert main(["rules", "list", "--json"]) == 0
    listed = {entry["name"]: entry for entry in json.loads(capsys.readouterr().out)}
    assert {"unit_dims", "pad", "slice", "broadcast"} <= {e["set"] for e in listed.values()}
    assert listed["slice_of_broadcast"]["set"] == "broadcast"
    assert all(entry["doc"] for entry in listed.values())


def test_the_rule_reference_is_up_to_date(capsys):
    assert main(["rules", "list", "--markdown"]) == 0
    page = Path(__file__).parents[2] / "docs" / "rule-reference.md"
    assert capsys.readouterr().out == page.read_text(), "run the command at the top of that page"


def test_egglog_accepts_the_export(capsys):
    assert main(["rules", "export", "pad,broadcast"]) == 0
    text, egraph = capsys.readouterr().out, bindings.EGraph()
    lines = text.replace("\n ", " ").splitlines()
    for line in lines:
        egraph.run_program(*egraph.parse_program(line))
    assert all(f':name "{r.name}/' in text for r in select_rules("pad,broadcast"))
    assert any("(Equal " in line and ":ruleset apply" in line for line in lines)


RULE_HEADER = "from eqsat.dsl import *\nx, box = var('x', Tensor), var('box', Box)\n"
DROPS_THE_GENERIC = """
@rule(Slice(Generic(ANY, (x,)), box))
def drops_the_generic(x, box):
    return Slice(x, box)
"""
SLICED_EXP = """func.func @main(%x: tensor<8xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<8xf32>
  %z = tensor.extract_slice %y[2] [4] [1] : tensor<8xf32> to tensor<4xf32>
  return %z : tensor<4xf32>
}"""


@pytest.fixture
def sliced_exp(tmp_path):
    (tmp_path / "p.mlir").write_text(SLICED_EXP)
    return ["run", str(tmp_path / "p.mlir"), "--check", "--backend", "numpy", "--cost", "flops"]


def test_run_check_blames_the_unsound_rule_among_sound_ones(sliced_exp, tmp_path, capsys):
    (tmp_path / "wrong.py").write_text(RULE_HEADER + DROPS_THE_GENERIC)
    assert main([*sliced_exp, "--add-rules", str(tmp_path / "wrong.py")]) == 1
    assert f"to blame is drops_the_generic at {tmp_path}/p.mlir:2, 3" in capsys.readouterr().out


def test_run_check_blames_no_rule_for_a_wrong_back_end(sliced_exp, monkeypatch, capsys):
    monkeypatch.setattr("eqsat.Result.compile", lambda *_, **__: lambda x: np.zeros(4, "f4"))
    assert main(sliced_exp) == 1
    assert "No rule is to blame" in capsys.readouterr().out


@pytest.mark.parametrize("tolerance", ["-1", "nan"])
def test_run_check_refuses_a_tolerance_that_nothing_can_meet(sliced_exp, tolerance, capsys):
    assert main([*sliced_exp, "--tolerance", tolerance]) == 2
    assert "--tolerance must be 0 or more" in capsys.readouterr().err
