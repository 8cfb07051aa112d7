"""`meshir.evaluate`. The interpreter itself knows manual regions only in their sdy form."""

from __future__ import annotations

from typing import Any

from meshir.dialects.builtin import Module
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.runtime.interpreter import Interpreter


def evaluate(module: Module, *arrays: Any, entry: str = "main") -> list[Any]:
    """The results of running the function `entry` on one array per argument."""
    imported = with_sdy_shardings(module) if isinstance(module, Module) else module
    return Interpreter(imported).run(*arrays, entry=entry)
