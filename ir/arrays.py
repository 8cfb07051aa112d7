"""The bridge between IR types and NumPy. Importing this module loads neither NumPy nor ml_dtypes.

Dialects write `from meshir.ir.arrays import Array, np`; `np` loads when it is first used.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error
from meshir.ir.floats import FORMATS
from meshir.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I64,
    INDEX,
    ComplexType,
    FloatType,
    IntegerType,
    TensorType,
    Type,
)

__all__ = ["Array", "DType", "LazyModule", "dtype_of", "from_array", "np", "to_array", "type_of"]


class LazyModule:
    """Stands for a module that is slow to import, until one of its names is needed."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = self.__dict__[name] = getattr(import_module(self._module_name), name)
        return value


if TYPE_CHECKING:
    import numpy as np

    Array: TypeAlias = np.ndarray[Any, Any]
    """A NumPy array, for annotations that import no NumPy."""
    DType: TypeAlias = np.dtype[Any]
else:
    np = LazyModule("numpy")
    Array = DType = Any


def _float_dtype_name(name: str) -> str:
    width, _, layout = name.removeprefix("f").partition("E")
    return "bfloat16" if name == "bf16" else f"float{width}" + (layout and f"_e{layout.lower()}")


_DTYPE_NAMES: dict[Type, str] = {
    I1: "bool",
    **{IntegerType(width): f"int{width}" for width in (2, 4, 8, 16, 32, 64)},
    **{IntegerType(width, "u"): f"uint{width}" for width in (2, 4, 8, 16, 32, 64)},
    **{FloatType(n): _float_dtype_name(n) for n in FORMATS if n not in ("tf32", "f80", "f128")},
    ComplexType(BF16): "bcomplex32",
    ComplexType(F16): "complex32",
    ComplexType(F32): "complex64",
    ComplexType(F64): "complex128",
}
_ELEMENT_TYPES = {name: element for element, name in _DTYPE_NAMES.items()}


@cache
def dtype_of(element: Type) -> DType:
    name = _DTYPE_NAMES.get(I64 if element is INDEX else element)
    if name is None:
        raise Error.at(None, f"NumPy has no element type for {element}")
    scalar = getattr(np, name, None) or getattr(import_module("ml_dtypes"), name, None)
    if scalar is None:
        raise Error.at(None, f"{element} needs a newer ml_dtypes: pip install -U ml_dtypes")
    dtype: DType = np.dtype(scalar)
    return dtype


def element_type_for(dtype: DType) -> Type:
    if dtype.name not in _ELEMENT_TYPES:
        raise Error.at(None, f"StableHLO has no element type for NumPy's {dtype}")
    return _ELEMENT_TYPES[dtype.name]


def element_named(text: str) -> Type | None:
    return next((element for element in _DTYPE_NAMES if str(element) == text), None)


def type_of(array: Array) -> TensorType:
    return TensorType(array.shape, element_type_for(array.dtype))


def to_array(constant: DenseElements) -> Array:
    """A read-only view of the constant. A splat takes no more memory than one element."""
    flat = np.frombuffer(constant.data, dtype_of(constant.type.element_type))
    if constant.is_splat:
        return np.broadcast_to(flat.reshape(()), constant.type.shape)
    return flat.reshape(constant.type.shape)


def from_array(array: Array) -> DenseElements:
    """The constant with these elements. A broadcast scalar is never expanded."""
    array = np.asarray(array)
    stored = array if any(array.strides) else array.flat[:1]
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    return DenseElements.from_bytes(type_of(array), stored.tobytes())
