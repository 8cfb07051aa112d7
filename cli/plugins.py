"""`--load`: running a user's Python first, to add dialects, passes or custom calls."""

from __future__ import annotations

import os
from importlib import import_module

from meshir.ir.diagnostics import Error


def load_plugin(name: str) -> None:
    """Run a `.py` file, or import a module."""
    import runpy

    try:
        if name.endswith(".py") or os.path.isfile(name):
            runpy.run_path(name)
        else:
            import_module(name)
    except Exception as fault:
        raise Error.at(None, f"cannot load {name}: {type(fault).__name__}: {fault}") from fault
