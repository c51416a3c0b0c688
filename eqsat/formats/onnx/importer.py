"""Turns an ONNX model into MLIR's torch dialect, with IREE's importer."""

from __future__ import annotations

from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.support.errors import Error, import_extra

_OLDEST_OPSET = 17
"""The torch dialect lacks the older forms of many ops."""


def import_onnx(path: str) -> Any:
    """The module for an `.onnx` file, whose external weights lie beside it."""
    onnx = import_extra("onnx", "onnx")
    from iree.compiler.extras import onnx_importer

    from eqsat.formats.onnx.repairs import repaired

    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
        if any(o.version < _OLDEST_OPSET for o in model.opset_import if not o.domain):
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        info = onnx_importer.ModelInfo(repaired(model))
        context = bindings.new_context()
        context.load_all_available_dialects()
        module = info.create_module(context=context)
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
        module.operation.verify()
    except Error as error:
        raise Error(f"{path}: {error}") from None
    except Exception as error:  # protobuf, onnx and the importer share no base class.
        raise Error(f"{path}: cannot import it as an ONNX model: {error}") from None
    return module
