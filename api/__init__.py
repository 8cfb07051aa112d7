"""An MLIR-style toolkit for sharded tensor programs.

Each name is imported when it is first used, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshir.dialects.builtin import Module
    from meshir.ir.diagnostics import Diagnostic, Error, collect_diagnostics
    from meshir.ir.verifier import verify
    from meshir.parser import parse
    from meshir.passes.inspect.checker import check
    from meshir.passes.inspect.explainer import explain
    from meshir.passes.manager import run_passes
    from meshir.passes.planning.packing import pack_buffers
    from meshir.runtime.custom_calls import register_custom_call
    from meshir.runtime.interpreter import evaluate

__version__ = "0.1.0"

__all__ = [
    "Diagnostic",
    "Error",
    "Module",
    "check",
    "collect_diagnostics",
    "evaluate",
    "explain",
    "pack_buffers",
    "parse",
    "register_custom_call",
    "run_passes",
    "verify",
]

_HOMES = {
    "Diagnostic": "ir.diagnostics",
    "Error": "ir.diagnostics",
    "Module": "dialects.builtin",
    "check": "passes.inspect.checker",
    "collect_diagnostics": "ir.diagnostics",
    "evaluate": "runtime.interpreter",
    "explain": "passes.inspect.explainer",
    "pack_buffers": "passes.planning.packing",
    "parse": "parser",
    "register_custom_call": "runtime.custom_calls",
    "run_passes": "passes.manager",
    "verify": "ir.verifier",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'meshir' has no attribute '{name}'")
    value = globals()[name] = getattr(import_module(f"meshir.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
