"""What the rule library does to whole exported models."""

import json
import math

import pytest

import eqsat
from eqsat.dsl import Contract, DType, Gather, Generic, Window, sizes
from eqsat.formats.arguments import read_inputs
from eqsat.ir.tensor import walk


def load(shared, name):
    return eqsat.load(shared / "programs" / "models" / f"{name}.mlir")


def with_weights(shared, name):
    program, spec = load(shared, name), shared / "programs" / "models" / f"{name}.json"
    args, first = read_inputs(str(spec), program), json.loads(spec.read_text())["weights_from"]
    return program.bind(dict(enumerate(args[first:], first)))


def optimized(program, rules="default", numerics="strict"):
    result = eqsat.optimize(program, rules, numerics, extractor="greedy", time_limit=math.inf)
    assert result.report.stop_reason == "saturated"
    return result


def ops(program, kind):
    return [x for x in walk(program.roots) if isinstance(x, kind)]


def gigaflops(program):
    return sum(2 * math.prod(x.extents) for x in ops(program, Contract)) / 1e9


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("gpt2_last_token", 12.78, 9.85), ("bert_minilm", 2.87, 2.50), ("vit_tiny", 2.51, 2.36)],
)
def test_the_kept_token_shrinks_the_last_layer_in_the_mlir(shared, name, before, after):
    program = load(shared, name)
    assert gigaflops(program) == pytest.approx(before, abs=0.005)
    assert gigaflops(eqsat.parse(optimized(program).program.to_mlir())) <= after


def test_under_fast_one_query_makes_no_keys_and_norms_are_f32(shared):
    program = optimized(load(shared, "bert_minilm"), numerics="fast").program
    # Of five whole layers, each has four 384x384 projections of 128 tokens. The last has none.
    assert sum(sorted(x.extents) == [128, 384, 384] for x in ops(program, Contract)) == 5 * 4
    assert not [x for x in walk(program.roots) if x.dtype is DType.f64]


def test_group_norm_needs_no_gather_and_upsampling_is_a_map(shared):
    program = optimized(load(shared, "vae_decoder")).program
    assert not ops(program, Gather)
    dividing = [x for x in ops(program, Window) if any(map(sizes.calls, x.mapping.index))]
    assert [str(x.mapping.index) for x in dividing] == ["(d0, (d1 // 2), (d2 // 2))"] * 3


def test_batch_norm_folds_into_bound_weights(shared):
    program = optimized(with_weights(shared, "resnet18"), numerics="fast").program
    [image] = program.entry.parameters
    per_call = {image}
    for x in walk(program.roots):
        if not per_call.isdisjoint(x.operands):
            per_call.add(x)
    steps = [s.op for x in per_call if isinstance(x, Generic) and x.rank > 1 for s in x.body.steps]
    assert "addf" in steps and "mulf" not in steps
