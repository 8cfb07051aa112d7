"""Passes that make a program smaller or cheaper without changing what it computes."""

PASSES = {
    "symbol-dce": "symbol_dce",
}
