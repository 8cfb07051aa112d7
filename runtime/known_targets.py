"""The custom calls that JAX emits and that run without being registered."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from meshir.dialects.chlo import Erf
from meshir.dialects.chlo.top_k import ranking
from meshir.dialects.stablehlo import CustomCall
from meshir.dialects.stablehlo.calls import PLACEMENT_TARGETS
from meshir.ir.arrays import Array, dtype_of
from meshir.ir.attributes import FALSE, Dictionary, plain_value
from meshir.ir.diagnostics import Error
from meshir.ir.machine import Machine
from meshir.runtime.lapack import LAPACK_TARGETS
from meshir.runtime.sized_calls import SIZED_TARGETS, run_sized


def _identity(*operands: Array, op: CustomCall) -> tuple[Array, ...]:
    return operands[: len(op.results)]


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


def _erf(x: Array, *, op: CustomCall) -> Any:
    return Erf.create(op.operands, op.result_types).evaluate(x)


def _top_k(x: Array, *, op: CustomCall) -> tuple[Array, Array]:
    options = op.attributes.get("mhlo.attributes")
    largest = not isinstance(options, Dictionary) or options.get("largest") is not FALSE
    indices = ranking(x, op.results[0].shape[-1], -1, largest)
    return np.take_along_axis(x, indices, -1), indices.astype(np.int32)


def _approximate_top_k(
    *operands: Array, op: CustomCall, machine: Machine, reduction_dim: int
) -> list[Array]:
    """Exact, as on XLA's CPU. Of the comparator, only the direction matters."""
    x, *others = inputs = operands[: len(op.results)]
    pairs = [np.ones((), x.dtype), np.zeros((), x.dtype)]
    pairs += [np.zeros((), other.dtype) for other in others for _ in range(2)]
    (largest,) = machine.call(op.called_computations[0], pairs)
    indices = ranking(x, op.results[0].shape[reduction_dim], reduction_dim, largest)
    return [np.take_along_axis(array, indices, reduction_dim) for array in inputs]


KNOWN_TARGETS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(PLACEMENT_TARGETS, _identity),
    **dict.fromkeys(SIZED_TARGETS, run_sized),
    **LAPACK_TARGETS,
    "AllocateBuffer": _allocate,
    "ApproxTopK": _approximate_top_k,
    "mhlo.erf": _erf,
    "mhlo.topk": _top_k,
    "shape_assertion": _shape_assertion,
}
