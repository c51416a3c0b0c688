"""The ONNX writer: tensors become a DAG of `nodes`, and `model` serializes that."""
