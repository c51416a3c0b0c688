"""ONNX's branches, loops, recurrent ops and sizes from data agree with ONNX Runtime."""

import numpy as np
import pytest

import eqsat
from tests.formats.onnx_graphs import assert_agrees, compiled, interpreted, normal, saved
from tests.iree_oracle import compile_with_iree

X, YES, NO = normal(3, 4), np.array(True), np.array(False)
ROWS = {"x": ["rows"]}


def arms(then, otherwise):
    """Each is the text of nodes that give `a` or `b`."""
    return f"<then_branch = t () => (a) {{{then}}}, else_branch = e () => (b) {{{otherwise}}}>"


@pytest.mark.parametrize("run", [compiled, interpreted])
def test_arms_of_different_shapes(tmp_path, run):
    """As a merged decoder has them: one arm takes a cache, of which the other asks nothing."""
    nodes = f"""z = If(c) {arms("a = Concat<axis = 0>(past, x)", "b = Trilu(x)")}
        y0 = Tanh(z)  y1 = Shape(z)"""
    feed, dynamic = {"c": YES, "x": X, "past": normal(2, 4)}, {**ROWS, "past": ["m", "n"]}
    path = saved(tmp_path, nodes, feed, dynamic=dynamic)
    unfit = feed | {"past": normal(0, 7)}
    assert_agrees(path, feed, feed | {"x": normal(1, 4)}, unfit | {"c": NO}, run=run)
    with pytest.raises(eqsat.Error, match=r"the Concat node 'a': .*\(past.0, past.1\)"):
        run(path)(**unfit)


def test_more_choices_than_are_compiled_apart(tmp_path):
    each = (
        f"y{k} = If(c{k}) {arms(f'a = Concat<axis = 0>({v}, x)', f'b = Neg({v})')}"
        for k, v in enumerate(["x", "y0", "y1"])
    )
    feeds = [{"x": X} | {f"c{k}": np.array(n >> k & 1, bool) for k in range(3)} for n in range(8)]
    assert_agrees(saved(tmp_path, " ".join(each), feeds[0]), *feeds)


def test_a_size_from_data_in_an_arm_that_would_fail(tmp_path):
    then = "row = Gather(x, at)  up = Greater(row, zero)  a = NonZero(up)"
    nodes = f"y0 = If(c) {arms(then, 'b = Constant<value = int64[1, 1] {7}>()')}"
    feed = {"c": YES, "x": X, "at": np.array(1)}
    path = saved(tmp_path, nodes, feed, {"zero": np.float32(0)})
    assert_agrees(path, feed, feed | {"c": NO, "at": np.array(9)})


def test_a_branch_on_a_size(tmp_path):
    nodes = f"""n = Size(x)  c = Greater(n, four)
        y0 = If(c) {arms("a = ReduceSum(x, zero)", "b = Concat<axis = 0>(x, x)")}"""
    path = saved(tmp_path, nodes, {"x": X}, {"four": 4, "zero": [0]}, dynamic=ROWS)
    assert_agrees(path, {"x": X}, {"x": X[:1]})


def loop(head, nodes, outputs="float[3, 4] new"):
    body = f"b (int64 i, bool go, float[?, 4] old) => (bool more, {outputs})"
    return f"Loop({head}, x) <body = {body} {{{nodes}}}>"


@pytest.mark.parametrize("head", ["n, ", "n, c", '"", c'])
def test_loops_that_count_or_test(tmp_path, head):
    test = "go" if head == "n, " else "low"
    nodes = f"""new = Add(old, one)  top = ReduceMax<keepdims = 0>(new)  low = Less(top, five)
        more = Identity({test})  row = Gather(new, zero)"""
    nodes = "y0, y1 = " + loop(head, nodes, "float[3, 4] new, float[4] row")
    feed = {"n": np.array(3), "c": YES, "x": X}
    constants = {"one": np.float32(1), "five": np.float32(5), "zero": 0}
    others = feed | {"n": np.array(9)}, feed | {"n": np.array(0)}, feed | {"c": NO}
    assert_agrees(saved(tmp_path, nodes, feed, constants), feed, *others)


def test_rows_that_are_sliced_at_the_counter(tmp_path):
    nodes = """start = Unsqueeze(i, zero)  end = Add(start, one)  row = Slice(x, start, end)
        new = Add(old, row)  more = Identity(go)"""
    nodes = "y0, y1 = " + loop("n, c", nodes, "float[3, 4] new, float[1, 4] row")
    feed = {"n": np.array(3), "c": YES, "x": X}
    assert_agrees(saved(tmp_path, nodes, feed, {"zero": [0], "one": [1]}), feed)


def test_a_carried_value_that_grows_needs_a_constant_count(tmp_path):
    nodes = "new = Concat<axis = 0>(old, x)  more = Identity(go)"
    nodes = "y0 = " + loop("n, c", nodes, "float[?, 4] new")
    assert_agrees(saved(tmp_path, nodes, {"x": X}, {"n": 3, "c": True}), {"x": X})
    with pytest.raises(eqsat.Error, match=r"the Loop node 'y0': a trip turns .* constant count"):
        eqsat.load(saved(tmp_path, nodes, {"x": X, "n": np.array(3)}, {"c": True}))


def test_a_scan_backward_along_another_axis(tmp_path):
    nodes = """y0, y1 = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[3] old, float[3] column) => (float[3] new, float[3] out) {
            sum = Add(old, column)  new = Tanh(sum)  out = Mul(old, new) }>"""
    path = saved(tmp_path, nodes, {"x": X}, {"start": normal(3)}, dynamic={"x": [3, "n"]})
    assert_agrees(path, {"x": X}, {"x": normal(3, 9)})


@pytest.mark.parametrize(
    ("op", "gates", "options", "run"),
    [
        ("RNN", 1, 'activations = ["Relu", "Tanh"]', interpreted),
        ("GRU", 3, "linear_before_reset = 1", interpreted),
        ("GRU", 3, "clip = 0.5", interpreted),
        ("LSTM", 4, "input_forget = 1", interpreted),
        ("LSTM", 4, "clip = 0.7", compiled),
    ],
)
def test_recurrent_ops_in_both_directions_over_ragged_sequences(tmp_path, op, gates, options, run):
    state, more = (", y2", ", h, peepholes") if op == "LSTM" else ("", "")
    nodes = f"""y0, y1{state} = {op}(x, w, r, b, lengths, h{more})
        <hidden_size = 5, direction = "bidirectional", {options}>"""
    weights = {"w": normal(2, 5 * gates, 4), "r": normal(2, 5 * gates, 5)}
    weights |= {"b": normal(2, 10 * gates), "peepholes": normal(2, 15)}
    feed = {"x": normal(6, 3, 4), "lengths": np.int32([6, 2, 4]), "h": normal(2, 3, 5)}
    path = saved(tmp_path, nodes, feed, weights, dynamic={"x": ["steps"]})
    assert_agrees(path, feed, feed | {"x": normal(7, 3, 4)}, run=run)


def test_sizes_that_depend_on_earlier_ones(tmp_path):
    """As a voice has them: durations give a length, and what is kept of that gives another."""
    nodes = """total = ReduceSum<keepdims = 0>(counts)  steps = Range(zero, total, one)
        odd = Mod(steps, two)  kept = Cast<to = 9>(odd)  y0 = Compress(steps, kept)
        y1, y2, y3, y4 = Unique<sorted = 0>(counts)"""
    feed = {"counts": np.int64([3, 0, 4, 3])}
    path = saved(tmp_path, nodes, feed, {"zero": 0, "one": 1, "two": 2})
    assert_agrees(path, feed, {"counts": np.int64([1, 0, 0, 0])})


def test_a_size_from_data_cannot_be_negative(tmp_path):
    feed = {"shape": np.int64([2, -3])}
    with pytest.raises(eqsat.Error, match="the ConstantOfShape node 'y0': a size cannot be -3"):
        interpreted(saved(tmp_path, "y0 = ConstantOfShape(shape)", feed))(**feed)


@pytest.mark.parametrize(("order", "fit", "unfit"), [("0", X[:1], X), ("1, 0", X, X[:1])])
def test_of_branches_that_differ_in_rank_the_one_that_fits_is_read(tmp_path, order, fit, unfit):
    nodes = f"""shape = Shape(x)  rows = Gather(shape, zero)  c = Equal(rows, one)
        z = If(c) {arms("a = Squeeze(x, zero)", "b = Identity(x)")}
        y0 = Transpose<perm = [{order}]>(z)"""
    path = saved(tmp_path, nodes, {"x": X}, {"zero": [0], "one": [1]}, dynamic=ROWS)
    run = interpreted(path)
    np.testing.assert_array_equal(run(x=fit), fit.squeeze().T, strict=True)
    with pytest.raises(eqsat.Error, match=r"the If node 'z': .* a rank cannot vary"):
        run(x=unfit)


def test_a_loop_that_may_make_no_trip_does_not_take_in_the_one_before(tmp_path):
    nodes = """a = GRU<hidden_size = 4>(x, w, w)  b = Squeeze(a, one)
        c = GRU<hidden_size = 4>(b, w, w)  d = Tanh(c)
        y0 = Scan(start, d) <num_scan_inputs = 1,
            body = b (float[1, 1, 4] old, row) => (new) { new = Add(old, row) }>"""
    constants = {"w": normal(1, 12, 4), "one": [1], "start": normal(1, 1, 4)}
    path = saved(tmp_path, nodes, {"x": X[:, None]}, constants, dynamic=ROWS)
    loops = [k for k in eqsat.optimize(eqsat.load(path), rules="none").plan.kernels if k.flow]
    assert len(loops) == 3
    assert not any(inner.flow for k in loops for inner, _, _ in k.inner())


def test_a_size_from_data_is_written_as_mlir(tmp_path):
    nodes = "count = ReduceSum<keepdims = 0>(x)  y0 = Range(zero, count, one)"
    path = saved(tmp_path, nodes, {"x": np.int64([0, 0])}, {"zero": 0, "one": 1})
    run = compile_with_iree(eqsat.optimize(eqsat.load(path)).program.to_mlir())
    np.testing.assert_array_equal(np.ravel(run(np.int64([3, 4]))), np.arange(7))
