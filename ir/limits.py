"""Bounds on input, set far above real use, so that a runaway file fails fast and clearly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from meshir.ir.recursion import room_to_recurse

MAX_INPUT_BYTES = 2 << 30
MAX_NESTING = 200  # regions, types and attributes within one another, counted together
MAX_RANK = 256
MAX_INTEGER_WIDTH = 4096
MAX_ALIAS_EXPANSION = 256 << 20  # characters that aliases may stand for within one alias
MAX_ARRAY_BYTES = 8 << 30  # one constant or value, written out in full
MAX_EXPANDED_OPS = 5_000_000  # ops in a module once calls are inlined or flattened
MAX_CALL_DEPTH = 200
MAX_DEVICES = 1 << 18  # for all that lists them; propagation does not
MAX_SIMULATED_DEVICES = 4096
MAX_CHECKED_DEVICES = 1 << 16  # on which `check` follows a manual computation
MAX_ERRORS = 50  # reported for one file


@contextmanager
def bulk_work() -> Iterator[None]:
    """Pause the cyclic collector, which would rescan the growing IR, and make room to recurse."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with room_to_recurse():
            yield
    finally:
        if was_collecting:
            gc.enable()
