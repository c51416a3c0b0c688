"""Native code links on any CPU, stays inside its buffers, and gives its memory back."""

import ctypes
import gc
import subprocess
import sys
import threading
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest

import eqsat
from eqsat.dsl import IndexMap, Window, sizes
from eqsat.ir.index_limits import OverflowCheck
from eqsat.ir.primitives import ProgramError
from eqsat.runtime import jit, workspace
from tests.targets import on_target


@pytest.fixture
def oldest_cpu():
    """x86-64 as it first was: no F16C, FMA or rounding instructions."""
    if "sse2" not in jit.host().features:
        pytest.skip("needs an x86-64 machine")
    with (
        patch.object(jit, "host", lambda: jit.Host("x86-64", "")),
        on_target(vector_bits=128, registers=16),
    ):
        yield


def assert_same_bits(actual, wanted):
    bits = f"u{wanted.itemsize}"
    assert actual.dtype == wanted.dtype
    assert ((actual.view(bits) == wanted.view(bits)) | (np.isnan(actual) & np.isnan(wanted))).all()


@np.errstate(all="ignore")
def test_f16_is_exact_without_f16c(oldest_cpu):
    def convert(every, near):
        wide = every.astype(np.float32), every.astype(np.float64)
        narrow = near.astype(np.float16), (near.astype(np.float64) * 1.0000001).astype(np.float16)
        return *wide, *narrow, every * every[::-1] + every, np.floor(near), np.rint(every)

    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    # Every tie between two f16 values, and its neighbours.
    ties = (every[:-1].astype(np.float32) + every[1:]) / 2
    ties = np.append(ties, np.float32([65520, -65520, 1e9, 1e-20, 1e-45]))
    near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    for actual, wanted in zip(eqsat.jit(convert)(every, near), convert(every, near), strict=True):
        assert_same_bits(actual, wanted)


def test_a_missing_symbol_is_an_error_before_anything_runs(capfd):
    text = "declare void @nowhere()\ndefine void @f() {\ncall void @nowhere()\nret void\n}"
    with pytest.raises(eqsat.Error, match="cannot be linked"):
        jit.Library([jit.object_of(text)], ["f"])
    assert "nowhere" in capfd.readouterr().err


@pytest.mark.parametrize("length", [1, 5, 64])
@pytest.mark.parametrize(("step", "offset"), [(1, 1), (1, -1), (2, 0), (-1, -1), (0, 64)])
def test_the_checked_mode_catches_a_stray_load(length, step, offset):
    x = np.arange(length, dtype=np.float32)
    program = eqsat.jit(lambda x: -x).trace(x)
    [position] = sizes.positions((max(2, length),))
    stray = Window(
        program.entry.parameters[0], IndexMap((max(2, length),), (step * position + offset,))
    )
    run = eqsat.optimize(program.with_roots((stray,)), "none").compile(check_bounds=True)
    with pytest.raises(eqsat.Error, match="outside its buffer"):
        run(x)


def test_the_checked_mode_catches_a_stray_store():
    x = np.ones(40, np.float32)
    result = eqsat.jit(lambda x: -x).optimize(x)
    [[nest]] = (kernel.nests for kernel in result.plan.kernels)
    object.__setattr__(nest, "store", nest.store._replace(address=nest.store.address + 1))
    with pytest.raises(eqsat.Error, match="outside its buffer"):
        result.compile(check_bounds=True)(x)


def test_a_lane_beyond_the_end_loads_nothing_though_its_guard_holds():
    def function(x, y):
        return np.concatenate([y, np.broadcast_to(x[:, None], (12, 3)).reshape(-1)])

    x, y = np.arange(12, dtype=np.float32), np.ones(36, np.float32)
    run = eqsat.optimize(eqsat.jit(function).trace(x, y), "none").compile(check_bounds=True)
    np.testing.assert_array_equal(run(x, y), function(x, y))


def test_sizes_at_which_an_index_would_wrap_are_refused():
    n, m = sizes.symbol("n").expr, sizes.symbol("m").expr
    check = OverflowCheck([sizes.loop("i", n).expr * m * m]).check
    check({"n": 1000, "m": 1000})
    check({"n": 2, "m": 1 << 31})
    with pytest.raises(ProgramError, match="64 bits"):
        check({"n": 3, "m": 1 << 31})


def chained(x):
    return (y := np.tanh(x)) - y.T


def test_signatures_share_one_workspace():
    compiled, inputs = eqsat.jit(chained), [np.ones((n, n), np.float32) for n in range(700, 704)]
    workspace.idle.clear()
    tracemalloc.start()
    try:
        for x in [*inputs, *inputs]:
            assert not compiled(x).any()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        held = sum(t.size for t in tracemalloc.take_snapshot().filter_traces([arrays]).traces)
    finally:
        tracemalloc.stop()
    assert x.nbytes <= held < 2 * x.nbytes
    del compiled
    gc.collect()
    assert not workspace.idle


@pytest.mark.parametrize("lengths", [(300, 310), (50, 55)], ids=["borrowed", "their own"])
def test_calls_that_overlap_do_not_share_a_workspace(lengths):
    inputs = [np.random.default_rng(n).random((n, n), np.float32) for n in lengths * 2]
    compiled, errors = eqsat.jit(chained), []

    def call(x):
        errors.extend(abs(compiled(x) - chained(x)).max() for _ in range(30))

    threads = [threading.Thread(target=call, args=(x,)) for x in inputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 120 and max(errors) < 1e-6


def test_a_dropped_compilation_gives_its_memory_back():
    if not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc's count of the bytes in use")
    libc.mallinfo2.restype = type(
        "Info", (ctypes.Structure,), {"_fields_": [("n", ctypes.c_size_t * 10)]}
    )

    def in_use_after(lengths):
        for n in lengths:
            text = f"define i64 @f() {{\nret i64 {n}\n}}"
            assert jit.Library([jit.object_of(text)], ["f"]).address("f")
        gc.collect()
        return libc.mallinfo2().n[7]

    before = in_use_after(range(5))
    assert (in_use_after(range(5, 45)) - before) / 40 < 15_000


def test_an_egraph_is_freed_on_its_own_thread():
    script = """
import gc, threading
import eqsat
from eqsat.dsl import *

@rule(var("x", Tensor) + var("y", Tensor))
def broken():
    raise ValueError

program = eqsat.parse("%y = arith.addf %x, %w : tensor<4xf32>")
gc.disable()
for limits in {}, {"node_limit": 0}, {"time_limit": 0}:
    eqsat.optimize(program, **limits)
try:
    eqsat.optimize(program, [broken])
except eqsat.Error as error:
    kept = [error]
collector = threading.Thread(target=lambda: (kept.clear(), gc.collect()))
collector.start()
collector.join()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


LATE_THREAD = """
import threading, numpy as np, eqsat

def late():
    threading.main_thread().join()
    print(result.compile()(np.float32([1, 4])).tolist())

result = eqsat.optimize(eqsat.parse("%y = math.sqrt %x : tensor<2xf32>"))
threading.Thread(target=late).start()
"""


def test_a_thread_compiles_after_the_main_one_has_ended(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", LATE_THREAD]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout == "[1.0, 2.0]\n", done.stderr
