"""The forms in which Python code may hand over a program for advice."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error


def as_module(program: object, examples: Sequence[object] = ()) -> Module:
    """A module as it is; or what `from_jax` makes of a JAX function, jitted, traced or lowered."""
    if isinstance(program, Module):
        if examples:
            raise Error.at(None, "a module has its shapes, and takes no examples")
        return program
    if isinstance(program, str | bytes | PathLike):
        problem = "expected a module or a JAX function; `meshir.parse(text)` gives a module"
        raise Error.at(None, problem)
    from meshir.frontend.from_jax import from_jax  # on first use, as it loads NumPy

    return from_jax(program, *examples)
