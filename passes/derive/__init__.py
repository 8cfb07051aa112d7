"""Derivatives and batching of IR. `functions.py` and `custom.py` are the Python interface."""

PASSES = {
    "grad": "entry_passes",
    "jvp": "entry_passes",
    "vmap": "entry_passes",
    "lower-primitives": "lower_primitives",
}
