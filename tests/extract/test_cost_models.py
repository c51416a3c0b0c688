"""Cost models, profiles and the judge."""

import json
import math
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.dsl import ANY, Contract, DType, Einsum, Parameter, Tensor, TensorType, fill, rule, var
from eqsat.extraction import (
    CostModel,
    Solution,
    Target,
    Work,
    cost_model,
    program_of,
    rewrite_in_order,
)
from eqsat_extract import measured
from eqsat_extract.counts import Bytes, Kernels
from eqsat_extract.profile import Profile, read_profile
from tests.targets import on_target

MINIMAL = """version = 1
ops_per_second = 10
contraction_flops_per_second = 100
memory_bytes_per_second = 1_000
"""


def arguments(*shapes):
    return [Parameter(f"arg{k}", TensorType(s, DType.f32)) for k, s in enumerate(shapes)]


def matmul(a, b):
    return Contract(a, b, fill(0, DType.f32, (a.shape[0], b.shape[1])), Einsum("ik", "kj", "ij"))


@rule(
    Contract(Contract(var("a", Tensor), var("b", Tensor), ANY, ANY), var("c", Tensor), ANY, ANY),
    numerics="fast",
)
def to_the_right(a, b, c):
    """For `chain` alone. Unlike the built-in rule, it does not ask whether it pays."""
    return matmul(a, matmul(b, c))


def chain(m, k, n, p):
    a, b, c = arguments((m, k), (k, n), (n, p))
    return program_of(matmul(matmul(a, b), c))


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        ("kernels", 1),
        ("ops", 4),
        ("flops", 2 * 1000),
        ("bytes", 3 * 4000),
        ("memory", 0),
        ("bytes + 1e+3*kernels+0.5 * flops", 12000 + 1000 + 1000),
        (Bytes() + 7 * Kernels(), 12007),
    ],
)
def test_counts_of_one_fused_loop(cost, expected):
    x, y = arguments((1000,), (1000,))
    assert eqsat.optimize(program_of(x * y + x), "none", cost=cost).report.after.cost == expected


def test_peak_memory_is_the_product_between_two_others_and_each_cores_panel():
    with on_target(vector_bits=512, registers=32):
        result = eqsat.optimize(chain(64, 256, 512, 64), "none", cost="memory:1")
    panel = 512 * 64 * 4
    assert result.report.after.cost == 64 * 512 * 4 + Target.host().cores * panel


def test_a_users_files(examples, capsys):
    files = ["--cost", examples / "cost_model.py", "--extractor", examples / "extractor.py"]
    assert main(["plan", str(examples / "pad_collapse.mlir"), "--json", *map(str, files)]) == 0
    plan = json.loads(capsys.readouterr().out)
    expected = 1e6 * len(plan["kernels"]) + plan["bytes_moved"] + 0.1 * plan["flops"]
    assert plan["cost"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return -1", "not negative"),
        ("return None", "at None"),
        ("return work.joules", r"mine.py:4: AttributeError"),
    ],
)
def test_a_faulty_cost_model_is_named(tmp_path, body, message):
    header = (
        "from eqsat.extraction import CostModel\nclass cost(CostModel):\n def cost(self, work):"
    )
    (tmp_path / "mine.py").write_text(f"{header}\n  {body}\n")
    with pytest.raises(eqsat.Error, match=message):
        eqsat.optimize(chain(2, 2, 2, 2), cost=str(tmp_path / "mine.py"))


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ("speed", "no cost called 'speed'"),
        ("-1*bytes", "weight of 0 or more"),
        ("bytes*2", "WEIGHT[*]NAME"),
        ("bytes:a100", "takes no arguments"),
        ("roofline:h100", "built-in ones are: a100, cpu"),
        (3, "must be an eqsat.extraction.CostModel"),
    ],
)
def test_a_bad_cost_is_refused(cost, message):
    with pytest.raises(eqsat.Error, match=message):
        cost_model(cost)


@pytest.mark.parametrize("text", [MINIMAL, "\ufeff" + MINIMAL.replace("\n", "\r\n")])
def test_a_minimal_profile_is_the_classic_roofline(tmp_path, text):
    (tmp_path / "a+b.toml").write_bytes(text.encode())
    model = cost_model(str(tmp_path / "a+b.toml"))
    assert model.cost(Work(weighted_flops=20, contraction_flops=100, bytes_read=1000)) == 3
    assert model.cost(Work(weighted_flops=20, bytes_read=4000, bytes_written=1000)) == 5
    (tmp_path / "again.toml").write_text(model.profile.to_toml())
    assert read_profile(tmp_path / "again.toml") == Profile(10, 100, 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs the line `version = 1`"),
        (MINIMAL.replace("version = 1", "version = 2"), "reads `version = 1`, not 2"),
        (MINIMAL + "speed = 1", "no key 'speed'"),
        (MINIMAL + "overlap = 2", "overlap must be a number from 0 to 1"),
        (MINIMAL.replace("= 10\n", "= 0\n"), "ops_per_second must be a number above 0"),
        (MINIMAL.replace("= 10\n", '= "10"\n'), "ops_per_second must be a number"),
        (MINIMAL.replace("\nops_per_second = 10", ""), "needs ops_per_second"),
        (MINIMAL + "cores = 1.5", "cores must be a number that is whole and above 0"),
        (MINIMAL + "core_cache_bytes = 0", "core_cache_bytes must be a number above 0"),
        (MINIMAL + "overlap = 0,5", "line 5"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(eqsat.Error, match=f"bad.toml: .*{message}"):
        read_profile(tmp_path / "bad.toml")


@pytest.mark.parametrize("extractor", ["tree", "greedy", "auto", "ilp"])
def test_the_best_association_depends_on_the_shapes(extractor):
    for m, k, n, p in [(256, 8, 256, 8), (8, 256, 8, 256)]:
        result = eqsat.optimize(chain(m, k, n, p), to_the_right, "fast", extractor=extractor)
        assert result.report.after.flops == 2 * min(m * n * (k + p), k * p * (n + m))


def test_the_judge_keeps_the_input_over_a_bad_answer_unless_told_not_to():
    egraph = eqsat.saturate(chain(8, 256, 8, 256), to_the_right, "fast")

    def perverse(problem, time_limit):
        dear = max(range(len(problem.nodes)), key=lambda k: problem.nodes[k].cost)
        flipped = [node._replace(cost=0.0) if node.cost > 0.4 * problem.nodes[dear].cost else node
                   for node in problem.nodes]  # fmt: skip
        return Solution(replace(problem, nodes=flipped).cheapest_trees())

    judged = eqsat.extract(egraph, "flops", perverse).report
    raw = eqsat.extract(egraph, "flops", perverse, fallback=False).report
    assert judged.fell_back and judged.after.cost == judged.before.cost == 4 * 8 * 256 * 8
    assert not raw.fell_back and raw.after.cost == judged.extracted_cost == 4 * 8 * 256 * 256


def test_a_raw_answer_stores_what_the_extractor_stored():
    class LovesKernels(CostModel):
        def cost(self, work):
            return float(work.ops and not work.launches)

    x, y = arguments((1 << 16,), (1 << 16,))
    egraph = eqsat.saturate(program_of(x * y + x), "none")
    assert eqsat.extract(egraph, fallback=False).plan.work.accesses == 3 << 16
    raw = eqsat.extract(egraph, LovesKernels(), fallback=False)
    assert raw.plan.work.accesses == 6 << 16
    a, b = np.random.default_rng(0).random((2, 1 << 16), np.float32)
    np.testing.assert_array_equal(raw.compile()(a, b), a * b + a)


def test_measuring_overrules_the_roofline(monkeypatch):
    program = chain(256, 8, 256, 8)
    model = measured.Measured(tunes=False)
    eqsat.optimize(program, to_the_right, "fast", cost=model, time_limit=30)
    assert len(model.timings) >= 2 and all(seconds > 0 for _, seconds in model.timings)
    flops = [candidate.plan.work.total_flops for candidate, _ in model.timings]
    assert flops[0] < flops[-1]
    monkeypatch.setattr(measured, "time_calls", lambda calls, _: list(range(len(calls), 0, -1)))
    result = eqsat.optimize(program, to_the_right, "fast", cost=model)
    assert result.report.after.flops == flops[-1]


def test_rewriting_in_order_is_blind_but_sound():
    program = chain(8, 32, 8, 32)  # It is best as it stands.
    rewritten = rewrite_in_order(program, to_the_right, "fast")
    flops = [eqsat.optimize(p, "none").report.after.flops for p in (program, rewritten)]
    assert flops == [4 * 8 * 32 * 8, 4 * 8 * 32 * 32]
    a, b, c = (np.random.default_rng(0).random(s, np.float32) for s in [(8, 32), (32, 8), (8, 32)])
    np.testing.assert_allclose(eqsat.evaluate(rewritten, a, b, c), a @ b @ c, rtol=1e-5)
    assert rewrite_in_order(program, to_the_right, "strict").roots == program.roots


def test_the_result_does_not_depend_on_the_hash_seed(examples):
    script = (
        "import eqsat, sys\n"
        "for path in sys.argv[1:]:\n"
        "    egraph = eqsat.saturate(eqsat.load(path), numerics='fast')\n"
        "    print(eqsat.extract(egraph).program.to_mlir())\n"
        "    from eqsat.extraction import serialize\n"
        "    print(serialize(egraph).to_json())\n"
    )
    paths = [examples / f"{name}.mlir" for name in ("slice_of_broadcast", "dynamic_unit_dim")]
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script, *paths], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    "options",
    [{"time_limit": -1}, {"time_limit": "1"}, {"time_limit": math.nan}, {"node_limit": -1}],
)
def test_a_bad_limit_is_refused(options):
    with pytest.raises(eqsat.Error, match="limit is a number"):
        eqsat.optimize(chain(2, 2, 2, 2), **options)


def test_no_time_still_gives_the_input():
    program = chain(256, 8, 256, 8)
    result = eqsat.optimize(program, numerics="fast", time_limit=0)
    assert (result.report.stop_reason, result.program.roots) == ("time_limit", program.roots)


def test_the_guide_runs(examples, monkeypatch):
    monkeypatch.chdir(examples.parent)
    page = (examples.parent / "docs/cost-models.md").read_text()
    blocks, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    for block in blocks:
        exec(block, names)
    assert {"Energy", "deep", "problem", "rows"} <= set(names)
