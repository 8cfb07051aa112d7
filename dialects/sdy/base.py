"""The dialect, and what its ops share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from meshir.dialects.sdy.attributes import AxesPerDim, AxisList, AxisMoves, ManualAxes
from meshir.ir.attributes import Attribute, IntegerAttr
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.dialect import Dialect, lark_files_beside
from meshir.ir.effects import PURE
from meshir.ir.kinds import I32_ATTR, Kind, instance_of
from meshir.ir.operation import Access, Operation
from meshir.ir.sharding import REDUCTIONS, Mesh, ShardingPerValue, TensorSharding
from meshir.ir.spelling import comma_separated
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I32, Type

OpCheck = Callable[[Operation, str, SymbolTable], None]
SignatureCheck = Callable[[Operation, str, Type, Attribute, SymbolTable], None]


class SdyDialect(Dialect):
    """The checks of discardable `sdy.*` attributes are filed here by attribute name."""

    def __init__(self) -> None:
        super().__init__("sdy", lark_files_beside(__file__))
        self.op_checks: dict[str, OpCheck] = {}
        self.signature_checks: dict[str, SignatureCheck] = {}

    def verify_op_attribute(self, op: Operation, name: str, symbols: SymbolTable) -> None:
        if check := self.op_checks.get(name):
            check(op, name, symbols)

    def verify_signature_attribute(
        self,
        function: Operation,
        what: str,
        type: Type,
        name: str,
        value: Attribute,
        symbols: SymbolTable,
    ) -> None:
        if check := self.signature_checks.get(name):
            check(function, what, type, value, symbols)


SDY = SdyDialect()


def _contents_of(cls: Any, description: str, rule: str) -> Kind[Any]:
    """A kind that reads as the one field of `cls`, and is written without the `#sdy` wrapper."""
    (field,) = cls.field_names()
    return Kind(
        description,
        lambda attribute: isinstance(attribute, cls),
        lambda items: cls(tuple(items)),
        lambda attribute: getattr(attribute, field),
        rule,
        lambda items: cls(tuple(items)).spell_body(),
    )


def choice_of(what: str, words: Sequence[str], rule: str | None = None) -> Kind[str]:
    """One of `words`, stored as its index."""

    def stored(word: str) -> Attribute:
        if word not in words:
            problem = f"{what} must be one of {comma_separated(words)}, not '{word}'"
            raise Error.at(None, problem + did_you_mean(word, words))
        return IntegerAttr(words.index(word), I32)

    return Kind(
        f"an i32 among {comma_separated(f'{index} ({word})' for index, word in enumerate(words))}",
        lambda found: I32_ATTR.accepts(found) and 0 <= I32_ATTR.unwrap(found) < len(words),
        stored,
        lambda found: words[found.value],
        rule,
    )


REDUCTION = choice_of("a reduction", REDUCTIONS)
MESH = instance_of(Mesh, "a #sdy.mesh").written_as("defined_mesh", Mesh.spell_body)
TENSOR_SHARDING = instance_of(TensorSharding, "a #sdy.sharding").written_as(
    "sharding", TensorSharding.spell_body
)
SHARDINGS = _contents_of(ShardingPerValue, "a #sdy.sharding_per_value", "shardings")
MANUAL_AXES = _contents_of(ManualAxes, "a #sdy<manual_axes{...}>", "axis_names")
AXIS_LIST = _contents_of(AxisList, "a #sdy<axis_ref_list{...}>", "axis_list")
AXES_PER_DIM = _contents_of(AxesPerDim, "a #sdy<list_of_axis_ref_lists[...]>", "axis_lists")
AXIS_MOVES = _contents_of(AxisMoves, "a #sdy<all_to_all_param_list[...]>", "axis_moves")


class SdyOp(Operation, dialect=SDY, abstract=True):
    __slots__ = ()
    access = Access.NONE
    effects = PURE

    def bound_axes(self) -> Sequence[str]:
        """The mesh axes that no sharding inside this op may name."""
        return ()

    def flops(self) -> int:
        return 0


class IdentityOp(SdyOp, abstract=True):
    """Its result has the same global value as its one operand."""

    __slots__ = ()
    derives_dynamic_shapes = True

    def infer(self) -> Type:
        return self.operands[0].type

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return inferred is written

    def viewed_operand(self, index: int) -> int | None:
        return 0

    def evaluate(self, value: Any) -> Any:
        return (value,)

    # The transformations themselves hand a result's sharding on to what they derive from it.

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return tangents

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return cotangents

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.operands


class ShardingHolder(IdentityOp, abstract=True):
    """It keeps the sharding of its result in an attribute of its own."""

    __slots__ = ()
    sharding_key: ClassVar[str] = "sharding"

    def result_sharding(self, index: int) -> TensorSharding | None:
        stored = self.attributes.entries.get(self.sharding_key)
        return stored if isinstance(stored, TensorSharding) else None

    def set_result_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        """A sharding that the op cannot do without is never removed."""
        if shardings[0] is not None or self.layout.attributes[self.sharding_key].default is None:
            self.set_attribute(self.sharding_key, shardings[0])
