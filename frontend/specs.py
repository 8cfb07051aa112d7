"""`Spec`: an array without its elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from meshir.frontend import emit
from meshir.frontend.places import fault
from meshir.frontend.sharding import Sharding, checked_sharding
from meshir.frontend.symbolic import Dim, Shape, Size, as_size, is_size, parse_size, same
from meshir.frontend.tracer import describe, element_type, is_weak


class Spec:
    """A shape, a dtype and perhaps a sharding. A size such as `"batch"` or `"2*n"` is symbolic."""

    def __init__(
        self, shape: Any, dtype: Any = np.float32, sharding: Sharding | None = None
    ) -> None:
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        self.shape: Shape = tuple(map(_read_size, sizes))
        try:
            self.dtype = np.dtype(_ml_dtype(dtype) or dtype).newbyteorder("=")
        except TypeError:
            raise fault(f"{dtype!r} is not a dtype") from None
        element_type(self.dtype)
        self.sharding = checked_sharding(sharding, "the sharding of a Spec")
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
        spec = Spec(tuple(array.shape), array.dtype)
        spec.weak = is_weak(example)
        return spec

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def fits(self, x: Any) -> bool:
        return same(self.shape, x.shape) and self.dtype == x.dtype

    def describe(self) -> str:
        return describe(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"Spec({self.describe()}{f', {self.sharding}' if self.sharding else ''})"


def _read_size(entry: Any) -> Size:
    size = parse_size(entry) if isinstance(entry, str) else entry
    if not is_size(size) or (not isinstance(size, Dim) and size < 0):
        raise fault(f"a size must be a number from 0, or a name such as 'batch', not {entry!r}")
    return as_size(size)


def _ml_dtype(name: Any) -> Any:
    """NumPy knows a name such as "bfloat16" only once ml_dtypes is loaded."""
    if not isinstance(name, str) or name in np.sctypeDict:
        return None
    import ml_dtypes

    return getattr(ml_dtypes, name, None)
