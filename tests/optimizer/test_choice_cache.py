"""A second `optimize` of a large program reads its choice from the disk cache."""

import numpy as np
import pytest

import eqsat
from eqsat.dsl import Box, DType, Parameter, Slice, Span, TensorType, constant
from eqsat.extraction import program_of
from eqsat.optimizer import api, choice_cache, figures

SIZE = 5000  # A constant this large is known by its name.


@pytest.fixture
def searches(monkeypatch, tmp_path):
    """Grows by one with each saturation."""
    monkeypatch.setenv("EQSAT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(choice_cache, "SMALLEST", 1)
    calls, saturate = [], api.saturate
    monkeypatch.setattr(api, "saturate", lambda *a, **k: calls.append(a) or saturate(*a, **k))
    return calls


def sliced_sum(weight):
    x = Parameter("arg0", TensorType((SIZE,), DType.f32))
    weights = constant(np.full(SIZE, weight, np.float32), name="weights")
    return program_of(Slice(x + weights, Box([Span(3, 4)])))


def test_the_second_call_gives_the_same_result_without_searching(searches):
    first, second = (eqsat.optimize(sliced_sum(2), "slice") for _ in range(2))
    assert len(searches) == 1
    assert second.program.to_mlir() == first.program.to_mlir()
    assert second.report.rules_used == first.report.rules_used == {"slice_of_generic": 1}
    assert second.egraph.node_count == first.egraph.node_count
    assert list(second.compile()(np.arange(SIZE, dtype=np.float32))) == [5, 6, 7, 8]


def test_a_stored_choice_is_planned_op_by_op_only_when_asked(searches, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(figures, "Lowering", lambda graph: pytest.fail("planned op by op"))
        first, second = (eqsat.optimize(sliced_sum(2), "slice") for _ in range(2))
    assert len(searches) == 1
    assert first.report.op_by_op.flops == second.report.op_by_op.flops == SIZE


def test_whatever_could_change_the_choice_is_in_the_key(searches, monkeypatch):
    eqsat.optimize(sliced_sum(2), "slice")
    eqsat.optimize(sliced_sum(3), "slice")
    eqsat.optimize(sliced_sum(2), "pad")
    eqsat.optimize(sliced_sum(2), "slice", "fast")
    eqsat.optimize(sliced_sum(2), "slice", cost="ops")
    eqsat.optimize(sliced_sum(2), "slice", extractor="tree")
    eqsat.optimize(sliced_sum(2), "slice", node_limit=1)
    eqsat.optimize(sliced_sum(2), "slice", prefer="slice_of_generic")
    monkeypatch.setattr(choice_cache, "version", lambda package: "another")
    eqsat.optimize(sliced_sum(2), "slice")
    assert len(searches) == 9


def test_what_might_not_repeat_is_not_kept(searches, examples, tmp_path):
    for options in [
        {"cache": False},
        {"time_limit": 0},
        {"cost": str(examples / "cost_model.py")},
        {"rules": examples / "custom_rule.py"},
    ]:
        eqsat.optimize(sliced_sum(2), **{"rules": "slice", **options})
    assert not (tmp_path / "cache").exists()


def test_programs_that_list_alike_are_not_confused(searches, monkeypatch):
    monkeypatch.setattr(choice_cache, "listing", lambda roots: "")
    x = Parameter("arg0", TensorType((2,), DType.f32))
    eqsat.optimize(program_of(x + x), "none")
    result = eqsat.optimize(program_of(x * x), "none")
    assert list(eqsat.evaluate(result.program, np.float32([3, 4]))) == [9, 16]
