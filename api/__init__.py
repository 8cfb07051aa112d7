"""An MLIR-style toolkit for sharded tensor programs.

Each name is imported when it is first used, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshir.dialects.builtin import Module
    from meshir.frontend.collectives import (
        all_gather,
        all_to_all,
        axis_index,
        axis_size,
        pmax,
        ppermute,
        psum,
        psum_scatter,
    )
    from meshir.frontend.control_flow import cond, scan, while_loop
    from meshir.frontend.custom_rules import custom_jvp, custom_vjp
    from meshir.frontend.from_jax import from_jax
    from meshir.frontend.functions.indexing import at
    from meshir.frontend.manual import manual
    from meshir.frontend.primitives import primitive
    from meshir.frontend.sharding import Mesh, constrain, shard_alike
    from meshir.frontend.specs import Spec
    from meshir.frontend.tracing import trace
    from meshir.frontend.transforms import grad, jvp, stop_gradient, value_and_grad, vmap
    from meshir.ir.diagnostics import Diagnostic, Error, collect_diagnostics
    from meshir.ir.effects import Effect
    from meshir.ir.verifier import verify
    from meshir.parser import parse
    from meshir.passes.inspect.checker import check
    from meshir.passes.inspect.explainer import explain
    from meshir.passes.inspect.report import report
    from meshir.passes.manager import run_passes
    from meshir.passes.planning.packing import pack_buffers
    from meshir.runtime.custom_calls import register_custom_call
    from meshir.runtime.interpreter import evaluate

__version__ = "0.1.0"

__all__ = [
    "Diagnostic",
    "Effect",
    "Error",
    "Mesh",
    "Module",
    "Spec",
    "all_gather",
    "all_to_all",
    "at",
    "axis_index",
    "axis_size",
    "check",
    "collect_diagnostics",
    "cond",
    "constrain",
    "custom_jvp",
    "custom_vjp",
    "evaluate",
    "explain",
    "from_jax",
    "grad",
    "jvp",
    "manual",
    "pack_buffers",
    "parse",
    "pmax",
    "ppermute",
    "primitive",
    "psum",
    "psum_scatter",
    "register_custom_call",
    "report",
    "run_passes",
    "scan",
    "shard_alike",
    "stop_gradient",
    "trace",
    "value_and_grad",
    "verify",
    "vmap",
    "while_loop",
]

_HOMES = {
    "Diagnostic": "ir.diagnostics",
    "Effect": "ir.effects",
    "Error": "ir.diagnostics",
    "Mesh": "frontend.sharding",
    "Module": "dialects.builtin",
    "check": "passes.inspect.checker",
    "Spec": "frontend.specs",
    "all_gather": "frontend.collectives",
    "all_to_all": "frontend.collectives",
    "at": "frontend.functions.indexing",
    "axis_index": "frontend.collectives",
    "axis_size": "frontend.collectives",
    "collect_diagnostics": "ir.diagnostics",
    "cond": "frontend.control_flow",
    "constrain": "frontend.sharding",
    "custom_jvp": "frontend.custom_rules",
    "custom_vjp": "frontend.custom_rules",
    "evaluate": "runtime.interpreter",
    "explain": "passes.inspect.explainer",
    "from_jax": "frontend.from_jax",
    "grad": "frontend.transforms",
    "jvp": "frontend.transforms",
    "manual": "frontend.manual",
    "pack_buffers": "passes.planning.packing",
    "parse": "parser",
    "pmax": "frontend.collectives",
    "ppermute": "frontend.collectives",
    "primitive": "frontend.primitives",
    "psum": "frontend.collectives",
    "psum_scatter": "frontend.collectives",
    "register_custom_call": "runtime.custom_calls",
    "report": "passes.inspect.report",
    "run_passes": "passes.manager",
    "scan": "frontend.control_flow",
    "shard_alike": "frontend.sharding",
    "stop_gradient": "frontend.transforms",
    "trace": "frontend.tracing",
    "value_and_grad": "frontend.transforms",
    "verify": "ir.verifier",
    "vmap": "frontend.transforms",
    "while_loop": "frontend.control_flow",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'meshir' has no attribute '{name}'")
    value = globals()[name] = getattr(import_module(f"meshir.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
