"""Small ONNX models from their text, and ONNX Runtime as their oracle."""

import re

import numpy as np
import pytest

import eqsat
from eqsat.checking.compare import as_tuple

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
parser = pytest.importorskip("onnx.parser")

_rng = np.random.default_rng(0)


def normal(*shape):
    return _rng.normal(0, 0.5, shape).astype(np.float32)


def saved(folder, nodes, feed, constants=(), *, dynamic=(), opset=21, functions=""):
    """The outputs are the values y0, y1 and so on. `dynamic` has an input's names for its axes."""
    opsets = f'"": {opset}, "com.microsoft": 1, "own": 1'
    header = f"<ir_version: 10, opset_import: [{opsets}]> main () => ()"
    model = parser.parse_model(f"{header} {{ {nodes} }} {functions}")
    graph, helper, dynamic = model.graph, onnx.helper, dict(dynamic)
    for name, x in feed.items():
        shape = [*dynamic.get(name, ()), *x.shape[len(dynamic.get(name, ())) :]]
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
    for name, x in dict(constants).items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), name))
    outputs = sorted(set(re.findall(r"\by\d\b", nodes)))
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    onnx.save(model, path := folder / "model.onnx")
    return path


def compiled(path):
    return eqsat.optimize(eqsat.load(path)).compile(check_bounds=True)


def interpreted(path):
    program = eqsat.load(path)
    return lambda **feed: eqsat.evaluate(program, **feed)


def assert_agrees(path, *feeds, run=compiled, tolerance=1e-5):
    ours, session = run(path), onnxruntime.InferenceSession(path)
    for feed in feeds:
        for a, b in zip(as_tuple(ours(**feed)), session.run(None, feed), strict=True):
            if b.dtype.kind == "f":
                np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(a, b, strict=True)
