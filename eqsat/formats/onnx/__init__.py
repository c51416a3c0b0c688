"""Reads ONNX models into the IR, by running their nodes on traced arrays."""
