"""The motivating programs at full size, through the whole pipeline."""

import json

import pytest

import eqsat
from eqsat.checking.compare import compare
from eqsat.cli import main
from eqsat.formats.arguments import read_inputs

KERNELS = {
    "dynamic_unit_dim": 1,
    "pad_collapse": 1,
    "slice_of_broadcast": 5,
    "slice_of_generic": 1,
    "slice_of_generic_offset": 1,
    "split_reduction": 2,
    "unit_dim_globals": 1,
    "unit_dim_globals_dump": 1,
}


@pytest.mark.parametrize("name", KERNELS)
def test_it_saturates_to_few_kernels_and_agrees_with_the_reference(examples, name):
    program = eqsat.load(examples / f"{name}.mlir")
    result = eqsat.optimize(program)
    assert result.report.stop_reason == "saturated"
    assert len(result.plan.kernels) <= KERNELS[name]
    assert result.report.after.temporary_bytes <= 64 << 10
    args = read_inputs(str(examples / f"{name}.json"), program)
    expected = eqsat.evaluate(program, *args)
    for backend in ("native", "numpy"):
        comparison = compare(result.compile(backend)(*args), expected, 1e-5)
        assert comparison.agrees, f"{backend}: {comparison.description}"


def test_a_split_sum_is_close_to_the_f64_sum(examples):
    program = eqsat.load(examples / "split_reduction.mlir")
    x, mean = read_inputs(str(examples / "split_reduction.json"), program)
    expected = 1e6 + ((x.astype("float64") - mean) ** 2).sum()
    assert eqsat.optimize(program).compile()(x, mean) == pytest.approx(expected, rel=1e-6)


def test_plan_prints_the_fixed_json_fields(examples, capsys):
    assert main(["plan", str(examples / "slice_of_generic.mlir"), "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    figures = {"kernels", "cost", "flops", "bytes_moved", "temporary_bytes"}
    assert figures <= set(plan) and figures <= set(plan["before"]) == set(plan["op_by_op"])
    assert (plan["version"], plan["stop_reason"], plan["fell_back"]) == (1, "saturated", False)
    assert plan["rules_used"]["slice_of_generic"] >= 1
    assert plan["bytes_moved"] == 4 * (6 * 768 + 2)


def test_plan_prints_a_table_and_llvm(examples, capsys):
    from llvmlite import binding

    path = str(examples / "pad_collapse.mlir")
    assert main(["plan", path]) == 0
    head, kernels, *_ = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert (head, kernels) == ("op by op fused, no rules optimized", "kernels 2 1 1")
    assert main(["plan", path, "--emit", "llvm"]) == 0
    assert binding.parse_assembly(capsys.readouterr().out).get_function("kernel0")
