"""The custom calls that JAX emits and that run without being registered."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from meshir.dialects.stablehlo import CustomCall
from meshir.ir.arrays import Array, dtype_of
from meshir.ir.attributes import plain_value
from meshir.ir.diagnostics import Error


def _identity(*operands: Array) -> tuple[Array, ...]:
    return operands


def _shape_assertion(holds: Array, *sizes: Array, op: CustomCall) -> None:
    """JAX checks dynamic sizes with these. In the message, `{0}` stands for the first size."""
    if holds:
        return
    template = op.attributes.get("error_message")
    message = str(plain_value(template)) if template else "a shape assertion failed"
    known = {f"{{{index}}}": str(size) for index, size in enumerate(sizes)}
    raise Error.at(op.location, re.sub(r"\{\d+\}", lambda at: known.get(at[0], at[0]), message))


def _allocate(*, op: CustomCall) -> list[Array]:
    return [np.zeros(result.shape, dtype_of(result.element_type)) for result in op.results]


KNOWN_TARGETS: dict[str, Callable[..., Any]] = {
    "Sharding": _identity,
    "shape_assertion": _shape_assertion,
    "AllocateBuffer": _allocate,
}
