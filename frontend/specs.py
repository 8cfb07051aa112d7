"""`Spec`: an array without its elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from meshir.frontend import emit
from meshir.frontend.places import fault
from meshir.frontend.sharding import Sharding, checked_sharding, from_named
from meshir.frontend.symbolic import Dim, Shape, Size, as_size, is_size, parse_size, same
from meshir.frontend.tracer import Tracer, describe, element_type, is_weak
from meshir.ir.arrays import DType
from meshir.ir.diagnostics import did_you_mean

_KINDS = {"f": "float", "i": "int", "ui": "uint"}
_MLIR_NAMES = {f"{k}{bits}": f"{_KINDS[k]}{bits}" for k in _KINDS for bits in (16, 32, 64)}
_MLIR_NAMES |= {"bf16": "bfloat16", "ui8": "uint8"}
_AMBIGUOUS = {"i1": "bool to MLIR but int8 to NumPy", "i8": "int8 to MLIR but int64 to NumPy"}


class Spec:
    """A shape, a dtype and perhaps a sharding. A size such as `"batch"` or `"2*n"` is symbolic."""

    def __init__(
        self,
        shape: Size | str | Sequence[Size | str],
        dtype: DTypeLike = np.float32,
        sharding: Sharding | None = None,
    ) -> None:
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        self.shape: Shape = tuple(map(_read_size, sizes))
        self.dtype = _read_dtype(dtype)
        element_type(self.dtype)
        self.sharding = checked_sharding(sharding, "the sharding of a Spec")
        if self.sharding:
            self.sharding.check_rank(self.shape, "a Spec")
        self.weak = False

    @staticmethod
    def of(example: Any) -> Spec:
        """The spec of an array, a Python number, or anything else with a shape and a dtype."""
        if isinstance(example, Spec):
            return example
        if isinstance(example, Dim):
            example = 0
        is_array = hasattr(example, "shape") and hasattr(example, "dtype")
        array = example if is_array else np.asarray(emit.operand(example))
        spec = Spec(tuple(array.shape), array.dtype, from_named(getattr(array, "sharding", None)))
        spec.weak = is_weak(example)
        return spec

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def fits(self, x: Tracer | Spec) -> bool:
        return same(self.shape, x.shape) and self.dtype == x.dtype

    def describe(self) -> str:
        return describe(self.shape, self.dtype)

    def _key(self) -> tuple[object, ...]:
        return tuple(map(str, self.shape)), self.dtype, self.sharding

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Spec({self.describe()}{f', {self.sharding}' if self.sharding else ''})"


def _read_size(entry: object) -> Size:
    size = parse_size(entry) if isinstance(entry, str) else entry
    if not is_size(size) or (not isinstance(size, Dim) and size < 0):
        raise fault(f"a size must be a number from 0, or a name such as 'batch', not {entry!r}")
    return as_size(size)


def _read_dtype(name: DTypeLike) -> DType:
    """A NumPy dtype, one of ml_dtypes, or an element type of MLIR such as "f32"."""
    if isinstance(name, str):
        if name in _AMBIGUOUS:
            raise fault(f"{name!r} is {_AMBIGUOUS[name]}; write one of those names")
        name = _MLIR_NAMES.get(name, name)
        if name not in np.sctypeDict:  # NumPy knows "bfloat16" only once ml_dtypes is loaded
            import ml_dtypes

            name = getattr(ml_dtypes, name, name)
    try:
        dtype: DType = np.dtype(name)
    except TypeError:
        hint = did_you_mean(str(name), [*_MLIR_NAMES, *_MLIR_NAMES.values()])
        raise fault(f"{name!r} is not a dtype{hint}") from None
    return dtype.newbyteorder("=")
