"""An MLIR-style toolkit for sharded tensor programs."""

__version__ = "0.1.0"
