"""Runs what eqsat exports in its receiver. A program that the format cannot hold gives None."""

import ctypes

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
    held = [np.array(x, order="C") for x in arguments]
    feed = {
        info.name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            x.view(f"u{x.itemsize}"), info.type.tensor_type.elem_type
        )
        for info, x in zip(model.graph.input, held)
    }
    results = session.run_with_ort_values(None, feed)
    return tuple(map(_array, results, program.entry.outputs))


def _infos(model):
    return [*model.graph.input, *model.graph.value_info, *model.graph.output]


def _array(value, port):
    """By way of its bytes, since numpy has no bf16 of its own."""
    data = (
        ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        if all(value.shape())
        else b""
    )
    return np.frombuffer(data, port.numpy).reshape(value.shape())


def in_xla(program, arguments):
    import jax

    from eqsat.benchmark.stablehlo import compile_call
    from eqsat.formats.mlir import bindings

    if any(
        0 in np.shape(x) for p, x in zip(program.entry.inputs, arguments) if not p.type.is_static
    ):
        return None  # JAX takes a symbolic size to be 1 or more.
    try:
        text = program.to_stablehlo()
    except Inexpressible:
        return None
    bindings.parse_module(text, "StableHLO")  # It verifies.
    with jax.enable_x64(True):
        return tuple(map(np.asarray, compile_call(text, arguments, [])()))


RUNNERS = {"onnx": in_onnxruntime, "stablehlo": in_xla}
