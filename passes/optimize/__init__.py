"""Passes that make a program smaller or cheaper without changing what it computes."""

PASSES = {
    "canonicalize": "canonicalize",
    "cse": "cse",
    "dce": "dce",
    "inline": "inline",
    "symbol-dce": "symbol_dce",
}
