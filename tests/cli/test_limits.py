"""The command line past each kind of limit, in a process whose memory is capped."""

import subprocess
import sys

import pytest

CAPPED = """
import os, resource, sys
from eqsat.cli import main
os.environ["JAX_PLATFORMS"] = "cpu"  # The cap does not hold for a GPU.
resource.setrlimit(resource.RLIMIT_DATA, (16 << 30, 16 << 30))
sys.exit(main(sys.argv[1:]))
"""
HUGE = "tensor<100000x100000xf32>"
CONSTANT = f"%c = arith.constant dense<1.0> : {HUGE}\n%y = math.exp %c : {HUGE}"
TEMPORARY = f"""
%z = arith.constant dense<0.0> : {HUGE}
%m = linalg.matmul ins(%a, %b : tensor<100000x8xf32>, tensor<8x100000xf32>)
    outs(%z : {HUGE}) -> {HUGE}
%n = linalg.matmul ins(%m, %m : {HUGE}, {HUGE}) outs(%z : {HUGE}) -> {HUGE}
%y = tensor.extract %n[%i, %i] : {HUGE}"""
OVERFLOW = f"%y = tensor.splat %v : tensor<{2**62}x{2**62}xf32>"


def capped(*args):
    command = [sys.executable, "-c", CAPPED, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("command", ["opt", "extract"])
def test_a_file_past_the_limit_is_not_read(command, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate((4 << 30) + 1)
    done = capped(command, file.name)
    assert done.returncode == 2 and "larger than the limit of 4 GiB" in done.stderr


@pytest.mark.parametrize("command", ["opt", "plan"])
def test_a_huge_constant_is_optimized_without_being_made(command, tmp_path):
    (tmp_path / "in.mlir").write_text(CONSTANT)
    done = capped(command, tmp_path / "in.mlir")
    assert done.returncode == 0 and done.stdout


@pytest.mark.parametrize("backend", ["native", "jax"])
@pytest.mark.parametrize(
    "text", [CONSTANT, TEMPORARY, OVERFLOW], ids=["constant", "temporary", "overflow"]
)
def test_a_run_that_cannot_allocate_is_refused(backend, text, tmp_path):
    if backend == "jax":
        pytest.importorskip("jax")
    (tmp_path / "in.mlir").write_text(text)
    done = capped("run", tmp_path / "in.mlir", "--rules", "none", "--backend", backend)
    assert done.returncode == 2 and "needs more memory than there is" in done.stderr
