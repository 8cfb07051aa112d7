"""`Operation`: what an op states about itself, once, for every part of the toolkit to ask."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

from meshir.ir import fields
from meshir.ir.attributes import Attribute, Dictionary
from meshir.ir.diagnostics import Diagnostic, Error, Severity, report
from meshir.ir.effects import UNKNOWN_EFFECTS, Effects
from meshir.ir.flow import DataFlowEdge, Run
from meshir.ir.locations import UNKNOWN_LOCATION, TextLocation
from meshir.ir.node import Node
from meshir.ir.printing import printer
from meshir.ir.sharding import SHARDING, ShardingPerValue, TensorSharding, fill_open
from meshir.ir.sharding_rule import PropagationClass, ShardingRule
from meshir.ir.spelling import snake_case
from meshir.ir.types import Shape, Type, compatible
from meshir.ir.values import BlockArgument, Value

if TYPE_CHECKING:
    from meshir.ir.builder import Builder
    from meshir.ir.dense import DenseElements
    from meshir.ir.derivatives import Batch, Derivatives, Derived
    from meshir.ir.dialect import Dialect
    from meshir.ir.layout import Scope
    from meshir.ir.machine import Machine
    from meshir.ir.symbols import SymbolTable


class Access(Enum):
    WHOLE = auto()
    NONE = auto()  # it only keeps books, as a tuple or a constant does, and runs no kernel
    WINDOW = auto()  # it reads as much of its first operand as it writes
    UPDATE = auto()  # it writes its second operand over a part of its first


class ProductShape(NamedTuple):
    """`batch` products of a `rows` by `depth` matrix with a `depth` by `columns` one."""

    batch: int
    rows: int
    columns: int
    depth: int


@dataclass_transform(
    eq_default=False,
    field_specifiers=(
        fields.operand,
        fields.operands,
        fields.attribute,
        fields.region,
        fields.regions,
        fields.result_type,
        fields.result_types,
    ),
)
class Operation(Node):
    """An op. Subclass it, declare fields, and override what applies.

    The constructor takes the fields in order and infers the result types, unless they are fields
    too. Class keywords: `dialect` (inherited), `mnemonic` (by default the class name in snake
    case) and `abstract`, for a family of ops.
    """

    __slots__ = ()
    name: ClassVar[str]
    dialect: ClassVar[Dialect]
    layout: ClassVar[fields.FieldTable] = fields.FieldTable({})

    # The custom form, in the language of `meshir.ir.syntax`. None leaves only the generic form.
    syntax: ClassVar[str | None] = None
    effects: ClassVar[Effects] = UNKNOWN_EFFECTS
    is_commutative: ClassVar[bool] = False
    is_terminator: ClassVar[bool] = False
    is_registered: ClassVar[bool] = True
    # The op has no result, but may be written `%r = op %x`, which makes `%r` stand for `%x`.
    result_name_aliases_operand: ClassVar[bool] = False

    # What it does with memory, besides reading its operands and writing its results whole.
    access: ClassVar[Access] = Access.WHOLE

    # About the op's regions.
    is_isolated: ClassVar[bool] = False  # they use no value from outside
    is_symbol_table: ClassVar[bool] = False  # they hold symbols, and need no terminator
    single_block: ClassVar[bool] = True
    default_dialect: ClassVar[str] = ""  # ops directly inside may leave out this prefix
    shares_argument_names: ClassVar[bool] = False  # the custom form names them once for all

    # True if `sharding_rule` looks beyond `signature()`, so that it must not be memoized.
    rule_depends_on_context: ClassVar[bool] = False
    # True if the derivative and batching rules need no sizes, so that `?` is no obstacle.
    derives_dynamic_shapes: ClassVar[bool] = False

    def __init_subclass__(
        cls, *, dialect: Dialect | None = None, mnemonic: str = "", abstract: bool = False
    ) -> None:
        if "__slots__" not in vars(cls):
            raise TypeError(f"op class {cls.__name__} must set `__slots__ = ()`")
        own = {name: field for name, field in vars(cls).items() if isinstance(field, fields.Field)}
        if taken := [name for name in own if hasattr(Operation, name) or name == "name"]:
            raise TypeError(f"{cls.__name__} cannot name a field '{taken[0]}': every op uses it")
        if own:
            cls.layout = fields.FieldTable({**cls.layout.fields, **own})
            setattr(cls, "__match_args__", tuple(cls.layout.fields))  # noqa: B010
        if dialect is not None:
            cls.dialect = dialect
        if not abstract:
            cls.name = f"{cls.dialect.name}.{mnemonic or snake_case(cls.__name__)}"
            cls.dialect.add_op(cls)

    def __init__(self, *values: Any, **named: Any) -> None:
        declared = self.layout.fields
        given = dict(zip(declared, values), **named)
        if len(given) != len(values) + len(named) or not given.keys() <= declared.keys():
            raise TypeError(f"{type(self).__name__}() takes {', '.join(declared) or 'nothing'}")
        parts: dict[type, list[Any]] = {
            fields.OperandField: [],
            fields.ResultField: [],
            fields.RegionField: [],
        }
        attributes: dict[str, Attribute | None] = {}
        for name, field in declared.items():
            value = given.get(name, field.default)
            if value is fields.REQUIRED:
                raise TypeError(f"{type(self).__name__}() needs a value for '{name}'")
            if isinstance(field, fields.PositionalField):
                parts[type(field)] += value if field.variadic else [value]
            elif isinstance(field, fields.AttributeField):
                attributes[field.key] = field.stored(value)
        operands, types, regions = parts.values()
        stored = Dictionary.of({k: found for k, found in attributes.items() if found is not None})
        self._assemble(operands, types, stored, regions, UNKNOWN_LOCATION)
        if not self.layout.results:
            self.infer_results()

    def infer_results(self) -> None:
        """Give a newly made op the results that `infer` says it has."""
        self.results = [Value(type, self, i) for i, type in enumerate(self.inferred_types() or ())]

    def update(self, **changes: Any) -> None:
        """Set attribute fields from their Python values."""
        for name, value in changes.items():
            field = self.layout.fields[name]
            assert isinstance(field, fields.AttributeField)
            self.set_attribute(field.key, field.stored(value))

    def rebuild(
        self, operands: Iterable[Value], types: Sequence[Type] | None = None, **changes: Any
    ) -> Self:
        """A copy on other operands, with attribute fields changed. Types are inferred if it can."""
        regions = [region.clone() for region in self.regions]
        copy = self.create(
            operands, self.result_types if types is None else types, self.attributes, regions
        )
        copy.location = self.location
        copy.update(**changes)
        if types is None and not self.layout.results:
            copy.infer_results()
        return copy

    # Types and validity. `verify` and `infer` may look only at what is in `signature()`, as their
    # outcome is memoized, and not at `sdy.sharding`. They run once the fields are known to be
    # present and of the right kinds.

    def verify(self) -> None:
        """Raise `self.error(...)` if the op breaks a rule. It runs before `infer`."""

    def infer(self) -> Type | Sequence[Type] | None:
        """The result types, or None if they do not follow from the rest. It may raise as well."""
        return None if self.layout.results else ()

    def inferred_types(self) -> Sequence[Type] | None:
        inferred = self.infer()
        return (inferred,) if isinstance(inferred, Type) else inferred

    def default_types(self, symbols: SymbolTable) -> Sequence[Type] | None:
        """The result types where the text leaves them out; None if they must be written.

        The op has no results yet. Override this if they are fields, but have a usual value.
        """
        return None if self.layout.results else self.inferred_types()

    def default_argument_types(self, symbols: SymbolTable) -> Sequence[Type] | None:
        """The same for its region's arguments. The op has only what is written before those."""
        return None

    def manual_scope(self, symbols: SymbolTable) -> Scope | None:
        """The mesh and axes along which its region runs per device, from its attributes alone."""
        return None

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return compatible(inferred, written)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        """Check what involves parents, users, symbols or the ops in regions. It runs last."""

    def verify_before_regions(self, symbols: SymbolTable) -> None:
        """Like `verify_in_context`, for an op with regions: it runs before they are checked."""

    # Meaning.

    def own_effects(self) -> Effects:
        """The effects apart from those of regions and callees, which `EffectAnalysis` adds."""
        return self.effects

    def runs(self) -> Sequence[Run]:
        """The regions and functions that it runs on whole tensors.

        A combiner or comparator is none of them: its work is part of the op's `flops`.
        """
        return ()

    def callees(self) -> Sequence[str]:
        """The functions that it may run in any way."""
        return ()

    def values_read(self) -> Sequence[Value]:
        """What must stay in memory until the op is over."""
        if self.regions and not self.is_isolated:
            return [*self.operands, *(value for r in self.regions for value in r.captures())]
        return self.operands

    def evaluate(self, *operands: Any, **_: Any) -> Any:
        """The result array, or a tuple of them, from one NumPy array per operand."""
        raise self.error("cannot be evaluated")

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        """Override this in place of `evaluate` to run regions, call, or talk to other devices."""
        results = self.evaluate(*operands)
        return results if isinstance(results, tuple | list) else (results,)

    def constant_value(self) -> DenseElements | None:
        """The elements, if this op is a constant."""
        return None

    def fold(self) -> Value | DenseElements | Sequence[Value] | None:
        """Existing values, or a constant, that the results equal bit for bit. It builds no op."""
        return None

    def flops(self) -> int | None:
        """Arithmetic operations in one run on static shapes; None if that is not known."""
        return None

    def product_shape(self, shapes: Sequence[Shape]) -> ProductShape | None:
        """The matrix product that it amounts to, on operands and results of these shapes."""
        return None

    def precision(self) -> tuple[Type | None, int]:
        """The element type that its arithmetic is done in, and in how many passes."""
        return next((value.element_type for value in (*self.operands, *self.results)), None), 1

    def product_precision(self) -> str:
        """How exact a product of f32 must be: "default", "high" or "highest"."""
        return "default"

    @property
    def is_elementwise(self) -> bool:
        """Whether each result element depends only on the operand elements at its position.

        An operand may be a scalar, which is then at every position.
        """
        return False

    def data_flow_edges(self) -> Sequence[DataFlowEdge]:
        """The values that propagation shards alike. It is often `flows(self)`."""
        return ()

    # Derivatives and batching. A rule builds with `emit`, or just returns values of ops that are in
    # no block yet. It may use the op's operands and results, but `batch` only their types.

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        """The tangents of the results, from those of the operands, of which one is not None."""
        return None

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        """The cotangents of the operands that are `wanted`, from those of the results.

        Without this rule, the ops that `jvp` builds are transposed. So only an op that applies
        itself to its tangents, as a linear one does, needs both.
        """
        return None

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        """The results for a whole batch, each with the batch as dimension 0.

        An elementwise op needs no rule, and any other op without one is run in a loop. An op
        with effects and results is asked even if none of its operands is mapped.
        """
        return None

    def decompose(self, emit: Builder) -> Derived:
        """The results, computed by simpler ops. Their rules stand in for those this op lacks."""
        return None

    # Memory.

    def viewed_operand(self, index: int) -> int | None:
        """The operand whose bytes, in row-major order, are those of result `index`."""
        return None

    def overwritable_operands(self, index: int) -> Sequence[int]:
        """The operands over which result `index` could be written while the op runs."""
        if not self.is_elementwise:
            return ()
        shape = self.results[index].shape
        return [at for at, value in enumerate(self.operands) if value.shape == shape]

    # Sharding.

    def sharding_rule(self) -> ShardingRule | None:
        return None

    def conservative_sharding_rule(self) -> ShardingRule | None:
        return self.sharding_rule()

    def propagation_class(self) -> PropagationClass:
        return PropagationClass.PASS_THROUGH if self.is_elementwise else PropagationClass.OTHER

    def result_sharding(self, index: int) -> TensorSharding | None:
        stored = self.attributes.entries.get(SHARDING)
        return stored.get(index) if isinstance(stored, ShardingPerValue) else None

    def set_result_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        """Where only some results have a sharding, the others get an open one."""
        self.set_attribute(SHARDING, fill_open(shardings, self.result_types))

    def argument_sharding(self, argument: BlockArgument) -> TensorSharding | None:
        return None

    def set_argument_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        raise self.error("has no block arguments that can hold shardings")

    # Text and messages.

    @property
    def has_custom_form(self) -> bool:
        """False where `syntax` would lose something, so that the generic form is printed."""
        return self.syntax is not None

    def suggested_result_names(self) -> Sequence[str]:
        return ()

    def suggested_argument_name(self, argument: BlockArgument) -> str | None:
        return None

    def diagnostic(self, severity: Severity, message: str) -> Diagnostic:
        has_text = isinstance(self.location, TextLocation)
        excerpt = "" if has_text else printer().excerpt(self)
        return Diagnostic(severity, self.location, f"'{self.name}' op " + message, excerpt)

    def error(self, message: str) -> Error:
        return Error([self.diagnostic("error", message)])

    def warn(self, message: str) -> None:
        report(self.diagnostic("warning", message))

    def remark(self, message: str) -> None:
        report(self.diagnostic("remark", message))

    def to_text(self, generic: bool = False, debug_info: bool = False) -> str:
        return printer().to_text(self, generic, debug_info)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        position = self.location.position()
        return f"<{self.name} at {position}>" if position else f"<{self.name}>"
