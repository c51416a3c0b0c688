"""MLIR is written in forms that `iree-compile` can take."""

from pathlib import Path

import numpy as np
import pytest
from iree.compiler import compile_str

import eqsat
from eqsat.benchmark.contestants import IREE_FOR_HOST
from tests.differential.in_iree import run_in_iree

LOOKUP = """
  #each = affine_map<(i) -> (i)>
  func.func @main(%x: tensor<2x2xi64>) -> tensor<4xi64> {
    %flat = tensor.collapse_shape %x [[0, 1]] : tensor<2x2xi64> into tensor<4xi64>
    %table = arith.constant dense<[2, 0, 0, 3]> : tensor<4xindex>
    %y = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
        ins(%flat, %table : tensor<4xi64>, tensor<4xindex>) outs(%flat : tensor<4xi64>) {
      ^bb0(%own: i64, %at: index, %out: i64):
        %other = tensor.extract %flat[%at] : tensor<4xi64>
        %sum = arith.addi %own, %other : i64
        linalg.yield %sum : i64
    } -> tensor<4xi64>
    return %y : tensor<4xi64>
  }"""


def test_a_constant_table_of_indices():
    pytest.importorskip("iree.runtime")
    written = eqsat.parse(LOOKUP).to_mlir()
    assert "xindex>" not in written
    assert run_in_iree(written, [np.int64([[1, 20], [300, 4000]])])[0].tolist() == [
        301,
        21,
        301,
        8000,
    ]


def test_the_unit_dims_of_a_global_go_though_they_cost_us_nothing():
    program = eqsat.load(Path(__file__).parents[2] / "examples" / "unit_dim_globals.mlir")
    assert "unit_dims_of_global" in eqsat.optimize(program, cost="iree").report.rules_used


def test_a_softmax_is_not_in_the_form_that_iree_raises():
    def softmax(x):
        terms = np.exp(x - x.max(1, keepdims=True))
        return terms / terms.sum(1, keepdims=True)

    written = eqsat.jit(softmax).optimize(np.ones((4, 8), "f4")).program.to_mlir()
    [op] = (op for op in written.split("linalg.generic") if "math.exp" in op)
    assert "arith.subf" in op


@pytest.mark.parametrize("step", [1, 2])
def test_a_product_reads_its_columns_second_and_without_a_stride(step):
    pytest.importorskip("iree.runtime")

    def mixed(image, weights):
        return np.einsum("chw,fc->fhw", image[:, ::step, ::step], weights)

    args = [np.random.default_rng(0).random(shape, "f4") for shape in [(3, 8, 8), (5, 3)]]
    written = eqsat.jit(mixed, rules="none").optimize(*args).program.to_mlir()
    [product] = (line for line in written.splitlines() if '"reduction"' in line)
    assert f"tensor<5x3xf32>, tensor<3x{8 // step}x{8 // step}xf32>" in product
    assert "extract_slice" not in written
    np.testing.assert_allclose(run_in_iree(written, args)[0], mixed(*args), rtol=1e-5)


def test_a_norm_keeps_its_wide_sums_so_that_o3_compiles_it():
    def norm(x, y, z):
        whole = x + y + z
        wide = whole.astype("f8")
        centred = wide - wide.mean(1, keepdims=True)
        variance = (centred * centred).mean(1, keepdims=True).astype("f4")
        return centred.astype("f4") / np.sqrt(variance + np.float32(1e-5)), whole

    args = [np.ones((1024, 640), "f4")] * 3
    egraph = eqsat.jit(norm, numerics="fast").optimize(*args).egraph
    assert "narrow_sum" in eqsat.extract(egraph).report.rules_used
    written = eqsat.extract(egraph, "iree").program.to_mlir()
    assert compile_str(written, extra_args=[*IREE_FOR_HOST, "--iree-opt-level=O3"])
