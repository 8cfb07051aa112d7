"""Quantized types. At run time a quantized tensor holds the real values that it stands for."""

from __future__ import annotations

import re

from meshir.dialects.stablehlo.base import is_quantized
from meshir.dialects.stablehlo.numerics import convert, value_range, widen
from meshir.ir.arrays import Array, np
from meshir.ir.diagnostics import Error
from meshir.ir.floats import FORMATS
from meshir.ir.types import FloatType, IntegerType, Type

_SCALE = r"[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?(?::-?[0-9]+)?"
_UNIFORM = (
    r"!quant\.uniform<(?P<kind>u|ui|i|si)(?P<width>[1-9][0-9]?)"
    r"(?:<(?P<least>-?[0-9]+):(?P<greatest>-?[0-9]+)>)?:(?P<expressed>\w+)(?::(?P<axis>[0-9]+))?,"
    rf"\{{?(?P<scales>{_SCALE}(?:,{_SCALE})*)\}}?>"
)


def _parts(element: Type) -> re.Match[str]:
    parts = re.fullmatch(_UNIFORM, "".join(str(element).split()))
    if parts is None or parts["expressed"] not in FORMATS:
        raise Error.at(None, f"{element} must have the form !quant.uniform<i8:f32, 0.5:3>")
    return parts


def expressed_type(element: Type) -> Type:
    """The float type that a quantized type approximates. Any other type stands for itself."""
    return FloatType(_parts(element)["expressed"]) if is_quantized(element) else element


def storage_type(element: Type) -> Type:
    """The integer type that a quantized type is stored in. Any other type stands for itself."""
    if not is_quantized(element):
        return element
    parts = _parts(element)
    return IntegerType(int(parts["width"]), "u" if parts["kind"][0] == "u" else "")


def quantize(x: Array, element: Type) -> Array:
    """The nearest values that the quantized type can stand for."""
    parts = _parts(element)
    least, greatest = value_range(storage_type(element)) or (0, 0)
    pairs = [pair.partition(":") for pair in parts["scales"].split(",")]
    axis = parts["axis"] and int(parts["axis"])
    if len(pairs) != 1 if axis is None else x.shape[axis:][:1] != (len(pairs),):
        raise Error.at(None, f"the scales of {element} do not fit the shape {list(x.shape)}")
    x = widen(x)
    shape = [-1 if dim == axis else 1 for dim in range(x.ndim)]
    scale = np.array([float(scale) for scale, _, _ in pairs], x.dtype).reshape(shape)
    zero = np.array([int(zero or 0) for _, _, zero in pairs], x.dtype).reshape(shape)
    limits = int(parts["least"] or least), int(parts["greatest"] or greatest)
    stored = np.rint(np.clip(x / scale + zero, *limits))
    return convert(np.asarray((stored - zero) * scale), expressed_type(element))
