"""Shardings as a JAX user writes them."""

from __future__ import annotations

from meshir.ir.sharding import Axes, DimSharding, TensorSharding
from meshir.ir.spelling import comma_separated, quoted


def spell_spec(sharding: TensorSharding) -> str:
    """`P(("data", "fsdp"), None, "tensor")`, or `P()` for a tensor that is whole."""
    if sharding.is_fully_closed and not sharding.splitting_axes:
        return "P()"
    return f"P({comma_separated(map(_spell_dim, sharding.dims))})"


def spell_entry(axes: Axes) -> str:
    """What stands in a `P(...)` for one dimension."""
    names = [quoted(axis.name) for axis in axes]
    return f"({comma_separated(names)})" if len(names) > 1 else names[0] if names else "None"


def _spell_dim(dim: DimSharding) -> str:
    return spell_entry(dim.axes) if dim.axes or dim.is_closed else "P.UNCONSTRAINED"
