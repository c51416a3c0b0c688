"""What an ONNX file says besides its ops: names, axes, functions and outside data. And bad ones."""

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from tests.formats.onnx_graphs import assert_agrees, compiled, interpreted, normal, onnx, saved

X = normal(3, 4)


def edited(path, edit):
    edit(model := onnx.load(path))
    onnx.save(model, path)
    return path


def test_arguments_go_by_name(tmp_path):
    program = eqsat.load(saved(tmp_path, "y0 = Sub(a, b)  y1 = Neg(a)", {"a": X, "b": X}))
    assert (program.input_names, program.output_names) == (["a", "b"], ["y0", "y1"])
    run = eqsat.optimize(program).compile()
    bound = eqsat.evaluate(program.bind({"a": 3 * X}), b=X)
    for results in run(b=X, a=3 * X), run(3 * X, b=X), bound:
        np.testing.assert_array_equal(results[0], 3 * X - X)
    for feed, message in [
        ({"a": X}, "it lacks 'b'"),
        ({"a": X, "c": X}, "no input called 'c'. It has: a, b"),
        ({"a": X, "b": X[0]}, r"argument 1 \(b\) of @main must be"),
    ]:
        with pytest.raises(eqsat.Error, match=message):
            run(**feed)


def test_the_command_line_takes_arrays_by_name(tmp_path):
    path = saved(tmp_path, "y0 = Sub(a, b)", {"a": X, "b": X})
    np.savez(given := tmp_path / "in.npz", b=X, a=3 * X)
    assert not main(["run", str(path), "--inputs", str(given), "-o", str(tmp_path / "out.npz")])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["out0"], 3 * X - X)


def test_axes_of_one_name_may_differ_as_in_onnx_runtime(tmp_path):
    feed = {"a": X, "b": X, "c": X}
    dynamic = {"a": ["n"], "b": ["n"], "c": [None]}
    run = interpreted(saved(tmp_path, "y0 = Concat<axis = 0>(a, b, c)", feed, dynamic=dynamic))
    assert run(**feed | {"c": X[:1]}).shape == (7, 4)
    assert run(**feed | {"b": X[:1]}).shape == (7, 4)


def test_the_layers_of_a_cache_have_one_length(tmp_path):
    feed = dict.fromkeys("abcd", X[..., None])
    dynamic = {name: ["n"] for name in feed}
    run = interpreted(saved(tmp_path, "y0 = Concat<axis = 0>(a, b, c, d)", feed, dynamic=dynamic))
    assert run(**feed).shape == (12, 4, 1)
    with pytest.raises(eqsat.Error, match=r"axes called 'n' differ \(a.0 is 3, b.0 is 1\)"):
        run(**feed | {"b": X[:1, :, None]})


def test_a_dynamic_axis_and_weights_in_another_file(tmp_path):
    w = np.arange(-600, 600, dtype=np.float32).reshape(4, 300)
    nodes = "z = MatMul(x, w)  y0 = Relu(z)"
    model = onnx.load(saved(tmp_path, nodes, {"x": X}, {"w": w}, dynamic={"x": ["n"]}, opset=11))
    onnx.save(model, path := tmp_path / "a b.onnx", save_as_external_data=True, location="w.bin")
    run, x = compiled(path), np.rint(4 * X)
    for rows in x, x[:1]:
        np.testing.assert_array_equal(run(rows), np.maximum(rows @ w, 0))
    (tmp_path / "w.bin").write_bytes(w.tobytes()[:100])
    with pytest.raises(eqsat.Error, match=r"the MatMul node 'z': the constant 'w'"):
        eqsat.load(path)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(eqsat.Error, match=r"the constant 'w'.*w\.bin"):
        eqsat.load(path)


def test_an_opset_that_broadcasts_by_an_attribute(tmp_path):
    path = saved(tmp_path, "y0 = Add<broadcast = 1, axis = 0>(x, b)", {"x": X, "b": X[:, 0]})

    def aged(model):
        del model.opset_import[1:]
        model.opset_import[0].version = 6

    np.testing.assert_array_equal(interpreted(edited(path, aged))(x=X, b=X[:, 0]), X + X[:, :1])


FUNCTIONS = """<domain: "own", opset_import: ["": 21, "own": 1]>
    Leaky <slope> (x) => (out) { out = LeakyRelu<alpha: float = @slope>(x) }
    <domain: "own", opset_import: ["": 21, "own": 1]>
    Twice (x) => (out) { once = own.Leaky<slope = 0.5>(x)  out = own.Leaky<slope = 3.0>(once) }"""
ENDLESS = """<domain: "own", opset_import: ["own": 1]> Again (x) => (out) { out = own.Again(x) }"""


def test_functions_of_the_file(tmp_path):
    path = saved(tmp_path, "y0 = own.Twice(x)", {"x": X}, functions=FUNCTIONS)
    assert_agrees(path, {"x": X}, run=interpreted)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y0 = own.Mystery(x)", "the Mystery node 'y0': this op of the domain 'own' is not"),
        ("[mine] y0 = MatMul(x, x)", r"the MatMul node 'mine': .*\(3, 4\) and \(3, 4\)"),
        ("s = Cast<to = 8>(x)  y0 = Not(s)", "the Cast node 's': the type string is not supported"),
        ("y0 = Relu<beta = 1>(x)", "the Relu node 'y0': its attribute 'beta' is not supported"),
        ('y0 = Gelu<approximate = "fast">(x)', "its approximate cannot be 'fast'"),
        ("y0 = Add(x)", "the Add node 'y0': its inputs and attributes do not fit the op"),
        ("y0 = Neg(x, x)", "the Neg node 'y0': its input 1 is not supported"),
        ("y0 = Add(x, n)", "one type, and not float32 and int64"),
        ("y0 = Add(x, ghost)", "the Add node 'y0': nothing gives the value 'ghost'"),
        ("y0 = Neg(z)  z = Neg(y0)", "nothing gives the value 'y0' before it is needed"),
        ("y0 = CumSum(x, n)", "the CumSum node 'y0': its axis must be constant"),
        ("y0 = SoftmaxCrossEntropyLoss(n, n)", "the SoftmaxCrossEntropyLoss node 'y0': "),
        ("y0 = own.Again(x)", "nest deeper than the limit"),
    ],
)
def test_a_refusal_names_the_node(tmp_path, nodes, message):
    path = saved(tmp_path, nodes, {"x": X, "n": np.int64([0])}, functions=ENDLESS)
    with pytest.raises(eqsat.Error, match=message):
        eqsat.load(path)


def test_a_failed_call_names_the_node(tmp_path):
    run = compiled(saved(tmp_path, "[table] y0 = Gather(w, at)", {"at": np.int64([0])}, {"w": X}))
    with pytest.raises(eqsat.Error, match="the Gather node 'table': an index is out of bounds"):
        run(at=np.int64([3]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"not a model", "it is damaged, cut short or of another format"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (path := tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(eqsat.Error, match=rf"bad\.onnx: cannot import it as an ONNX .*{message}"):
        eqsat.load(path)
