"""Runs what eqsat exports in its receiver. A program that the format cannot hold gives None."""

import numpy as np

from eqsat.export.exportable import Inexpressible


def in_onnxruntime(program, arguments):
    import onnx
    import onnxruntime as ort

    try:
        model = program.to_onnx()
    except Inexpressible:
        return None
    onnx.checker.check_model(model, full_check=True)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = ort.InferenceSession(model.SerializeToString(), options)
    except ort.capi.onnxruntime_pybind11_state.NotImplemented:
        doubles = (x.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for x in _infos(model))
        if any(doubles):  # It lacks most math functions of f64.
            return None
        raise
    feed = {
        info.name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            x.view(f"u{x.itemsize}"), info.type.tensor_type.elem_type
        )
        for info, x in zip(model.graph.input, held := [np.array(x, order="C") for x in arguments])
    }
    results = session.run_with_ort_values(None, feed)
    del held
    return tuple(map(_array, results, program.entry.outputs))


def _infos(model):
    return [*model.graph.input, *model.graph.value_info, *model.graph.output]


def _array(value, port):
    """By way of its bytes, since numpy has no bf16 of its own."""
    import ctypes

    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) if all(value.shape()) else b""
    return np.frombuffer(data, port.numpy).reshape(value.shape())


RUNNERS = {"onnx": in_onnxruntime}
