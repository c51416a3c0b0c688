"""The report's figures for the input op by op, and for the MLIR."""

import pickle

import numpy as np

import eqsat
from eqsat.extraction import CostModel
from tests.schedule.programs import mlp, traced

ROWS, COLUMNS = 64, 256
BYTES = 4 * ROWS * COLUMNS


def report_of(function, **options):
    return eqsat.jit(function, **options).optimize(np.ones((ROWS, COLUMNS), np.float32)).report


def test_each_op_but_a_view_is_a_kernel_that_stores_its_result():
    report = report_of(lambda x: np.exp(np.pad(np.tanh(x).T, ((0, COLUMNS), (0, 0)))))
    writes = [kernel.writes for kernel in report.op_by_op.kernels]
    assert writes == [["64x256xf32"], ["512x64xf32"], ["512x64xf32"]]
    assert len(report.before.kernels) == 1
    assert report.op_by_op.temporary_bytes == BYTES + 2 * BYTES


def test_ops_that_could_share_their_loops_do_not():
    report = report_of(lambda x: x / x.sum(1, keepdims=True))
    assert (len(report.op_by_op.kernels), len(report.before.kernels)) == (2, 1)


def test_the_partial_results_of_two_reductions_share_no_kernel():
    x = np.ones(1 << 20, np.float32)
    report = eqsat.jit(lambda x: (x.sum(), x.max())).optimize(x).report
    assert [len(kernel.writes) for kernel in report.op_by_op.kernels] == [1] * 4


def test_a_slice_saves_arithmetic_by_fusion_and_memory_in_the_mlir_by_a_rule():
    report = report_of(lambda x: (x * x)[:1])
    assert (report.op_by_op.flops, report.before.flops) == (ROWS * COLUMNS, COLUMNS)
    data = report.to_json()
    written = [data[side]["bytes_written"] for side in ("mlir_before", "mlir_after")]
    assert written == [BYTES, BYTES // ROWS]
    assert "memory written 65.5 kB 1.02 kB 64x less" in " ".join(str(report).split())


def test_the_founding_rules_remove_unit_loops_and_reshapes(examples):
    report = eqsat.optimize(eqsat.load(examples / "unit_dim_globals.mlir")).report
    assert report.mlir_before.unit_loops > report.mlir_after.unit_loops == 0
    report = eqsat.optimize(eqsat.load(examples / "pad_collapse.mlir")).report
    assert report.mlir_before.reshapes_between_ops > report.mlir_after.reshapes_between_ops == 0


def test_bytes_of_a_dynamic_size_are_unknown():
    program = eqsat.parse("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = arith.mulf %x, %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }""")
    report = eqsat.optimize(program).report
    assert report.op_by_op.bytes_moved is report.mlir_after.bytes_written is None


def test_a_front_prices_the_ops_by_its_first_cost():
    for result in eqsat.frontier(traced(mlp), ("flops", "memory")):
        assert result.report.op_by_op.cost == result.report.op_by_op.flops


def test_a_report_pickles_without_its_cost_model():
    class Launches(CostModel):
        def cost(self, work):
            return work.launches

    report = report_of(lambda x: np.exp(np.tanh(x)), cost=Launches())
    assert pickle.loads(pickle.dumps(report)).op_by_op.cost == 2
