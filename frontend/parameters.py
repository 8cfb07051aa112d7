"""The static parameters of primitives, as attributes."""

from __future__ import annotations

import numpy as np

from meshir.ir import ArrayAttr, Attribute, DenseElements, FloatAttr, IntegerAttr, Kind, StringAttr
from meshir.ir.arrays import dtype_of, element_type_for, from_array, to_array
from meshir.ir.attributes import UNIT_ATTR, TypeAttr, plain_value
from meshir.ir.diagnostics import Error
from meshir.ir.kinds import BOOL, I64_ATTR

_WHAT = "a number, a string, None, a dtype, a constant array or a tuple of these"


def _stored(value: object) -> Attribute:
    match value:
        case Attribute():
            return value
        case None:
            return UNIT_ATTR
        case bool() | np.bool_():
            return BOOL.wrap(bool(value))
        case int() | np.integer():
            return I64_ATTR.wrap(int(value))
        case float() | np.floating():
            return FloatAttr.of(float(value))
        case str():
            return StringAttr(value)
        case tuple() | list():
            return ArrayAttr(tuple(map(_stored, value)))
        case np.ndarray():
            return from_array(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return TypeAttr(element_type_for(np.dtype(value)))
    raise Error.at(None, f"a static parameter must be {_WHAT}, not {value!r}")


def _read(found: Attribute) -> object:
    match found:
        case ArrayAttr(items):
            return tuple(map(_read, items))
        case DenseElements():
            return to_array(found)
        case TypeAttr(type):
            return dtype_of(type)
    return None if found is UNIT_ATTR else plain_value(found)


def _is_parameter(found: Attribute) -> bool:
    if isinstance(found, ArrayAttr):
        return all(map(_is_parameter, found.items))
    kinds = IntegerAttr | FloatAttr | StringAttr | DenseElements | TypeAttr
    return found is UNIT_ATTR or isinstance(found, kinds)


PARAMETER: Kind[object] = Kind(_WHAT, _is_parameter, _stored, _read)
