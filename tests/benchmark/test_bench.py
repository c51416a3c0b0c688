"""The machinery of `eqsat bench`. Nothing here asserts how long a call takes."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from eqsat.benchmark import contestants, display
from eqsat.benchmark.artefacts import Artefacts, Compilation
from eqsat.benchmark.cases import Case, find_cases, run_file
from eqsat.benchmark.measure import verdict
from eqsat.benchmark.process import Failure, Process, usable_cpus
from eqsat.benchmark.race import Referee
from eqsat.benchmark.results import Entry, Race, Results, read_results
from eqsat.cli import main

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
PROGRAM = """
func.func @main(%x: tensor<4x8xf32>, %w: tensor<8x3xf32>) -> tensor<4x3xf32> {
  %zero = arith.constant dense<0.0> : tensor<4x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<4x8xf32>, tensor<8x3xf32>)
                     outs(%zero : tensor<4x3xf32>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}
"""
SPEC = {
    "weights_from": 1,
    "args": [{"shape": s, "dtype": "float32", "fill": {"normal": 1.0}} for s in ([4, 8], [8, 3])],
}
TWINS = """
def linear(w):
    import torch
    layer = torch.nn.Linear(8, 3, bias=False)
    layer.weight.data = w.T
    return layer

NUMPY = {"tiny": lambda x, w: x @ w + 1}
JAX = {"tiny": lambda x, w: x @ w}
TORCH = {"tiny": linear}
"""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A folder outside the clone, with a program, its spec and twins. The numpy twin is wrong."""
    (tmp_path / "tiny.mlir").write_text(PROGRAM)
    (tmp_path / "tiny.json").write_text(json.dumps(SPEC))
    (tmp_path / "twins.py").write_text(TWINS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def bench(capsys, command):
    status = main(["bench", "--json", *command.split()])
    report = json.loads(capsys.readouterr().out)
    return status, report, {e["contestant"]: e for e in report["races"][0]["entries"]}


def test_a_run_checks_and_times_everyone_and_a_wrong_peer_does_not_count(tiny, capsys):
    pytest.importorskip("jax")
    pytest.importorskip("iree.runtime")
    chosen = "--only eqsat:strict,numpy,xla,iree:O3 --skip "
    chosen += "xla:constants,xla:arguments,xla:written,xla:optimized"
    status, report, entries = bench(capsys, f"tiny.mlir --twins twins.py {chosen} --rounds 2")
    assert status == 0
    assert {name: (e["status"], len(e["seconds"])) for name, e in entries.items()} == {
        "eqsat:strict": ("ok", 2),
        "numpy": ("wrong", 2),
        "xla": ("ok", 2),
        "iree:O3": ("ok", 2),
    }
    ours, fastest = entries["eqsat:strict"], entries[report["races"][0]["fastest_peer"]]
    assert fastest["median"] == min(entries["xla"]["median"], entries["iree:O3"]["median"])
    assert ours["speedup"] == fastest["median"] / ours["median"]
    assert ours["plan"]["written_flops"] == 2 * 4 * 8 * 3
    assert entries["numpy"]["speedup"] is None


def test_a_torch_twin_runs_eagerly_and_in_onnx_runtime(tiny, capsys):
    for module in ("torch", "onnx", "onnxruntime"):
        pytest.importorskip(module)
    _, _, entries = bench(capsys, "tiny.mlir --twins twins.py --only torch,onnxruntime --rounds 0")
    assert {name: e["status"] for name, e in entries.items()} == dict.fromkeys(
        ["onnxruntime", "onnxruntime:written", "onnxruntime:optimized", "torch"], "ok"
    )


IMAGE_TWINS = """
def model(w):
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.GroupNorm(2, 4)
            self.norm.weight.data, self.norm.bias.data = w[:4, 0], w[4:, 0]
            self.register_buffer("shift", w[0, :1], persistent=False)

        def forward(self, x):
            image = self.norm(x.reshape(1, 4, 2, 4))
            large = torch.nn.functional.interpolate(image, scale_factor=(2, 3)) + self.shift
            return large * torch.tensor([1.0, 2.0, 3.0, 4.0])[:, None] + x.var(1, True, True)

    return Model()

TORCH = {"tiny": model}
"""


def test_a_torch_twin_runs_in_xla_and_is_exported_once(tiny, capsys):
    for module in ("jax", "torch_mlir"):
        pytest.importorskip(module)
    torch = pytest.importorskip("torch")
    Path("twins.py").write_text(IMAGE_TWINS)
    ((_, build),) = find_cases([Path("tiny.mlir")], [Path("twins.py")])
    x, w = map(torch.from_numpy, (case := build()).args)
    np.save("tiny.expected.npy", case.twin("TORCH")(w)(x).detach())
    command = "tiny.mlir --twins twins.py --rounds 0 --peer-cache peers"
    command += " --only xla:constants,xla:arguments"
    _, _, entries = bench(capsys, command)
    assert {name: (e["status"], e["note"]) for name, e in entries.items()} == dict.fromkeys(
        ["xla:constants", "xla:arguments"], ("ok", "")
    )
    assert len(list(Path("peers").glob("*.npz"))) == 1


def test_an_onnx_file_runs_beside_onnx_runtime(tiny, capsys):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    graph = "g (float[4] x, float[4] w) => (float[4] y) { d = Sub(x, w) y = Relu(d) }"
    onnx.save(onnx.parser.parse_model(header + graph), "relu.onnx")
    _, _, entries = bench(capsys, "relu.onnx --only eqsat:fast,onnxruntime --rounds 0")
    assert [e["status"] for e in entries.values()] == ["ok", "ok", "ok"]


def test_numpy_functions_run_under_both_jits(tiny, capsys):
    pytest.importorskip("jax")
    Path("functions.py").write_text(
        "import numpy as np\n"
        "FUNCTIONS = {'f': (lambda x: np.tanh(x)[1:], lambda rng: [rng.random(5, 'f4')])}"
    )
    pytest.importorskip("iree.runtime")
    chosen = "--only eqsat:strict,numpy,xla,iree:O3-optimized --skip xla:written"
    _, _, entries = bench(capsys, f"functions.py {chosen} --rounds 0")
    assert {name: e["status"] for name, e in entries.items()} == dict.fromkeys(
        ["eqsat:strict", "numpy", "xla", "xla:optimized", "iree:O3-optimized"], "ok"
    )


def test_the_status_is_1_when_eqsat_differs_from_the_stored_result(tiny, capsys):
    np.save("tiny.expected.npy", np.ones((4, 3), np.float32))
    status, _, entries = bench(capsys, "tiny.mlir --only eqsat:no-rules --rounds 0")
    assert (status, entries["eqsat:no-rules"]["status"]) == (1, "wrong")


def test_peers_that_fail_or_are_absent_are_named(tiny):
    Path("twins.py").write_text("NUMPY = {'tiny': lambda x, w: w @ x}")
    (numpy,) = contestants.select(["numpy"], [])
    absent = replace(numpy, name="other", packages=("not-a-package",))
    conditions = contestants.Conditions(tuple(usable_cpus()), Artefacts(tiny))
    ((_, build),) = find_cases([Path("tiny.mlir")], [Path("twins.py")])
    with Referee([numpy, absent], conditions, 0) as referee:
        referee.run(build(), print)
    text = display.tables(referee.results)
    assert "numpy, failed: ValueError: matmul" in text
    assert "not installed: other (needs not-a-package)" in text


def test_a_process_keeps_to_its_cpus_and_its_death_is_a_failure():
    process = Process(usable_cpus()[:1])
    try:
        assert process.call(os.getenv, "OMP_NUM_THREADS") == "1"
        if hasattr(os, "sched_getaffinity"):
            assert process.call(usable_cpus) == usable_cpus()[:1]
        with pytest.raises(Failure, match="exit status 3"):
            process.call(os._exit, 3)
    finally:
        process.close()


def test_artefacts_are_built_once_unless_asked_again(tmp_path):
    path, first = Artefacts(tmp_path).file(["a"], ".bin", lambda: b"first")
    _, second = Artefacts(tmp_path).file(["a"], ".bin", lambda: b"second")
    assert (path.read_bytes(), second) == (b"first", replace(first, earlier=True))
    assert Artefacts(tmp_path).file(["b"], ".bin", lambda: b"other")[0].read_bytes() == b"other"
    _, third = Artefacts(tmp_path, recompile=True).file(["a"], ".bin", lambda: b"third")
    assert (path.read_bytes(), third.earlier) == (b"third", False)


@pytest.mark.parametrize(
    ("argument", "result", "exact", "status"),
    [
        (1.0, [5, 127], True, "ok"),
        (1.0, [6, 126], False, "rounding"),
        (1.0, [6, 126], True, "wrong"),
        (1, [6, 126], False, "wrong"),
        (1.0, [7, 127], False, "wrong"),
        (1.0, [5, -128], False, "wrong"),
        (1.0, [5], False, "wrong"),
    ],
)
def test_only_an_integer_from_floats_may_be_off_by_one(argument, result, exact, status):
    case = Case("c", "mlir", Path(), [np.array(argument)], 1, (np.int8([5, 127]),), None, {})
    assert verdict([np.int8(result)], case, exact=exact)[0] == status


@pytest.fixture
def results():
    def race(name, ours, flops):
        plan = {"written_flops": flops, "bytes_moved": 50}
        entries = [
            Entry("eqsat:fast", "ok", "", Compilation(1.5, 1.0), plan, [ours / 2, ours, ours * 9]),
            Entry("numpy", "ok", seconds=[16.0]),
            Entry("iree:default", "wrong", "out0 differs", seconds=[0.1]),
            Entry("iree:O3", "rounding", seconds=[8.0]),
            Entry("iree:data-tiling", "ok", seconds=[9.0]),
            Entry("xla", "failed", "no such op"),
        ]
        return Race(name, entries, data_bytes=400, copy_rate=100.0, matmul_rate=1000.0)

    return Results("a CPU", 2, {}, [race("streams", 1.0, 0), race("multiplies", 4.0, 4000)])


def test_ratios_use_the_fastest_right_setting_and_the_rate_that_binds(results):
    assert [race.limit() for race in results.races] == [(0.5, "copy"), (4.0, "matmul")]
    means = {name: mean.value for name, mean in results.means("eqsat:fast").items()}
    assert means == pytest.approx({"fastest peer": 4, "iree": 4, "numpy": 8, "limit": 0.5**0.5})
    text = display.tables(results)
    assert "4.00x (least 2.00x, of 2)" in text
    assert "iree:default, wrong: out0 differs" in text


def test_a_peer_on_our_output_gives_a_gain_and_is_no_rival(results):
    for race, seconds in zip(results.races, [4.0, 1.0]):
        race.entries.append(Entry("iree:O3-optimized", "ok", seconds=[seconds]))
    assert [race.gain("iree") for race in results.races] == [2, 8]
    assert results.means("eqsat:fast")["fastest peer"].value == pytest.approx(4)
    assert json.loads(results.to_json())["gains"].keys() == {"iree"}
    assert "optimized over as written" in display.tables(results)


def test_a_plan_of_dynamic_size_is_held_to_the_bytes_of_its_data():
    entry = Entry("eqsat:fast", "ok", plan={"written_flops": 0, "bytes_moved": None})
    race = Race("dynamic", [entry], data_bytes=400, copy_rate=100.0, matmul_rate=1000.0)
    assert race.limit() == (4.0, "copy")


def test_saved_runs_are_shown_together_and_plotted(results, tiny, capsys):
    pytest.importorskip("matplotlib")
    for name, race in zip("ab", results.races):
        Path(f"{name}.json").write_text(replace(results, races=[race]).to_json())
    assert main(["bench", "--show", "a.json", "b.json", "-o", "c.json", "--plot", "p.svg"]) == 0
    assert capsys.readouterr().out == display.tables(results) + "\n"
    assert read_results([Path("c.json")]) == results
    assert all(word in Path("p.svg").read_text() for word in ("multiplies", "eqsat:fast", "iree"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "name the programs to time"),
        ("absent.mlir", "cannot read absent.mlir"),
        ("tiny.mlir --only tvm", "no contestant called 'tvm'"),
        ("tiny.mlir --only xla --skip xla", "leave no contestant"),
        ("tiny.mlir --only numpy", "none of the contestants can run tiny"),
        ("tiny.mlir --cases huge", "no case called 'huge'. Use: tiny"),
        ("tiny.mlir --threads 0", "--threads must be"),
        ("tiny.mlir --rounds -1", "--rounds cannot be"),
        ("tiny.mlir --twins tiny.mlir", "tiny.mlir failed: SyntaxError"),
        ("tiny.mlir -o absent/out.json", "there is no folder absent"),
        ("twins.py", "must define FUNCTIONS"),
        ("--show tiny.json", "is not what `eqsat bench -o` saves"),
    ],
)
def test_bad_usage_names_its_cause(tiny, capsys, command, message):
    assert main(["bench", *command.split()]) == 2
    assert message in capsys.readouterr().err


def test_every_core_program_has_twins(examples):
    twins = run_file(BENCHMARKS / "twins.py")
    core = {path.stem for path in examples.glob("*.mlir") if path.with_suffix(".json").exists()}
    assert core == set(twins["NUMPY"]) == set(twins["JAX"])


@pytest.mark.parametrize("name", ["dynamic_unit_dim", "slice_of_generic_offset"])
def test_the_small_numpy_twins_agree_with_their_programs(examples, name):
    ((_, build),) = find_cases([examples / f"{name}.mlir"], [BENCHMARKS / "twins.py"])
    case = build()
    assert verdict([case.twin("NUMPY")(*case.args)], case, exact=True) == ("ok", "")


def test_compile_time_checks_the_first_result_and_leaves_the_cache_alone(tiny, capsys, monkeypatch):
    compile_time = run_file(BENCHMARKS / "compile_time.py")["main"]
    ((_, build),) = find_cases([Path("tiny.mlir")], [])
    x, w = build().args
    np.save("tiny.expected.npy", x @ w)
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(tiny / "cache"))
    compile_time(["tiny.mlir", "--rounds", "1"])
    _, model, total = (line.split() for line in capsys.readouterr().out.splitlines())
    assert (model[0], total) == ("tiny", ["sum", model[1], model[5], model[9]])
    assert not (tiny / "cache").exists()
    np.save("tiny.expected.npy", x @ w + 1)
    with pytest.raises(SystemExit):
        compile_time(["tiny.mlir", "--rounds", "1"])
    assert "result for tiny.mlir is wrong" in capsys.readouterr().err


def test_cost_models_are_compared_only_on_right_results(tiny, capsys):
    cost_models = run_file(BENCHMARKS / "cost_models.py")["main"]
    command = ["tiny.mlir", "--cost", "memory", "--rounds", "1"]
    cost_models(command)
    _, default, other, mean = (line.split() for line in capsys.readouterr().out.splitlines())
    assert (default[0], default[2], mean) == ("tiny", "1.00", ["geometric", "mean", other[1]])
    ((_, build),) = find_cases([Path("tiny.mlir")], [])
    x, w = build().args
    np.save("tiny.expected.npy", x @ w + 1)
    with pytest.raises(SystemExit):
        cost_models(command)
    assert "result for tiny is wrong" in capsys.readouterr().err


def test_scaling_counts_the_peak_and_nothing_that_was_held_before():
    pytest.importorskip("memray")
    peak_megabytes = run_file(BENCHMARKS / "scaling.py")["peak_megabytes"]
    held = np.ones(20_000_000, np.uint8)
    peak = peak_megabytes(lambda: [held[:n].copy().sum() for n in (3_000_000, 5_000_000, 10)])
    assert peak == pytest.approx(5, abs=0.2)
