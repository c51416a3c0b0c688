"""Each op means what numpy says, both as it is read and after it is written back."""

import re

import ml_dtypes
import numpy as np
import pytest
from iree.compiler.dialects import linalg
from numpy.lib.stride_tricks import sliding_window_view

import eqsat
from eqsat.checking.compare import as_tuple

RNG = np.random.default_rng(0)


def ints(*shape, dtype=np.float32):
    return RNG.integers(-4, 5, shape).astype(dtype)


def type_of(x):
    element = {"bool": "i1", "bfloat16": "bf16"}.get(x.dtype.name)
    element = element or {"f": "f", "i": "i", "u": "ui"}[x.dtype.kind] + str(8 * x.itemsize)
    return f"tensor<{''.join(f'{n}x' for n in x.shape)}{element}>"


def check(body, args, *expected):
    """`body` defines %r0, %r1… from %a, %b…. $a is the type of %a, and $r0 that of %r0."""
    types = {name: type_of(x) for name, x in zip("abcde", args)}
    inputs = ", ".join(f"%{name}: {of}" for name, of in types.items())
    types |= {f"r{k}": type_of(x) for k, x in enumerate(expected)}
    outputs = ", ".join(map(type_of, expected))
    body = re.sub(r"\$(\w+)", lambda found: types[found[1]], body)
    results = ", ".join(f"%r{k}" for k in range(len(expected)))
    program = eqsat.parse(
        f"func.func @main({inputs}) -> ({outputs}) {{\n{body}\nreturn {results} : {outputs} }}"
    )
    for version in (program, eqsat.parse(program.to_mlir())):
        for result, wanted in zip(as_tuple(eqsat.evaluate(version, *args)), expected, strict=True):
            assert result.dtype == wanted.dtype
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=1e-6, atol=1e-7, strict=True)
            else:
                np.testing.assert_array_equal(result, wanted, strict=True)


EXTENTS = {"n": 2, "c": 3, "f": 4, "g": 2, "m": 2}
NAMED = {
    getattr(cls, "OPERATION_NAME", "") for cls in vars(linalg).values() if isinstance(cls, type)
}
CONVOLUTIONS = [op for op in NAMED if re.match(r"linalg.(depthwise_)?conv_\dd_\w+(?<!_q)$", op)]
POOLS = [op for op in NAMED if op.startswith("linalg.pooling")]


def windows(x, layout):
    """Windows of 2 taps, 3 apart, at a stride of 2, with the taps as further axes."""
    axes = [k for k, letter in enumerate(layout) if letter in "dhw"]
    view = sliding_window_view(x, [4] * len(axes), axes)
    steps = [2 if k in axes else 1 for k in range(x.ndim)] + [3] * len(axes)
    taps = "".join(layout[k].upper() for k in axes)
    attributes = ", ".join(
        f"{name} = dense<{n}> : tensor<{len(axes)}xi64>"
        for name, n in [("strides", 2), ("dilations", 3)]
    )
    return view[tuple(slice(None, None, step) for step in steps)], taps, attributes


@pytest.mark.parametrize("op", sorted(CONVOLUTIONS))
def test_named_convolution(op):
    image, kernel = op.split("_")[-2:]
    x = ints(*(EXTENTS.get(letter, 6) for letter in image))
    w = ints(*(EXTENTS.get(letter, 2) for letter in kernel))
    view, taps, attributes = windows(x, image)
    out = image + "m" * ("m" in kernel) if "depthwise" in op else image.replace("c", "f")
    kernel = re.sub("[dhw]", lambda letter: letter[0].upper(), kernel)
    product = np.einsum(f"{image}{taps},{kernel}->{out}", view, w)
    init = ints(*product.shape)
    body = f"%r0 = {op} {{{attributes}}} ins(%a, %b : $a, $b) outs(%c : $c) -> $c"
    check(body, [x, w, init], product + init)


@pytest.mark.parametrize("op", sorted(POOLS))
def test_named_pool(op):
    _, layout, kind, *unsigned = op.split("_")
    dtype, seen_as = (np.int32, np.uint32) if unsigned else (np.float32, np.float32)
    x = ints(*(EXTENTS.get(letter, 6) for letter in layout), dtype=dtype)
    view, taps, attributes = windows(x.view(seen_as), layout)
    combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[kind]
    pooled = combine.reduce(view, tuple(range(x.ndim, view.ndim)))
    init = ints(*pooled.shape, dtype=dtype)
    body = f"%r0 = {op} {{{attributes}}} ins(%a, %b : $a, $b) outs(%c : $c) -> $c"
    window = ints(*[2] * len(taps), dtype=dtype)
    check(body, [x, window, init], combine(pooled, init.view(seen_as)).view(dtype))


@pytest.mark.parametrize(
    ("op", "spec"),
    {
        "matmul": "ik,kj->ij",
        "batch_matmul": "bik,bkj->bij",
        "batch_reduce_matmul": "bik,bkj->ij",
        "matvec": "ik,k->i",
        "vecmat": "k,kj->j",
        "batch_matvec": "bik,bk->bi",
        "batch_vecmat": "bk,bkj->bj",
        "dot": "k,k->",
        "mmt4d": "ikpr,jkqr->ijpq",
        "batch_mmt4d": "bikpr,bjkqr->bijpq",
    }.items(),
)
def test_named_contraction_widens_its_operands(op, spec):
    extents = dict(zip("bijkpqr", [2, 3, 4, 5, 2, 3, 2]))
    shapes = [[extents[letter] for letter in part] for part in re.split(",|->", spec)]
    a, b = (ints(*shape, dtype=np.int8) * np.int8(30) for shape in shapes[:2])
    init = np.asarray(ints(*shapes[2], dtype=np.int32))
    expected = np.asarray(init + np.einsum(spec, a.astype(np.int32), b.astype(np.int32)))
    check(f"%r0 = linalg.{op} ins(%a, %b : $a, $b) outs(%c : $c) -> $c", [a, b, init], expected)


def test_map_reduce_copy_and_softmax():
    a, b, zero = ints(3, 4), ints(3, 4), np.zeros(3, np.float32)
    check(
        """%r0 = linalg.map { arith.subf } ins(%a, %b : $a, $b) outs(%a : $a)
        %r1 = linalg.reduce { arith.maximumf } ins(%a : $a) outs(%c : $c) dimensions = [1]
        %e = tensor.empty() : $r2
        %r2 = linalg.copy ins(%a : $a) outs(%e : $r2) -> $r2
        %r3 = linalg.softmax dimension(0) ins(%a : $a) outs(%b : $b) -> $b""",
        [a, b, zero],
        a - b,
        np.maximum(a.max(1), 0),
        a.astype(np.int16),
        np.exp(a) / np.exp(a).sum(0),
    )


def test_pack_and_unpack():
    x, dest = ints(5, 6), ints(2, 3, 3, 2)
    packed = (
        np.pad(x, [(0, 1), (0, 0)], constant_values=9).reshape(3, 2, 2, 3).transpose(2, 0, 3, 1)
    )
    tiles = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 2]"
    body = f"""%nine = arith.constant 9.0 : f32
      %r0 = linalg.pack %a padding_value(%nine : f32) {tiles} into %b : $a -> $b
      %r1 = linalg.unpack %r0 {tiles} into %a : $b -> $a"""
    check(body, [x, dest], packed, x)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_arithmetic_with_two_results(dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, -3, -1, 0, 1, info.max // 3, info.max], dtype)
    a, b = np.repeat(edges, 7), np.tile(edges, 7)
    signed = [x.astype(object) for x in (a, b)]
    unsigned = [x % (1 << info.bits) for x in signed]

    def wrapped(x):
        return (x % (1 << info.bits)).astype(f"u{a.itemsize}").view(dtype)

    check(
        """%r0, %r1 = arith.mulsi_extended %a, %b : $a
        %low, %r2 = arith.mului_extended %a, %b : $a
        %r3, %r4 = arith.addui_extended %a, %b : $a, $r4""",
        [a, b],
        a * b,
        wrapped(signed[0] * signed[1] >> info.bits),
        wrapped(unsigned[0] * unsigned[1] >> info.bits),
        a + b,
        (unsigned[0] + unsigned[1] >> info.bits).astype(bool),
    )


def test_compound_float_ops():
    x = np.array([1e-40, -1e-40, 1.5, np.inf, 0], np.float32)
    check("%r0 = arith.flush_denormals %a : $a", [x], np.float32([0, 0, 1.5, np.inf, 0]))
    check("%r0, %r1 = math.sincos %a : $a", [x[:3]], np.sin(x[:3]), np.cos(x[:3]))


def generic(body):
    return f"""%r0 = linalg.generic {{iterator_types = ["parallel"],
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]}}
        ins(%a : $a) outs(%a : $a) {{
      ^bb0(%x: i32, %unused: i32):
        {body}
        linalg.yield %y : i32
      }} -> $a"""


def test_a_branch_that_is_not_taken_cannot_fail():
    body = """%zero = arith.constant 0 : i32
        %positive = arith.cmpi sgt, %x, %zero : i32
        %y = scf.if %positive -> i32 {
          cf.assert %positive, "unreachable"
          %i = arith.index_cast %x : i32 to index
          %v = tensor.extract %b[%i] : $b
          %q = arith.divsi %v, %x : i32
          scf.yield %q : i32
        } else { scf.yield %x : i32 }"""
    check(generic(body), [np.int32([0, -7, 2, 1]), np.int32([5, 6, 8])], np.int32([0, -7, 4, 6]))


def test_a_short_loop_in_a_body():
    body = """%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c3 = arith.constant 3 : index
        %y = scf.for %k = %c0 to %c3 step %c1 iter_args(%s = %x) -> i32 {
          %v = tensor.extract %b[%k] : $b
          %t = arith.muli %s, %v : i32
          scf.yield %t : i32
        }"""
    check(generic(body), [np.int32([1, -2]), np.int32([2, 3, 7])], np.int32([42, -84]))


def test_flow_tensor_ops():
    x, y = ints(4, 6), ints(2, 6)
    check(
        """%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %c6 = arith.constant 6 : index
        %r0 = flow.tensor.reshape %a : $a -> $r0
        %r1 = flow.tensor.slice %a[%c1, %c0 for %c2, %c6] : $a -> $r1
        %r2 = flow.tensor.update %b, %a[%c2, %c0] : $b -> %a as $a
        %r3 = flow.tensor.bitcast %b : $b -> $r3
        %half = arith.constant 0.5 : f32
        %r4 = flow.tensor.splat %half : $r4""",
        [x, y],
        x.reshape(8, 3),
        x[1:3],
        np.concatenate([x[:2], y]),
        y.view(np.int32),
        np.float32([0.5, 0.5]),
    )


def test_scan_scatter_and_gather():
    x, rows, index = ints(5, 7), ints(3, 7), np.int32([[4], [1], [4]])
    added = x.copy()
    np.subtract.at(added, index[:, 0], rows)
    check(
        """%e = tensor.empty() : tensor<5xf32>
        %r0, %last = iree_linalg_ext.scan dimension(1) inclusive(true)
            ins(%a : $a) outs(%a, %e : $a, tensor<5xf32>) {
          ^bb0(%p: f32, %q: f32):
            %s = arith.addf %p, %q : f32
            iree_linalg_ext.yield %s : f32
        } -> $a, tensor<5xf32>
        %r1 = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
            ins(%b, %c : $b, $c) outs(%a : $a) {
          ^bb0(%update: f32, %old: f32):
            %s = arith.subf %old, %update : f32
            iree_linalg_ext.yield %s : f32
        } -> $a
        %r2 = iree_linalg_ext.gather dimension_map = [0]
            ins(%a, %c : $a, $c) outs(%b : $b) -> $b""",
        [x, rows, index],
        x.cumsum(1),
        added,
        x[index[:, 0]],
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dense<[true, false, true]>", np.array([True, False, True])),
        ("dense<[1.5, 0xFF80]>", np.array([1.5, -np.inf], ml_dtypes.bfloat16)),
        ("dense<[1.5, 0x7C00]>", np.float16([1.5, np.inf])),
        ('dense<"0x0100FFFF">', np.int16([1, -1])),
        ("dense<>", np.zeros((0, 2), np.float32)),
    ],
)
def test_constants(text, expected):
    check(f"%r0 = arith.constant {text} : $r0", [], expected)


def test_signedness_stays_in_the_signature():
    x = np.uint8([200, 7])
    body = """%s = tensor.bitcast %a : $a to tensor<2xi8>
      %t = arith.addi %s, %s : tensor<2xi8>
      %r0 = tensor.bitcast %t : tensor<2xi8> to $a"""
    check(body, [x], x + x)
    text = "func.func @f(%x: tensor<2xsi32>) -> tensor<2xsi32> { return %x : tensor<2xsi32> }"
    assert "@f(%arg0: tensor<2xsi32>) -> tensor<2xsi32>" in eqsat.parse(text).to_mlir()


def test_a_contraction_of_indices_is_written_as_a_generic():
    program = eqsat.parse("""%r = linalg.generic {iterator_types = ["parallel", "reduction"],
        indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>,
                         affine_map<(i, k) -> (i)>]}
        ins(%a, %b : tensor<2x3xindex>, tensor<3xindex>) outs(%c : tensor<2xindex>) {
      ^bb0(%x: index, %y: index, %s: index):
        %p = arith.muli %x, %y : index
        %t = arith.addi %s, %p : index
        linalg.yield %t : index
      } -> tensor<2xindex>""")
    a, b, c = (ints(*shape, dtype=np.int64) for shape in [(2, 3), (3,), (2,)])
    result = eqsat.evaluate(eqsat.parse(program.to_mlir()), a, b, c)
    np.testing.assert_array_equal(result, a @ b + c)


def test_ml_program_globals_keep_state_between_calls():
    program = eqsat.parse("""
    ml_program.global private mutable @total(dense<[1, 2]> : tensor<2xi64>) : tensor<2xi64>
    func.func @main(%x: tensor<2xi64>) -> tensor<2xi64> {
      %old = ml_program.global_load @total : tensor<2xi64>
      %new = arith.addi %old, %x : tensor<2xi64>
      ml_program.global_store @total = %new : tensor<2xi64>
      return %old : tensor<2xi64>
    }""")
    run = eqsat.optimize(eqsat.parse(program.to_mlir())).compile("numpy")
    assert [run(np.int64([10, 20])).tolist() for _ in range(3)] == [[1, 2], [11, 22], [21, 42]]


def test_a_function_is_inlined_at_each_size_that_it_is_called_with():
    text = """func.func private @tail(%x: tensor<?xf32>, %k: index) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %m = arith.subi %n, %k : index
      %r = tensor.extract_slice %x[%k] [%m] [1] : tensor<?xf32> to tensor<?xf32>
      return %r : tensor<?xf32>
    }
    func.func @both(%x: tensor<?xf32>, %k: index) -> tensor<?xf32> {
      %c1 = arith.constant 1 : index
      %a = call @tail(%x, %c1) : (tensor<?xf32>, index) -> tensor<?xf32>
      %b = call @tail(%a, %k) : (tensor<?xf32>, index) -> tensor<?xf32>
      return %b : tensor<?xf32>
    }"""
    x = ints(6)
    for version in (text, eqsat.parse(text).to_mlir()):
        np.testing.assert_array_equal(eqsat.evaluate(eqsat.parse(version), x, 2), x[3:])
        tail = eqsat.parse(version, function="tail")
        np.testing.assert_array_equal(eqsat.evaluate(tail, x, 2), x[2:])
    with pytest.raises(eqsat.Error, match=r":5:12: the slice is out of bounds"):
        eqsat.evaluate(eqsat.parse(text), x, 9)


def test_sizes_are_followed_through_shape_tensors_and_narrow_integers():
    program = eqsat.parse("""%c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %narrow = arith.index_cast %n : index to i32
      %pair = tensor.from_elements %narrow, %k : tensor<2xi32>
      %by = tensor.from_elements %k, %narrow : tensor<2xi32>
      %both = arith.minsi %pair, %by : tensor<2xi32>
      %divided = arith.divsi %pair, %both : tensor<2xi32>
      %rows = tensor.extract %divided[%c0] : tensor<2xi32>
      %shape = tensor.from_elements %rows, %k : tensor<2xi32>
      %r = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x?xf32>""")
    x = ints(6)
    for version in (program, eqsat.parse(program.to_mlir())):
        np.testing.assert_array_equal(eqsat.evaluate(version, x, 2), x.reshape(3, 2), strict=True)
    with pytest.raises(eqsat.Error, match="goes negative"):
        eqsat.evaluate(program, x, 0)


def test_a_scan_of_integers_along_a_dynamic_axis():
    program = eqsat.parse("""%r:2 = iree_linalg_ext.scan dimension(0) inclusive(true)
        ins(%x : tensor<?x2xi64>) outs(%x, %e : tensor<?x2xi64>, tensor<2xi64>) {
      ^bb0(%p: i64, %q: i64):
        %s = arith.addi %p, %q : i64
        iree_linalg_ext.yield %s : i64
      } -> tensor<?x2xi64>, tensor<2xi64>
      return %r#0 : tensor<?x2xi64>""")
    x = ints(5, 2, dtype=np.int64)
    np.testing.assert_array_equal(eqsat.evaluate(program, x, x[0]), x.cumsum(0))


def test_a_scatter_as_torch_mlir_prints_it():
    x, rows, index = ints(4, 3), ints(2, 1, 3), np.int64([[3], [0]])
    body = """%r0 = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(true)
        ins(%b, %c : $b, $c) outs(%a : $a) {
      ^bb0(%update: f32, %old: f32):
        tm_tensor.yield %update : f32
      } -> $a"""
    check(body, [x, rows, index], np.stack([rows[1, 0], x[1], x[2], rows[0, 0]]))
