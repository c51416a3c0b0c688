"""The calling convention: what a compiled function takes, checks, and leaves alone."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import eqsat
from tests.differential.checks import fenced

every_backend = pytest.mark.parametrize("backend", ["native", "numpy", "reference"])
LAYER = """
func.func @main(%x: tensor<?x40xf32>, %w: tensor<40x40xf32>)
    -> (tensor<?x40xf32>, tensor<?x40xf32>, tensor<?x40xf32>) {
  %y = linalg.matmul ins(%x, %w : tensor<?x40xf32>, tensor<40x40xf32>)
      outs(%x : tensor<?x40xf32>) -> tensor<?x40xf32>
  %z = linalg.matmul ins(%y, %w : tensor<?x40xf32>, tensor<40x40xf32>)
      outs(%y : tensor<?x40xf32>) -> tensor<?x40xf32>
  return %z, %z, %x : tensor<?x40xf32>, tensor<?x40xf32>, tensor<?x40xf32>
}"""
LOOKUP = """
func.func @main(%table: tensor<?xf32>, %at: tensor<?xi64>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %at, %c0 : tensor<?xi64>
  %y = tensor.generate %n {
  ^bb0(%i: index):
    %k = tensor.extract %at[%i] : tensor<?xi64>
    %j = arith.index_cast %k : i64 to index
    %v = tensor.extract %table[%j] : tensor<?xf32>
    tensor.yield %v : f32
  } : tensor<?xf32>
  return %y : tensor<?xf32>
}"""
MOVE = """
func.func @main(%x: tensor<8xi32>, %from: index, %n: index, %to: tensor<index>) -> tensor<8xi32> {
  %part = tensor.extract_slice %x[%from] [%n] [2] : tensor<8xi32> to tensor<?xi32>
  %at = tensor.extract %to[] : tensor<index>
  %y = tensor.insert_slice %part into %x[%at] [%n] [1] : tensor<?xi32> into tensor<8xi32>
  return %y : tensor<8xi32>
}"""
DIVIDE = """
func.func @main(%a: tensor<?xi32>, %b: tensor<?xi32>) -> tensor<?xi32> {
  %q = arith.OP %a, %b : tensor<?xi32>
  %zero = arith.constant 0 : i32
  %y = tensor.pad %q low[1] high[2] {
  ^bb0(%i: index):
    tensor.yield %zero : i32
  } : tensor<?xi32> to tensor<?xi32>
  return %y : tensor<?xi32>
}"""
SPLAT = """
func.func @main(%n: index, %v: f32) -> tensor<?x?xf32> {
  %y = tensor.splat %v[%n, %n] : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""


@cache
def optimized(text):
    return eqsat.optimize(eqsat.parse(text), extractor="greedy")


@cache
def compiled(text, backend):
    return optimized(text).compile(backend, threads=2)


def small(*shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def layer(x, w):
    y = x + x @ w
    return y + y @ w


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "Fortran": np.asfortranarray,
    "read-only": lambda x: fenced(x, at_end=True),
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(">f4"),
    "a subclass": lambda x: x.view(np.recarray),
}


@every_backend
def test_any_layout_gives_the_same_result(backend):
    run, x, w = compiled(LAYER, backend), small(40, 40), small(40, 40, seed=1)
    for name, change in LAYOUTS.items():
        np.testing.assert_array_equal(run(change(x), change(w))[0], layer(x, w), name)
    repeated = np.broadcast_to(x[0], x.shape)
    for a, b in [(x, x), (x, x.T), (repeated, x), (x[:0], w)]:
        np.testing.assert_array_equal(run(a, b)[0], layer(a, b))


@every_backend
def test_results_alias_nothing(backend):
    run, x, w = compiled(LAYER, backend), small(5, 40), small(40, 40)
    first = run(x, w)
    arrays = [x, w, *first, *run(x + 1, w)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert all(y.flags.writeable for y in first)
    np.testing.assert_array_equal(x, small(5, 40))
    np.testing.assert_array_equal(first[0], layer(x, w))


@every_backend
def test_a_wrong_argument_is_named(backend):
    run, x, w = compiled(LAYER, backend), small(5, 40), small(40, 40)
    for args, message in [
        ((x, w.astype(np.float64)), r"arg1.*40x40xf32.*float64"),
        ((x[:, 1:], w), r"arg0.*\(5, 39\)"),
        ((x[0], w), r"arg0.*\(40,\)"),
        ((x, "w"), "arg1"),
        ((None, w), "arg0"),
        (([[1.0], []], w), "arg0"),
        ((x,), "takes 2 arguments, not 1"),
    ]:
        with pytest.raises(eqsat.Error, match=message):
            run(*args)


@every_backend
def test_an_index_from_data_is_checked(backend):
    run, table = compiled(LOOKUP, backend), fenced(small(7), at_end=True)
    good = np.arange(100_003) % 7
    for position, bad in [(0, -1), (50_000, 7), (-1, 2**62), (-1, -(2**63)), (3, 2**32)]:
        at = good.copy()
        at[position] = bad
        with pytest.raises(eqsat.Error, match="out of bounds"):
            run(table, at)
        np.testing.assert_array_equal(run(table, good), table[good])
    with pytest.raises(eqsat.Error, match="out of bounds"):
        run(table[:0], good[:1])
    assert run(table[:0], good[:0]).shape == (0,)


@every_backend
def test_dynamic_slices_are_checked(backend):
    run, x = compiled(MOVE, backend), fenced(np.arange(8, dtype=np.int32), at_end=True)
    assert run(x, 3, np.array(3, np.int32), np.array(5)).tolist() == [0, 1, 2, 3, 4, 3, 5, 7]
    outside = [(-1, 1, 0), (4, 3, 0), (0, -1, 0), (0, 2, 7), (0, 2, -1), (2**63 - 1, 2, 0)]
    outside += [(0, 2, 2**63 - 1), (0, 2, -(2**63)), (0, 2**62, 0), (2**64, 1, 0), (0.5, 1, 0)]
    for start, size, to in outside:
        with pytest.raises(eqsat.Error):
            run(x, start, size, np.array(to))


@every_backend
@pytest.mark.parametrize("op", ["divsi", "remui"])
def test_division_by_zero_is_an_error_but_padding_is_not(backend, op):
    run, b = compiled(DIVIDE.replace("OP", op), backend), np.arange(11, dtype=np.int32)[::-1]
    with pytest.raises(eqsat.Error, match="division by zero"):
        run(b, b)
    assert run(b[:10] * 3, b[:10]).tolist() == [0, *[3 * (op == "divsi")] * 10, 0, 0]
    with pytest.raises(eqsat.Error, match="do not agree"):
        run(b[:3], b[:4])


@every_backend
def test_a_result_too_large_to_allocate_is_an_error(backend):
    run = compiled(SPLAT, backend)
    for n in (2**23, 2**31, 2**32, 2**62):
        with pytest.raises(eqsat.Error, match="memory"):
            run(n, 1.0)
    assert run(2, 1.5).tolist() == [[1.5, 1.5]] * 2


def test_threads_can_share_one_function():
    run, w = compiled(LAYER, "native"), small(40, 40)
    inputs = [small(100 + 300 * (k % 3), 40, seed=k) for k in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, results in zip(inputs, pool.map(lambda x: run(x, w), inputs)):
            np.testing.assert_array_equal(results[0], layer(x, w))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_call_it():
    script = f"""
import os, numpy as np, eqsat
run = eqsat.optimize(eqsat.parse({LAYER!r}), "none").compile("native", threads=2)
def is_right():
    return (run(np.ones((3000, 40), "f4"), np.ones((40, 40), "f4"))[0] == 41 * 41).all()
assert is_right()
if (child := os.fork()) == 0:
    os._exit(0 if is_right() else 1)
assert os.waitpid(child, 0)[1] == 0 and is_right()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_damaged_cache_entry_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(tmp_path))
    optimized(SPLAT).compile("native")
    entry = min(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-40], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]):
        entry.write_bytes(damaged)
        assert optimized(SPLAT).compile("native")(1, 2.0).tolist() == [[2.0]]
        assert entry.read_bytes() == whole
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(entry / "not a folder"))
    assert optimized(SPLAT).compile("native")(1, 2.0).tolist() == [[2.0]]


@every_backend
def test_odd_names_stay_text(backend):
    odd = r"é\"'''\\ {0} %s (x) ;#\0A1/0"
    text = f"""
util.global private @"g{odd}" = dense<[1, 2]> : tensor<2xi32>
func.func @"{odd}"(%x: tensor<?xi32>, %n: index) -> tensor<2xi32> {{
  %g = util.global.load @"g{odd}" : tensor<2xi32>
  %part = tensor.extract_slice %x[%n] [2] [1] : tensor<?xi32> to tensor<2xi32>
  %y = linalg.map ins(%part, %g : tensor<2xi32>, tensor<2xi32>) outs(%g : tensor<2xi32>)
    (%a: i32, %b: i32, %out: i32) {{
      %ok = arith.cmpi sge, %a, %b : i32
      cf.assert %ok, "{odd}"
      %d = arith.subi %a, %b : i32
      linalg.yield %d : i32
    }}
  return %y : tensor<2xi32>
}}"""
    run, x = compiled(optimized(text).program.to_mlir(), backend), np.array([0, 5, 9], np.int32)
    assert run(x, 1).tolist() == [4, 7]
    with pytest.raises(eqsat.Error) as caught:
        run(x, 0)
    assert str(caught.value).endswith("é\"'''\\ {0} %s (x) ;#\n1/0")
