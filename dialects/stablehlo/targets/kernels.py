"""How the targets run that are neither LAPACK's nor ops on symbolic sizes."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from meshir.dialects.stablehlo import CustomCall
from meshir.dialects.stablehlo.base import held_in
from meshir.dialects.stablehlo.numerics import ranking
from meshir.ir.arrays import Array, dtype_of
from meshir.ir.attributes import FALSE, Dictionary, plain_value
from meshir.ir.diagnostics import Error
from meshir.ir.machine import Machine
from meshir.ir.types import TensorType


def identity(*operands: Array, op: CustomCall) -> tuple[Array, ...]:
    return operands[: len(op.results)]


def shape_assertion(holds: Array, *sizes: Array, op: CustomCall) -> None:
    """JAX checks dynamic sizes with these. In the message, `{0}` stands for the first size."""
    if holds:
        return
    template = op.attributes.get("error_message")
    message = str(plain_value(template)) if template else "a shape assertion failed"
    known = {f"{{{index}}}": str(size) for index, size in enumerate(sizes)}
    raise Error.at(op.location, re.sub(r"\{\d+\}", lambda at: known.get(at[0], at[0]), message))


def allocate(*, op: CustomCall) -> list[Array]:
    types = [type for type in map(held_in, op.result_types) if isinstance(type, TensorType)]
    return [np.zeros(type.shape, dtype_of(type.element_type)) for type in types]


def as_op(x: Array, *, op: CustomCall) -> Any:
    if (found := op.as_op()) is None:
        raise op.error(f"must give the type that it takes, as {op.target.stands_for} does")
    return found.evaluate(x)


def top_k(x: Array, *, op: CustomCall) -> tuple[Array, Array]:
    options = op.attributes.get("mhlo.attributes")
    largest = not isinstance(options, Dictionary) or options.get("largest") is not FALSE
    indices = ranking(x, op.results[0].shape[-1], -1, largest)
    return np.take_along_axis(x, indices, -1), indices.astype(np.int32)


def approximate_top_k(
    *operands: Array, op: CustomCall, machine: Machine, reduction_dim: int
) -> list[Array]:
    """Exact, as on XLA's CPU. Of the comparator, only the direction matters."""
    x, *others = inputs = operands[: len(op.results)]
    pairs = [np.ones((), x.dtype), np.zeros((), x.dtype)]
    pairs += [np.zeros((), other.dtype) for other in others for _ in range(2)]
    (largest,) = machine.call(op.called_computations[0], pairs)
    indices = ranking(x, op.results[0].shape[reduction_dim], reduction_dim, largest)
    return [np.take_along_axis(array, indices, reduction_dim) for array in inputs]


def sparse_times_dense(values: Array, starts: Array, columns: Array, dense: Array) -> Array:
    """The matrix is in compressed rows."""
    rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    product = np.zeros((len(starts) - 1, *dense.shape[1:]), dense.dtype)
    np.add.at(product, rows, (dense[columns[: len(rows)]].T * values[: len(rows)]).T)
    return product
