"""IR to MLIR text."""
