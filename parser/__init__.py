"""MLIR text to IR."""
