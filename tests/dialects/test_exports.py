"""What the dialect packages export, and what the table of ops says of each."""

import inspect

import pytest

from meshir.dialects import chlo, sdy, stablehlo
from meshir.dialects.stablehlo.pointwise import Pointwise
from meshir.ir.attributes import Attribute
from meshir.ir.dialect import BUNDLED_DIALECTS, find_dialect
from meshir.ir.operation import Operation
from meshir.ir.types import Type


def ops_of(name):
    ops = find_dialect(name).ops.values()
    return [cls for cls in ops if cls.__module__.startswith("meshir.dialects.")]


@pytest.mark.parametrize("package", [stablehlo, chlo, sdy])
def test_every_op_is_exported(package):
    ops = ops_of(package.__name__.rpartition(".")[2])
    assert ops
    assert [cls for cls in ops if getattr(package, cls.__name__, None) is not cls] == []


@pytest.mark.parametrize(("package", "functions"), [(stablehlo, ["id_table"]), (chlo, [])])
def test_only_ops_attributes_and_types_are_exported(package, functions):
    others = [
        name
        for name, found in vars(package).items()
        if not (name.startswith("_") or inspect.ismodule(found))
        and not (inspect.isclass(found) and issubclass(found, Operation | Attribute | Type))
    ]
    assert others == functions


@pytest.mark.parametrize("name", BUNDLED_DIALECTS)
def test_every_op_has_a_summary_unless_it_is_a_row_of_a_table(name):
    def is_row(cls):
        return issubclass(cls, Pointwise) and inspect.getsource(cls).count("\n    __slots__") == 0

    assert [cls for cls in ops_of(name) if not (cls.__doc__ or is_row(cls))] == []
