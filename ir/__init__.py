"""The IR, and the vocabulary that ops are defined in. docs/extending.md shows it in use."""

from meshir.ir.arrays import Array
from meshir.ir.attributes import (
    ArrayAttr,
    Attribute,
    Dictionary,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    StructAttr,
    SymbolRef,
)
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.constraints import ANY_TYPE, RANKED_TENSOR, Constraint, tensor_of
from meshir.ir.dense import DenseElements
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.dialect import Dialect
from meshir.ir.effects import DOES_IO, PURE, Effect
from meshir.ir.equality import structurally_equal
from meshir.ir.fields import attribute, operand, operands, region, result_type, result_types
from meshir.ir.kinds import BOOL, F32_ATTR, I64_ARRAY, I64_ATTR, STRING, Kind
from meshir.ir.locations import FileLocation, Location
from meshir.ir.operation import Operation
from meshir.ir.patterns import PatternSet, canonicalization
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import AxisRef, DimSharding, Mesh, TensorSharding
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Directive
from meshir.ir.types import (
    DYNAMIC,
    ComplexType,
    FloatType,
    FunctionType,
    IntegerType,
    TensorType,
    TupleType,
    Type,
)
from meshir.ir.values import BlockArgument, Value

__all__ = [
    "ANY_TYPE",
    "BOOL",
    "DOES_IO",
    "DYNAMIC",
    "F32_ATTR",
    "I64_ARRAY",
    "I64_ATTR",
    "PURE",
    "RANKED_TENSOR",
    "STRING",
    "Array",
    "ArrayAttr",
    "Attribute",
    "AxisRef",
    "Batch",
    "Block",
    "BlockArgument",
    "Builder",
    "ComplexType",
    "Constraint",
    "DenseElements",
    "Derivatives",
    "Derived",
    "Dialect",
    "Dictionary",
    "DimSharding",
    "Directive",
    "Effect",
    "FactorKind",
    "FileLocation",
    "FloatAttr",
    "FloatType",
    "FunctionType",
    "IntegerAttr",
    "IntegerType",
    "Kind",
    "Location",
    "Mesh",
    "Operation",
    "PatternSet",
    "Region",
    "Rewriter",
    "RuleBuilder",
    "ShardingRule",
    "StringAttr",
    "StructAttr",
    "SymbolRef",
    "SymbolTable",
    "TensorSharding",
    "TensorType",
    "TupleType",
    "Type",
    "Value",
    "attribute",
    "canonicalization",
    "operand",
    "operands",
    "region",
    "result_type",
    "result_types",
    "structurally_equal",
    "tensor_of",
]
