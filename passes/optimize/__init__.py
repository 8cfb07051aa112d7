"""Passes that make a program smaller or cheaper without changing what it computes."""

PASSES = {
    "canonicalize": "canonicalize",
    "cse": "cse",
    "dce": "dce",
    "fold-constants": "canonicalize",
    "inline": "inline",
    "optimize": "pipeline",
    "symbol-dce": "symbol_dce",
}
