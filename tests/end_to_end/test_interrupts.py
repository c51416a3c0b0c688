"""Ctrl-C in code that is not Python's. Each piece of work would otherwise outlast its timeout."""

import subprocess
import sys

import pytest

CTRL_C = """
import signal

def ctrl_c_soon():
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
"""

NATIVE = """
import sys, numpy as np, eqsat

run = eqsat.optimize(eqsat.parse('''
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>,
                     affine_map<(i, j) -> (i)>],
    iterator_types = ["parallel", "reduction"]
  } ins(%x, %x : tensor<?xf32>, tensor<?xf32>) outs(%x : tensor<?xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %angle = math.atan2 %a, %b : f32
    %more = arith.addf %sum, %angle : f32
    linalg.yield %more : f32
  } -> tensor<?xf32>
  return %y : tensor<?xf32>
}'''), "none").compile("native", threads=int(sys.argv[1]))
x = np.arange(1, 300_000, dtype="f4")
try:
    ctrl_c_soon()
    run(x)
except KeyboardInterrupt:
    np.testing.assert_allclose(run(np.ones(500, "f4")), 1 + 500 * np.pi / 4, rtol=1e-5)
    print("interrupted")
"""

SET_COVER = """
import math, random
from importlib import import_module
from eqsat.extraction import Node, Problem, solve

model = import_module("eqsat_extract.ilp")._Model
make_integer = model.make_integer
model.make_integer = lambda self: (make_integer(self), ctrl_c_soon())
rng = random.Random(0)
nodes = [Node(k, (), rng.uniform(1, 2)) for k in range(200)]
nodes += [Node(k, (leaf,), 0.0) for k in range(200, 800) for leaf in rng.sample(range(200), 4)]
try:
    solve(Problem(nodes, 800, tuple(range(200, 800))), "ilp", math.inf)
except KeyboardInterrupt:
    print("interrupted")
"""


def output_of(script, *args):
    command = [sys.executable, "-c", CTRL_C + script, *args]
    return subprocess.check_output(command, text=True, timeout=120).strip()


@pytest.mark.parametrize("threads", "12")
def test_a_native_run_ends_and_can_be_called_again(threads):
    assert output_of(NATIVE, threads) == "interrupted"


STUCK_COMPILER = """
import ctypes
from eqsat.runtime import machine_code
from eqsat.cli import main

def spin_in_c(compilation):
    libc, lock = ctypes.CDLL(None), ctypes.byref(ctypes.c_int())
    libc.pthread_spin_init(lock, 0)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    while True:
        libc.pthread_spin_lock(lock)

signal.signal(signal.SIGVTALRM, signal.default_int_handler)
machine_code.Compilation.run = spin_in_c
main()
"""


def test_the_command_line_does_not_wait_for_the_compiler(examples, tmp_path, monkeypatch):
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(tmp_path))
    with pytest.raises(subprocess.CalledProcessError) as caught:
        output_of(STUCK_COMPILER, "run", examples / "split_reduction.mlir")
    assert caught.value.returncode == 130


def test_an_integer_program_ends():
    assert output_of(SET_COVER) == "interrupted"
