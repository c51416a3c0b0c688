"""Compiled functions in files and in other processes, against numpy."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.runtime import jit

rng = np.random.default_rng(0)
WEIGHTS = rng.normal(size=(96, 80)).astype(np.float32)
X = rng.normal(size=(7, 96)).astype(np.float32)
COUNTER = """
util.global private mutable @total = dense<[1, 2]> : tensor<2xi32>
func.func @main(%x: tensor<?xi32>, %at: index) -> tensor<2xi32> {
  %part = tensor.extract_slice %x[%at] [2] [1] : tensor<?xi32> to tensor<2xi32>
  %old = util.global.load @total : tensor<2xi32>
  %new = arith.addi %old, %part : tensor<2xi32>
  util.global.store %new, @total : tensor<2xi32>
  return %new : tensor<2xi32>
}"""


def layer(x):
    return np.tanh(x @ WEIGHTS)


def relaxed(x):
    return eqsat.fori_loop(0, 3, lambda _, y: np.sort(y, axis=0)[::-1] * 0.5 + y.mean(), x)


def compiled(function, *args, **options):
    return eqsat.jit(function, **options).optimize(*args).compile()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "my layer.eqsat"
    compiled(layer, X).save(path)
    return path


@pytest.mark.parametrize(
    "function",
    [
        layer,
        relaxed,
        lambda x: x[x > 0.5],
        lambda x: np.fft.rfft(x).imag,
        lambda x: np.linalg.solve(x[:, :7] + 9 * np.eye(7, dtype="f4"), x),
        lambda x: (np.argsort(x), (abs(x) * 9).astype(np.uint8), x.astype(ml_dtypes.bfloat16)),
    ],
    ids=["weights", "loop", "mask", "fft", "solve", "narrow"],
)
def test_a_function_comes_back_from_a_file_and_from_a_pickle(function, tmp_path):
    run = compiled(function, X)
    run.save(tmp_path / "f.eqsat")
    for again in (
        eqsat.load_compiled(tmp_path / "f.eqsat", threads=3),
        pickle.loads(pickle.dumps(run)),
    ):
        found, wanted = (y if type(y) is tuple else (y,) for y in (again(X), function(X)))
        for a, b in zip(found, wanted, strict=True):
            assert a.dtype == b.dtype
            np.testing.assert_allclose(a.astype(float), b.astype(float), atol=1e-4)


def test_sizes_stay_dynamic_and_checked_and_globals_keep_their_values(tmp_path):
    run = eqsat.optimize(eqsat.parse(COUNTER)).compile()
    run(np.int32([10, 20]), 0)
    run.save(tmp_path / "f.eqsat")
    again = eqsat.load_compiled(tmp_path / "f.eqsat")
    assert again(np.int32([0, 0, 0, 100, 200]), 3).tolist() == [111, 222]
    assert again.named(arg1=1, arg0=np.int32([0, 1, 1]))["out0"].tolist() == [112, 223]
    with pytest.raises(eqsat.Error, match="arg1 is 2"):
        again(np.int32([0, 1, 1]), 2)
    with pytest.raises(eqsat.Error, match=r"must be tensor<\?xi32>"):
        again(np.zeros(3), 0)


def test_a_program_whose_sizes_come_from_data_is_saved_with_its_names(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["" : 18]>
    ramp (float[1] ends) => (float[?] steps) <float zero = {0}, float one = {1}> {
        end = ReduceMax <keepdims = 0> (ends)
        steps = Range (zero, end, one)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "ramp.onnx")
    assert main(["compile", str(tmp_path / "ramp.onnx"), "-o", str(tmp_path / "ramp.eqsat")]) == 0
    run = eqsat.load_compiled(tmp_path / "ramp.eqsat")
    assert (run.input_names, run.output_names) == (["ends"], ["steps"])
    assert run.named(ends=np.float32([3]))["steps"].tolist() == [0, 1, 2]


def test_loading_imports_no_optimizer(saved):
    script = f"""
import json, sys, numpy, eqsat
y = eqsat.load_compiled({str(saved)!r})(numpy.ones((7, 96), "f4"))
print(json.dumps([y.tolist(), list(sys.modules)]))"""
    y, modules = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    np.testing.assert_allclose(y, layer(np.ones((7, 96))), atol=1e-5)
    heavy = ("egglog", "iree", "onnx", "torch", "jax", "eqsat.rewrite", "eqsat.schedule")
    assert not [name for name in modules if name.startswith(heavy)]


def test_a_worker_process_runs_it(saved):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(eqsat.load_compiled(saved), X).result()
    np.testing.assert_allclose(found, layer(X), atol=1e-5)


def flipped(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flipped(-5), "checksum"),
        (flipped(60), "checksum"),
        (flipped(9), "version 257"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:12], "cut short"),
        (lambda data: data + b"\n", "grown"),
        (lambda data: b"", "no saved program"),
        (lambda data: COUNTER.encode(), "no saved program"),
    ],
)
def test_a_damaged_file_is_named(saved, tmp_path, damage, message):
    (path := tmp_path / "bad.eqsat").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(eqsat.Error, match=f"bad.eqsat: .*{message}"):
        eqsat.load_compiled(path)


@pytest.mark.parametrize(
    ("made_for", "message"),
    [
        ({"features": ("avx1024",)}, "a CPU with avx1024, which this one lacks"),
        ({"machine": "riscv64-unknown-linux-gnu"}, "riscv64-unknown-linux-gnu, and this machine"),
    ],
)
def test_code_for_another_cpu_is_refused(made_for, message, saved, tmp_path):
    run = eqsat.load_compiled(saved)
    assert run.body.binary.features == jit.host().enabled
    run.body.binary = run.body.binary._replace(**made_for)
    run.save(tmp_path / "other.eqsat")
    with pytest.raises(eqsat.Error, match=f"other.eqsat: it was compiled for {message}"):
        eqsat.load_compiled(tmp_path / "other.eqsat")


def test_saving_over_a_loaded_file_leaves_its_function_whole(saved, tmp_path):
    (path := tmp_path / "f.eqsat").write_bytes(saved.read_bytes())
    run = eqsat.load_compiled(path)
    compiled(np.negative, X).save(path)
    np.testing.assert_allclose(run(X), layer(X), atol=1e-5)
    assert os.listdir(tmp_path) == ["f.eqsat"]


def test_the_command_line_runs_a_saved_program(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", X)
    assert main(["run", str(saved), "--inputs", "in.npz", "-o", "out.npz"]) == 0
    np.testing.assert_allclose(np.load("out.npz")["out0"], layer(X), atol=1e-5)
    assert main(["run", str(saved), "--numerics", "fast"]) == main(["opt", str(saved)]) == 2
    said = capsys.readouterr().err
    assert "--numerics does not apply" in said and "use `eqsat run`" in said


@pytest.mark.skipif(not jit.triple().startswith("x86_64-unknown-linux"), reason="it is x86 code")
def test_version_1_still_runs():
    run = eqsat.load_compiled(Path(__file__).parents[1] / "stored" / "program.eqsat")
    x = rng.normal(size=(300, 8)).astype(np.float32)
    wanted = x
    for _ in range(3):
        wanted = np.tanh(np.sort(wanted, axis=1) @ (np.arange(64).reshape(8, 8) / 64))
    np.testing.assert_allclose(run(x), wanted, atol=1e-4)
