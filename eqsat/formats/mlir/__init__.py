"""Reading and writing MLIR, through IREE's parser and printer."""
