"""What iree-compile prints mid-pipeline, and what it makes of the MLIR that eqsat writes."""

import json
import os
import re

import numpy as np
import pytest
from iree.compiler import compile_str

import eqsat
from eqsat.formats.arguments import draw_from_spec
from tests.iree_oracle import FLAGS, compile_with_iree

ONWARD = "--compile-from=global-optimization"
long = pytest.mark.skipif(not os.environ.get("EQSAT_LONG_TESTS"), reason="set EQSAT_LONG_TESTS=1")

DYNAMIC = """func.func @main(%x: tensor<?x4xf32>, %i: tensor<i32>) -> tensor<?x2xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %k = tensor.extract %i[] : tensor<i32>
  %j = arith.index_cast %k : i32 to index
  %square = arith.mulf %x, %x : tensor<?x4xf32>
  %r = tensor.extract_slice %square[0, %j] [%n, 2] [1, 1] : tensor<?x4xf32> to tensor<?x2xf32>
  return %r : tensor<?x2xf32>
}"""


def dump(text, phase, *flags):
    options = [*FLAGS, f"--compile-to={phase}", *flags]
    return compile_str(text, extra_args=options).decode()


def optimized(program):
    return eqsat.optimize(program).program.to_mlir()


def model(shared, name):
    folder = shared / "programs" / "models"
    args = draw_from_spec(json.loads((folder / f"{name}.json").read_text())["args"])
    return folder / f"{name}.mlir", args, np.load(folder / f"{name}.expected.npy")


def assert_agrees(result, expected):
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= 5e-4 * np.abs(expected).max()


def test_wrappers_are_the_signature_and_are_written_back():
    program = eqsat.parse(dump(DYNAMIC, "global-optimization"))
    assert repr(program) == "<Program @main(tensor<?x4xf32>, tensor<i32>) -> (tensor<?x2xf32>)>"
    written = optimized(program)
    assert "(%arg0: !hal.buffer_view, %arg1: !hal.buffer_view) -> !hal.buffer_view" in written
    x, i = np.arange(12, dtype=np.float32).reshape(3, 4), np.array(1, np.int32)
    np.testing.assert_array_equal(eqsat.evaluate(program, x, i), x[:, 1:3] ** 2)
    np.testing.assert_array_equal(compile_with_iree(written, ONWARD)(x, i)[0], x[:, 1:3] ** 2)


def test_a_dump_is_written_without_concat_which_iree_no_longer_lowers():
    text = """util.func public @main(%view: !hal.buffer_view) -> !hal.buffer_view {
      %x = hal.tensor.import %view : !hal.buffer_view -> tensor<2x3xf32>
      %y = arith.negf %x : tensor<2x3xf32>
      %r = tensor.concat dim(1) %x, %y : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x6xf32>
      %out = hal.tensor.export %r : tensor<2x6xf32> -> !hal.buffer_view
      util.return %out : !hal.buffer_view
    }"""
    written, x = eqsat.parse(text).to_mlir(), np.arange(6, dtype=np.float32).reshape(2, 3)
    assert "tensor.concat" not in written
    np.testing.assert_array_equal(eqsat.evaluate(eqsat.parse(written), x), np.hstack([x, -x]))


def test_maps_that_iree_would_tile_wrongly_are_written_as_extracts():
    written = eqsat.parse("""
    %r = linalg.generic {iterator_types = ["parallel"], indexing_maps = [
        affine_map<(i) -> (999 - i)>, affine_map<(i) -> (i mod 7 + 3)>, affine_map<(i) -> (i)>]}
        ins(%x, %y : tensor<1000xi32>, tensor<10xi32>) outs(%x : tensor<1000xi32>) {
      ^bb0(%a: i32, %b: i32, %unused: i32):
        %sum = arith.addi %a, %b : i32
        linalg.yield %sum : i32
    } -> tensor<1000xi32>""").to_mlir()
    x, y = np.arange(1000, dtype=np.int32), np.arange(10, dtype=np.int32) ** 2
    np.testing.assert_array_equal(compile_with_iree(written)(x, y)[0], x[::-1] + y[x % 7 + 3])


@pytest.mark.parametrize("phase", ["dispatch-creation", "stream"])
def test_a_late_dump_is_refused_with_the_phase_to_dump(phase):
    with pytest.raises(eqsat.Error, match=r"past dispatch formation.*=global-optimization"):
        eqsat.parse(dump(DYNAMIC, phase))


def test_parameters_stay_symbolic():
    program = eqsat.parse("""
    util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
    util.func public @main() -> tensor<4xf32> {
      %w = util.global.load immutable @w : tensor<4xf32>
      %r = arith.addf %w, %w : tensor<4xf32>
      util.return %r : tensor<4xf32>
    }""")
    assert '@w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>' in optimized(program)
    with pytest.raises(eqsat.Error, match=r":2:5: .*flow\.parameter.* optimized but not run"):
        eqsat.evaluate(program)


def test_pad_collapse_goes_from_two_dispatches_to_one(shared):
    text = (shared / "programs/dumps/pad_collapse_regions.mlir").read_text()

    def dispatches(version):
        return len(re.findall(r"= flow\.dispatch @", dump(version, "flow", ONWARD)))

    assert (dispatches(text), dispatches(optimized(eqsat.parse(text)))) == (2, 1)


def test_the_llama_dump_runs(shared):
    _, args, expected = model(shared, "llama_block")
    program = eqsat.load(shared / "programs/dumps/llama_block_global_opt.mlir")
    assert_agrees(eqsat.evaluate(eqsat.parse(program.to_mlir()), *args), expected)


@long
def test_iree_compiles_onward_from_the_optimized_llama_dump(shared):
    _, args, expected = model(shared, "llama_block")
    written = optimized(eqsat.load(shared / "programs/dumps/llama_block_global_opt.mlir"))
    assert_agrees(compile_with_iree(written, ONWARD)(*args)[0], expected)


@long
def test_iree_agrees_on_the_optimized_pad_collapse_dump(shared):
    text = (shared / "programs/dumps/pad_collapse_regions.mlir").read_text()
    spec = json.loads((shared / "programs/core/pad_collapse.json").read_text())
    args, program = draw_from_spec(spec["args"]), eqsat.parse(text)
    [expected] = compile_with_iree(text, ONWARD)(*args)
    assert_agrees(compile_with_iree(optimized(program), ONWARD)(*args)[0], expected)
    assert_agrees(eqsat.optimize(program).compile()(*args), expected)


@pytest.mark.parametrize(
    "name",
    [
        "mlp_embedded_weights",
        *(
            pytest.param(name, marks=long)
            for name in (
                "bert_dynamic", "bert_minilm", "gpt2_last_token", "jax_transformer_block",
                "llama_block", "resnet18", "sdxl_transformer_block", "vae_decoder", "vit_tiny",
            )
        ),
    ],
)  # fmt: skip
def test_iree_agrees_on_a_model_that_is_written_back(shared, name):
    path, args, expected = model(shared, name)
    assert_agrees(compile_with_iree(optimized(eqsat.load(path)))(*args)[0], expected)


@long
def test_one_compilation_of_dynamic_bert_serves_every_length(shared):
    path, (_, _, *weights), _ = model(shared, "bert_dynamic")
    run, theirs = eqsat.optimize(eqsat.load(path)).compile(), compile_with_iree(path.read_text())
    for length in (2, 37, 96, 512):
        tokens = np.random.default_rng(length).integers(0, 30522, (1, length))
        args = [tokens, np.ones_like(tokens), *weights]
        assert_agrees(run(*args), theirs(*args)[0])
    with pytest.raises(eqsat.Error, match="513"):
        run(np.ones((1, 513), np.int64), np.ones((1, 513), np.int64), *weights)
