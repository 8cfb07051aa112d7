"""Passes that make a program smaller or cheaper without changing what it computes."""

PASSES = {
    "canonicalize": "canonicalize",
    "convert-layout": "convert_layout",
    "cse": "cse",
    "dce": "dce",
    "fold-batch-norm": "fold_batch_norm",
    "fold-constants": "canonicalize",
    "inline": "inline",
    "optimize": "pipeline",
    "refine-shapes": "refine_shapes",
    "specialize": "specialize",
    "strip-debuginfo": "strip_debuginfo",
    "symbol-dce": "symbol_dce",
}
