"""The files that `eqsat run` and `eqsat opt` read and write."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from eqsat import Error
from eqsat.checking.compare import compare
from eqsat.cli import main
from eqsat.support.output import write_atomically

SUBTRACT = """
func.func @main(%a: tensor<3xf32>, %b: tensor<3xf32>) -> tensor<3xf32> {
  %c = arith.subf %a, %b : tensor<3xf32>
  return %c : tensor<3xf32>
}"""
A, B = np.array([5, 7, 9], np.float32), np.array([1, 2, 3], np.float32)
SPEC = [
    {"shape": [3], "dtype": "float32", "fill": {"normal": 2, "mean": 1}},
    {"shape": [3], "dtype": "float32", "fill": {"integers": [0, 9]}},
]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a program on an inputs file. Gives its result, or its message if the status is 2."""
    monkeypatch.chdir(tmp_path)

    def run(inputs, text=SUBTRACT):
        Path("my model.mlir").write_text(text)
        options = ["--inputs", inputs] if inputs else []
        status = main(["run", "my model.mlir", "--rules", "none", "-o", "out.npz", *options])
        assert status in (0, 2)
        return capsys.readouterr().err if status else np.load("out.npz")["out0"]

    return run


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_are_found_by_name_or_by_position(run, save):
    save("named.npz", arg1=B, arg0=A, out0=B)
    save("in order.npz", A, B)
    assert run("named.npz").tolist() == run("in order.npz").tolist() == [4, 5, 6]


def test_bf16_survives_an_archive(run):
    np.savez("in.npz", *(x.astype(ml_dtypes.bfloat16) for x in (A, B)))
    saved = run("in.npz", SUBTRACT.replace("f32", "bf16"))
    assert saved.view(ml_dtypes.bfloat16).tolist() == [4, 5, 6]


class Unpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_an_archive_is_never_unpickled(run):
    np.savez("in.npz", np.array([Unpickled()]), B)
    assert "in.npz" in run("in.npz")
    assert not Path("unpickled").exists()


def test_a_bad_archive_is_explained(run):
    np.savez("other.npz", x=A, y=B)
    assert "no array called arg0. It has: x, y" in run("other.npz")
    np.savez("many.npz", A, B, B)
    assert "more arrays than the 2" in run("many.npz")
    np.savez("wide.npz", A, B.astype(np.float64))
    assert "arg1" in run("wide.npz")
    np.save("one.npy", A)
    assert "np.savez" in run("one.npy")
    np.savez_compressed("damaged.npz", np.arange(999), B)
    data = Path("damaged.npz").read_bytes()
    Path("damaged.npz").write_bytes(data[:70] + b"\xff" * 20 + data[90:])
    assert "damaged.npz" in run("damaged.npz")
    assert "cannot read missing.npz" in run("missing.npz")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_is_drawn_in_order_from_one_generator(run, encoding):
    Path("spec.json").write_text(json.dumps({"args": SPEC}, indent=1), encoding, newline="\r\n")
    rng = np.random.default_rng(0)
    a, b = rng.normal(1, 2, 3).astype(np.float32), rng.integers(0, 9, 3).astype(np.float32)
    np.testing.assert_array_equal(run("spec.json"), a - b)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fill": {"uniform": [1]}}, "arg1"),
        ({"fill": {"zeros": True}}, "normal, uniform, integers or ones"),
        ({"fill": {"ones": False}}, "normal, uniform, integers or ones"),
        ({"fill": {"normal": 1, "maen": 5}}, "maen"),
        ({"fill": {"normal": 1, "uniform": [0, 1]}}, "arg1"),
        ({"fill": "normal"}, "arg1"),
        ({"dtype": "float"}, "float64"),
        ({"dtype": "real"}, "real"),
        ({"shape": [-3]}, "arg1"),
        ({"shape": None}, "arg1"),
        ({"shape": [3.0]}, "arg1: a shape is a list of integers, such as [2, 3], not [3.0]"),
        ({"fill": {"normal": float("nan")}}, 'cannot be {"normal": NaN}'),
        ({"fill": {"normal": 1, "mean": None}}, '"mean": null'),
        ({"shape": [8_000_000] * 2}, "spec.json: cannot draw arg1: Unable to allocate"),
    ],
)
def test_a_bad_spec_is_explained(run, change, message):
    Path("spec.json").write_text(json.dumps({"args": [SPEC[0], SPEC[1] | change]}))
    assert message in run("spec.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "not JSON: it is empty"),
        ('{"args":\n// two\n[]}', "spec.json:2:1: not JSON"),
        ('{"args": [3]}', "arg0 must be an object"),
        pytest.param("[" * 100_000, "spec.json: it is nested too deeply", id="deep"),
    ],
)
def test_a_file_that_is_no_spec_is_explained(run, text, message):
    Path("spec.json").write_text(text)
    assert message in run("spec.json")


def test_a_result_too_large_to_allocate_leaves_the_old_output(run):
    Path("out.npz").write_text("old")
    kind = "tensor<8000000x8000000xf32>"
    text = f"""func.func @main(%v: f32) -> {kind} {{
      %y = tensor.splat %v : {kind}
      return %y : {kind}
    }}"""
    assert "memory" in run(None, text)
    assert Path("out.npz").read_text() == "old"


def test_arguments_too_large_to_draw_are_refused(run):
    assert "memory" in run(None, SUBTRACT.replace("3x", "4000000000x4000000000x"))


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    resource = pytest.importorskip("resource")
    path, limits = tmp_path / "out", resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_text("old")
    with pytest.raises(Error, match="cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            write_atomically(path, bytes(2 << 20))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_a_replaced_file_keeps_its_links_and_permissions(tmp_path):
    path, link = tmp_path / "out", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    write_atomically(link, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == (
        "new",
        0o600,
        True,
    )


def test_the_output_does_not_depend_on_the_hash_seed():
    script = """
from random import Random
import eqsat
from tests.differential.builder import PROFILES
from tests.differential.programs import build
programs = [eqsat.load(f"examples/{name}.mlir") for name in ("pad_collapse", "dynamic_unit_dim")]
for number in range(3):
    builder, results = build(Random(number), PROFILES["small"])
    programs.append(eqsat.parse(builder.case(results).text))
for program in programs:
    print(eqsat.optimize(program).program.to_mlir())
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "12"
    )
    assert first == second and first.count(b"module {") == 5


def test_a_check_sees_each_kind_of_difference():
    x = np.array([100, 1, np.nan, np.inf], np.float32)
    assert compare(x + np.float32(0.005), x).agrees
    assert not compare(x + np.float32(0.005), x, tolerance=1e-6).agrees
    for k, wrong in [(1, 1.02), (1, np.nan), (2, 0), (3, -np.inf), (3, 3e38)]:
        assert not compare(np.where(np.arange(4) == k, np.float32(wrong), x), x).agrees
    assert not compare(x[:3], x).agrees and not compare(x.astype(np.float64), x).agrees
    assert not compare(np.array([2**62 + 1]), np.array([2**62])).agrees
