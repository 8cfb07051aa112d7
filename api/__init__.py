"""An MLIR-style toolkit for sharded tensor programs.

Each name in `__init__.pyi` is imported on first use, so that a command loads only what it needs.
"""

import os
import re
from collections.abc import Sequence
from importlib import import_module

from meshir.dialects.builtin import Module
from meshir.ir.printing import install_printer

__version__ = "0.1.0"

with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as _stub:
    _HOMES = {
        name: home for home, name in re.findall(r"from (\S+) import \W*(\w+) as", _stub.read())
    }

__all__ = sorted(_HOMES)


def _call_module(module: Module, arguments: Sequence[object]) -> object:
    from meshir.frontend.calling import call_module  # on first use, as it loads NumPy

    return call_module(module, arguments)


Module.caller = _call_module
install_printer(lambda: import_module("meshir.printer"))


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'meshir' has no attribute '{name}'")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
