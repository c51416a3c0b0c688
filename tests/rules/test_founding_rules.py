"""What the four founding rule sets do to the MLIR that is written."""

import math
import re

import numpy as np
import pytest

import eqsat
from eqsat.checking.compare import as_tuple, compare
from eqsat.dsl import Contract, Generic, Reduce
from eqsat.formats.arguments import read_inputs
from eqsat.ir.tensor import walk


def written(program, rules="default"):
    result = eqsat.optimize(program, rules)
    assert result.report.stop_reason == "saturated"
    return result.program.to_mlir()


def loop_nests(text):
    """The extents of the loops of each op that computes, as the reader finds them in `text`."""
    ops = [x for x in walk(eqsat.parse(text).roots) if isinstance(x, Generic | Reduce | Contract)]
    return [x.extents if isinstance(x, Contract) else x.xs[0].shape for x in ops]


def has_unit_loop(text):
    return any(1 in nest for nest in loop_nests(text))


def has_unit_global(text):
    return not re.search(r"util.global private @premul .* : tensor<2560xf16>", text)


def pads_after_collapse(text):
    return text.index("tensor.collapse_shape") < text.index("tensor.pad")


def has_whole_broadcast(text):
    return "4x256x65536" in text


def computes_every_row(text):
    return max(map(math.prod, loop_nests(text))) > 768


PATTERNS = [
    ("unit_dim_globals", "unit_dims", has_unit_global),
    ("unit_dim_globals", "unit_dims", has_unit_loop),
    ("unit_dim_globals_dump", "unit_dims", has_unit_global),
    ("unit_dim_globals_dump", "unit_dims", has_unit_loop),
    ("dynamic_unit_dim", "unit_dims", has_unit_loop),
    ("pad_collapse", "pad", pads_after_collapse),
    ("slice_of_broadcast", "broadcast", has_whole_broadcast),
    ("slice_of_generic", "slice", computes_every_row),
    ("slice_of_generic_offset", "slice", computes_every_row),
]


@pytest.mark.parametrize(("name", "own_set", "is_there"), PATTERNS)
def test_a_pattern_stays_without_rules_and_its_own_set_removes_it(
    examples, name, own_set, is_there
):
    program = eqsat.load(examples / f"{name}.mlir")
    assert is_there(written(program, "none"))
    assert not is_there(written(program, own_set))
    assert not is_there(written(program))


IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


def iree_dispatches(text):
    from iree.compiler import compile_str

    flow = compile_str(
        text, extra_args=[*IREE_FLAGS, "--compile-to=flow"], output_format="mlir-text"
    )
    return len(re.findall(r"= flow\.dispatch @", flow.decode()))


@pytest.mark.parametrize("name", ["unit_dim_globals", "unit_dim_globals_dump", "pad_collapse"])
def test_iree_makes_one_dispatch_of_it(examples, name):
    assert iree_dispatches(written(eqsat.load(examples / f"{name}.mlir"))) == 1


def test_iree_makes_two_dispatches_of_a_pad_after_a_collapse(examples):
    assert iree_dispatches(written(eqsat.load(examples / "pad_collapse.mlir"), "none")) == 2


def run_in_iree(text, args):
    runtime = pytest.importorskip("iree.runtime")
    from iree.compiler import compile_str

    module = runtime.load_vm_flatbuffer(
        compile_str(text, extra_args=IREE_FLAGS), driver="local-sync"
    )
    return np.array(module.main(*args).to_host())


@pytest.mark.parametrize(
    "name",
    [
        "unit_dim_globals",
        "pad_collapse",
        "slice_of_broadcast",
        "slice_of_generic",
        "slice_of_generic_offset",
    ],
)
def test_iree_gives_the_same_results_for_it(examples, name):
    path = examples / f"{name}.mlir"
    program = eqsat.load(path)
    args = read_inputs(str(path.with_suffix(".json")), program)
    expected = eqsat.optimize(program, "none").compile()(*args)
    comparison = compare(run_in_iree(written(program), args), expected, 1e-4)
    assert comparison.agrees, comparison.description


@pytest.mark.parametrize(("height", "width"), [(1, 61), (3, 64), (9, 200)])
def test_a_dynamic_unit_dim_keeps_its_type_and_is_right_at_every_size(examples, height, width):
    text = written(eqsat.load(examples / "dynamic_unit_dim.mlir"))
    assert re.search(r"tensor<1x\?x\?x1xf32>, %\w+: index\) -> tensor<\?x1x61x1xf32>", text)
    image = np.arange(height * width, dtype="f4").reshape(1, height, width, 1)
    result = eqsat.evaluate(eqsat.parse(text), image, 1)
    np.testing.assert_array_equal(result, 0.25 + 3 * image[:, :1, :61])


def test_a_split_sum_keeps_its_start_in_the_mlir(examples):
    text = written(eqsat.load(examples / "split_reduction.mlir"))
    x, mean = np.full((4096, 4096), 3, "f4"), np.ones(4096, "f4")
    assert eqsat.optimize(eqsat.parse(text), "none").compile()(x, mean) == 1e6 + 4 * 4096**2


def counting(*shape):
    return np.arange(1, 1 + math.prod(shape), dtype="f4").reshape(shape)


def agrees(text, args, expected):
    results = as_tuple(eqsat.evaluate(eqsat.parse(text), *args))
    for result, wanted in zip(results, as_tuple(expected), strict=True):
        np.testing.assert_array_equal(result, wanted)


def globals_module(declaration, more=""):
    return f"""
    {declaration} = dense<[[1.0, 2.0, 3.0]]> : tensor<1x3xf32>
    func.func @main(%x: tensor<1x3xf32>) -> tensor<1x3xf32> {{
      %g = util.global.load @g : tensor<1x3xf32>
      %sum = linalg.map {{ arith.addf }} ins(%x, %g : tensor<1x3xf32>, tensor<1x3xf32>)
                        outs(%x : tensor<1x3xf32>)
      {more}
      return %sum : tensor<1x3xf32>
    }}"""


def test_a_private_global_loses_its_unit_dims_and_the_signature_does_not():
    text = written(eqsat.parse(globals_module("util.global private @g")), "unit_dims")
    assert re.search(r"util.global private @g = .* : tensor<3xf32>", text)
    assert re.search(r"@main\(%\w+: tensor<1x3xf32>\) -> tensor<1x3xf32>", text)
    agrees(text, [counting(1, 3)], 2 * counting(1, 3))


def test_a_public_global_keeps_its_type():
    text = written(eqsat.parse(globals_module("util.global public @g")))
    assert re.search(r"util.global public @g = .* : tensor<1x3xf32>", text)
    assert not has_unit_loop(text)
    agrees(text, [counting(1, 3)], 2 * counting(1, 3))


@pytest.mark.parametrize("visibility", ["private", "public"])
def test_a_mutable_global_is_loaded_and_stored_in_one_type_and_never_folded(visibility):
    store = "util.global.store %sum, @g : tensor<1x3xf32>"
    text = written(eqsat.parse(globals_module(f"util.global {visibility} mutable @g", store)))
    uses = re.findall(r"util\.global(\S*) .*@g\b.* : (tensor<\w+>)", text)
    assert [use for use, _ in uses] == ["", ".load", ".store"]
    assert len({kind for _, kind in uses}) == 1
    runtime = pytest.importorskip("iree.runtime")
    from iree.compiler import compile_str

    module = runtime.load_vm_flatbuffer(
        compile_str(text, extra_args=IREE_FLAGS), driver="local-sync"
    )
    calls = [module.main(np.ones((1, 3), "f4")).to_host().tolist() for _ in range(2)]
    assert calls == [[[2, 3, 4]], [[3, 4, 5]]]


def negation(result, source, dims):
    kind = f"tensor<{dims}xf32>"
    return f"{result} = linalg.map {{ arith.negf }} ins({source} : {kind}) outs({source} : {kind})"


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_dynamic_dim_is_never_taken_for_a_unit_dim(rows):
    program = eqsat.parse(f"""
    func.func @main(%x: tensor<?x1x3xf32>) -> tensor<?x1x3xf32> {{
      {negation("%y", "%x", "?x1x3")}
      return %y : tensor<?x1x3xf32>
    }}""")
    text = written(program, "unit_dims")
    assert [len(nest) for nest in loop_nests(text)] == [2]
    agrees(text, [counting(rows, 1, 3)], -counting(rows, 1, 3))


def padding(result, source, low, high, before, after, value="%seven"):
    indices = ", ".join(f"%i{k}: index" for k in range(before.count("x") + 1))
    return f"""{result} = tensor.pad {source} low{low} high{high} {{
      ^bb0({indices}): tensor.yield {value} : f32
      }} : tensor<{before}xf32> to tensor<{after}xf32>"""


@pytest.mark.parametrize(("rows", "low"), [(0, 1), (2, 0), (3, 4)])
def test_a_dynamic_pad_moves_ahead_of_a_collapse(rows, low):
    program = eqsat.parse(f"""
    func.func @main(%x: tensor<2x3x?xf32>, %low: index) -> tensor<6x?xf32> {{
      %seven = arith.constant 7.0 : f32
      {negation("%y", "%x", "2x3x?")}
      %flat = tensor.collapse_shape %y [[0, 1], [2]] : tensor<2x3x?xf32> into tensor<6x?xf32>
      {padding("%padded", "%flat", "[0, %low]", "[0, 2]", "6x?", "6x?")}
      return %padded : tensor<6x?xf32>
    }}""")
    text, x = written(program, "pad"), counting(2, 3, rows)
    assert not pads_after_collapse(text)
    agrees(text, [x, low], np.pad(-x.reshape(6, rows), [(0, 0), (low, 2)], constant_values=7))


def test_a_pad_moves_behind_an_expand():
    program = eqsat.parse(f"""
    func.func @main(%x: tensor<2x3x4xf32>) -> tensor<2x3x7xf32> {{
      %seven = arith.constant 7.0 : f32
      %flat = tensor.collapse_shape %x [[0, 1], [2]] : tensor<2x3x4xf32> into tensor<6x4xf32>
      {padding("%padded", "%flat", "[0, 1]", "[0, 2]", "6x4", "6x7")}
      %back = tensor.expand_shape %padded [[0, 1], [2]] output_shape [2, 3, 7]
          : tensor<6x7xf32> into tensor<2x3x7xf32>
      return %back : tensor<2x3x7xf32>
    }}""")
    text, x = written(program, "pad"), counting(2, 3, 4)
    assert "_shape" not in text
    agrees(text, [x], np.pad(x, [(0, 0), (0, 0), (1, 2)], constant_values=7))


@pytest.mark.parametrize(
    ("start", "size", "step", "pads"), [(0, 4, 1, 0), (15, 3, 2, 0), (6, 3, 3, 0), (1, 6, 3, 1)]
)
def test_a_slice_of_nested_pads_keeps_only_the_padding_that_it_meets(start, size, step, pads):
    program = eqsat.parse(f"""
    func.func @main(%x: tensor<10xf32>) -> tensor<{size}xf32> {{
      %seven = arith.constant 7.0 : f32
      {padding("%once", "%x", "[2]", "[1]", "10", "13")}
      {padding("%twice", "%once", "[3]", "[4]", "13", "20")}
      %part = tensor.extract_slice %twice[{start}] [{size}] [{step}]
          : tensor<20xf32> to tensor<{size}xf32>
      return %part : tensor<{size}xf32>
    }}""")
    text, x = written(program, "pad"), counting(10)
    assert text.count("tensor.pad") == pads and "tensor<20x" not in text
    agrees(text, [x], np.pad(x, 5, constant_values=7)[start::step][:size])


@pytest.mark.parametrize("at", [0, 3])
def test_an_insert_into_a_fill_at_a_dynamic_offset_is_a_pad(at):
    program = eqsat.parse("""
    func.func @main(%x: tensor<4xf32>, %at: index) -> tensor<7xf32> {
      %sevens = arith.constant dense<7.0> : tensor<7xf32>
      %y = tensor.insert_slice %x into %sevens[%at] [4] [1] : tensor<4xf32> into tensor<7xf32>
      return %y : tensor<7xf32>
    }""")
    text = written(program, "pad")
    assert "tensor.pad" in text and "insert_slice" not in text
    agrees(text, [counting(4), at], np.pad(counting(4), (at, 3 - at), constant_values=7))


@pytest.mark.parametrize(("rows", "row", "column"), [(1, 0, 0), (9, 7, 5)])
def test_a_dynamic_strided_rank_reducing_slice_crosses_every_op(rows, row, column):
    program = eqsat.parse(f"""
    #all = affine_map<(i, j, k) -> (i, j, k)>
    func.func @main(%x: tensor<?x24x8xf32>, %row: index, %column: index) -> tensor<3xf32> {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %n = tensor.dim %x, %c0 : tensor<?x24x8xf32>
      %indexed = linalg.generic {{indexing_maps = [#all, #all],
                                  iterator_types = ["parallel", "parallel", "parallel"]}}
          ins(%x : tensor<?x24x8xf32>) outs(%x : tensor<?x24x8xf32>) {{
      ^bb0(%v: f32, %out: f32):
        %i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %ij = arith.muli %i, %j : index
        %wide = arith.index_cast %ij : index to i32
        %f = arith.sitofp %wide : i32 to f32
        %r = arith.addf %v, %f : f32
        linalg.yield %r : f32
      }} -> tensor<?x24x8xf32>
      %e = tensor.empty(%n) : tensor<?x24xf32>
      %zeros = linalg.fill ins(%zero : f32) outs(%e : tensor<?x24xf32>) -> tensor<?x24xf32>
      %sums = linalg.reduce {{ arith.addf }} ins(%indexed : tensor<?x24x8xf32>)
          outs(%zeros : tensor<?x24xf32>) dimensions = [2]
      %t = tensor.empty(%n) : tensor<24x?xf32>
      %turned = linalg.transpose ins(%sums : tensor<?x24xf32>) outs(%t : tensor<24x?xf32>)
          permutation = [1, 0]
      {negation("%negated", "%turned", "24x?")}
      %split = tensor.expand_shape %negated [[0, 1], [2]] output_shape [4, 6, %n]
          : tensor<24x?xf32> into tensor<4x6x?xf32>
      %part = tensor.extract_slice %split[1, %column, %row] [3, 1, 1] [1, 1, 1]
          : tensor<4x6x?xf32> to tensor<3xf32>
      return %part : tensor<3xf32>
    }}""")
    text, x = written(program, "slice"), counting(rows, 24, 8)
    assert sorted(map(math.prod, loop_nests(text))) == [3, 24, 24]
    sums = (x + np.outer(range(rows), range(24))[:, :, None]).sum(2)
    agrees(text, [x, row, column], -sums.T.reshape(4, 6, rows)[1:, column, row])


@pytest.mark.parametrize(("start", "inserts"), [(0, 0), (2, 1), (5, 0)])
def test_a_strided_slice_of_an_insert_inserts_only_where_they_overlap(start, inserts):
    program = eqsat.parse(f"""
    func.func @main(%x: tensor<6xf32>, %dest: tensor<40xf32>) -> tensor<3xf32> {{
      %y = tensor.insert_slice %x into %dest[5] [6] [1] : tensor<6xf32> into tensor<40xf32>
      %part = tensor.extract_slice %y[{start}] [3] [2] : tensor<40xf32> to tensor<3xf32>
      return %part : tensor<3xf32>
    }}""")
    text, x, dest = written(program, "slice"), -counting(6), counting(40)
    assert text.count("insert_slice") == inserts and "into tensor<40x" not in text
    agrees(text, [x, dest], np.concatenate([dest[:5], x, dest[11:]])[start::2][:3])


@pytest.mark.parametrize("rows", [0, 1, 4])
def test_work_on_a_dynamic_broadcast_is_done_once(rows):
    program = eqsat.parse("""
    !part = tensor<?x5x2x2xf32>
    func.func @main(%x: tensor<12xf32>, %y: !part) -> !part {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %y, %c0 : !part
      %e1 = tensor.empty() : tensor<5x12xf32>
      %once = linalg.broadcast ins(%x : tensor<12xf32>) outs(%e1 : tensor<5x12xf32>)
          dimensions = [0]
      %e2 = tensor.empty(%n) : tensor<?x5x12xf32>
      %twice = linalg.broadcast ins(%once : tensor<5x12xf32>) outs(%e2 : tensor<?x5x12xf32>)
          dimensions = [0]
      %split = tensor.expand_shape %twice [[0], [1], [2, 3]] output_shape [%n, 5, 3, 4]
          : tensor<?x5x12xf32> into tensor<?x5x3x4xf32>
      %part = tensor.extract_slice %split[0, 0, 1, 1] [%n, 5, 2, 2] [1, 1, 1, 2]
          : tensor<?x5x3x4xf32> to !part
      %roots = linalg.map { math.sqrt } ins(%part : !part) outs(%y : !part)
      %sum = linalg.map { arith.addf } ins(%roots, %y : !part, !part) outs(%y : !part)
      return %sum : !part
    }""")
    text, x, y = written(program, "broadcast"), counting(12), counting(rows, 5, 2, 2)
    assert loop_nests(text)[0] == (2, 2)
    agrees(text, [x, y], np.sqrt(x.reshape(3, 4)[1:, 1::2]) + y)
