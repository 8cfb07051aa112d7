"""Ops whose meaning is given elsewhere: by the back end, or by a function of the module."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from meshir.dialects.func import called_function, verify_call
from meshir.dialects.stablehlo.asynchronous import FUTURE
from meshir.dialects.stablehlo.base import (
    ANY_VALUE,
    BUFFER,
    ELEMENTS,
    FUNCTION_TYPE_SYNTAX,
    STABLEHLO,
    StableHloOp,
)
from meshir.dialects.stablehlo.targets import TARGETS, UNKNOWN_TARGET, Target, rules, stated
from meshir.ir.attributes import NO_ATTRIBUTES, Attribute, Dictionary, StringAttr, StructAttr
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint, unranked_tensor_of
from meshir.ir.dense import DenseElements
from meshir.ir.derivatives import Derivatives, Derived
from meshir.ir.dialect import find_op
from meshir.ir.effects import UNKNOWN_EFFECTS, Effects
from meshir.ir.fields import attribute, operands, regions, result_types
from meshir.ir.flow import Run
from meshir.ir.kinds import (
    BOOL,
    DICTIONARY,
    I32_ATTR,
    STRING,
    SYMBOL,
    SYMBOL_NAME,
    Kind,
    array_of,
    instance_of,
)
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.sharding_rule import PropagationClass, ShardingRule
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import INDEX, TensorType, TupleType, Type, UnrankedTensorType, is_static_tensor
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Composite", "CustomCall", "OutputOperandAlias"]

TYPED_FFI = 4  # the highest `api_version`, whose configuration is a dictionary
Path = tuple[int, ...]  # leads to a member of nested tuples


@STABLEHLO.struct("output_operand_alias")
class OutputOperandAlias(StructAttr):
    """A part of the results that shares its memory with a part of an operand."""

    output_tuple_indices: tuple[int, ...]
    operand_index: int
    operand_tuple_indices: tuple[int, ...]


def _leaves(type: Type, path: Path = ()) -> Iterator[tuple[Path, Type]]:
    if isinstance(type, TupleType):
        for index, member in enumerate(type.members):
            yield from _leaves(member, (*path, index))
    else:
        yield path, type


_LEAF = ANY_VALUE | unranked_tensor_of(ELEMENTS) | BUFFER | FUTURE
_PASSABLE = Constraint(
    "a tensor, a buffer, a token, a future or a tuple",
    lambda type: all(_LEAF.accepts(leaf) for _, leaf in _leaves(type)),
)
_CONFIG: Kind[Attribute] = Kind(
    "a string or a dictionary", lambda found: isinstance(found, StringAttr | Dictionary)
)
_LAYOUT: Kind[DenseElements] = Kind(
    "a dense 1-dimensional tensor of index",
    lambda found: (
        isinstance(found, DenseElements)
        and found.type.rank == 1
        and found.type.element_type is INDEX
    ),
)
_TILINGS = array_of(array_of(_LAYOUT))
_ALIASES = array_of(instance_of(OutputOperandAlias, "a #stablehlo.output_operand_alias"))


class CustomCall(StableHloOp):
    """Runs code that the back end knows by the name `call_target_name`."""

    __slots__ = ()
    call_target_name: str = attribute(SYMBOL_NAME)
    inputs: Sequence[Value] = operands(_PASSABLE)
    types: Sequence[Type] = result_types(_PASSABLE)
    has_side_effect: bool = attribute(BOOL, default=False)
    backend_config: Attribute | None = attribute(_CONFIG, default=None)
    api_version: int = attribute(I32_ATTR, default=1)
    called_computations: tuple[str, ...] = attribute(array_of(SYMBOL), default=())
    operand_layouts: tuple[DenseElements, ...] | None = attribute(array_of(_LAYOUT), default=None)
    result_layouts: tuple[DenseElements, ...] | None = attribute(array_of(_LAYOUT), default=None)
    output_operand_aliases: tuple[OutputOperandAlias, ...] = attribute(_ALIASES, default=())
    result_tilings: tuple[tuple[DenseElements, ...], ...] | None = attribute(_TILINGS, default=None)
    syntax = "$call_target_name `(` $inputs `)`" + FUNCTION_TYPE_SYNTAX
    rule_depends_on_context = True  # for X64Combine

    @property
    def target(self) -> Target:
        return TARGETS.get(self.call_target_name, UNKNOWN_TARGET)

    @property
    def output_type(self) -> Type:
        """The results as XLA sees them: one type, or else a tuple."""
        return self.result.type if len(self.results) == 1 else TupleType(self.result_types)

    def verify(self) -> None:
        self._check_config()
        self._check_layouts()
        for alias in self.output_operand_aliases:
            self._check_alias(alias)
        if self.call_target_name in ("CreateBuffer", "Pin", "Unpin"):
            self._check_buffer_conversion()
        else:
            self._check_buffers_are_aliased()

    def _check_config(self) -> None:
        version, config = self.api_version, self.backend_config
        if not 0 <= version <= TYPED_FFI:
            raise self.error(f"api_version must be between 0 and {TYPED_FFI}, but is {version}")
        if config is not None and isinstance(config, Dictionary) != (version == TYPED_FFI):
            wanted = "a dictionary" if version == TYPED_FFI else "a string"
            raise self.error(f"backend_config must be {wanted} when api_version is {version}")

    def _check_layouts(self) -> None:
        if self.operand_layouts is None and self.result_layouts is None:
            return
        if self.operand_layouts is None or self.result_layouts is None:
            raise self.error("needs both operand_layouts and result_layouts, or neither")
        output = self.output_type
        results = output.members if isinstance(output, TupleType) else (output,)
        for noun, types, layouts in (
            ("operand", self.operand_types, self.operand_layouts),
            ("result", results, self.result_layouts),
        ):
            if len(types) != len(layouts):
                raise self.error(f"has {counted(len(types), noun)}, but layouts for {len(layouts)}")
            for index, (type, layout) in enumerate(zip(types, layouts)):
                self._check_layout(f"{noun} {index}", type, layout)

    def _check_layout(self, what: str, type: Type, layout: DenseElements) -> None:
        if isinstance(type, TupleType):
            raise self.error(f"cannot have layouts, because {what} is a tuple")
        if isinstance(type, UnrankedTensorType) or BUFFER.accepts(type):
            return
        dims = list(range(type.rank if isinstance(type, TensorType) else 0))
        if layout.type.shape != (len(dims),) or sorted(layout.values()) != dims:
            raise self.error(
                f"the layout of {what}, a {type}, must be an ordering of {dims}, but is {layout}"
            )

    def _check_alias(self, alias: OutputOperandAlias) -> None:
        index = alias.operand_index
        if not 0 <= index < len(self.operands):
            count = counted(len(self.operands), "operand")
            raise self.error(f"aliases operand {index}, but has {count}")
        source = self._member(self.operands[index].type, alias.operand_tuple_indices)
        output = self._member(self.output_type, alias.output_tuple_indices)
        if source is not output:
            raise self.error(
                f"can alias only equal types, not output {output} and operand {source}"
            )

    def _member(self, whole: Type, path: Path) -> Type:
        type = whole
        for index in path:
            if not isinstance(type, TupleType) or not 0 <= index < len(type.members):
                raise self.error(f"aliases member {list(path)} of {whole}, which has no such one")
            type = type.members[index]
        return type

    def _check_buffer_conversion(self) -> None:
        """CreateBuffer makes a buffer, Pin makes one of a tensor, and Unpin does the reverse."""
        target = self.call_target_name
        wanted = {
            "CreateBuffer": ([], ["memref"]),
            "Pin": (["tensor"], ["memref"]),
            "Unpin": (["memref"], ["tensor"]),
        }[target]
        spelled = [re.split("[<,>]", str(type)) for type in self.operand_types + self.result_types]
        kinds, count = [parts[0] for parts in spelled], len(self.operands)
        if (kinds[:count], kinds[count:]) != wanted:
            takes, gives = (comma_separated(f"a {kind}" for kind in side) for side in wanted)
            raise self.error(f"@{target} must take {takes or 'nothing'} and give {gives}")
        if spelled[0][1] != spelled[-1][1]:
            raise self.error(
                f"@{target} must keep the shape and element type, "
                f"but makes {self.result.type} of {self.operands[0].type}"
            )

    def _check_buffers_are_aliased(self) -> None:
        aliases = self.output_operand_aliases
        sources = [(alias.operand_index, *alias.operand_tuple_indices) for alias in aliases]
        outputs = [alias.output_tuple_indices for alias in aliases]
        for noun, whole, aliased in (
            ("operand", TupleType(self.operand_types), sources),
            ("output", self.output_type, outputs),
        ):
            for path, type in _leaves(whole):
                if BUFFER.accepts(type) and aliased.count(path) != 1:
                    raise self.error(
                        f"{noun} {list(path)} is a buffer, so it must be in "
                        f"output_operand_aliases once, not {aliased.count(path)} times"
                    )

    def own_effects(self) -> Effects:
        return UNKNOWN_EFFECTS if self.has_side_effect else self.target.effects

    def callees(self) -> Sequence[str]:
        return self.called_computations

    def overwritable_operands(self, index: int) -> Sequence[int]:
        path = () if len(self.results) == 1 else (index,)
        whole = (alias for alias in self.output_operand_aliases if not alias.operand_tuple_indices)
        return [alias.operand_index for alias in whole if alias.output_tuple_indices == path]

    def _has_only_tensors(self) -> bool:
        types = self.operand_types + self.result_types
        return bool(self.results) and all(isinstance(type, TensorType) for type in types)

    def sharding_rule(self) -> ShardingRule | None:
        build = self.target.rule
        return build(self) if build and self._has_only_tensors() else None

    def local_rule(self) -> ShardingRule | None:
        """The factors along which each device may run the target on its own blocks.

        A written rule is a promise that it can.
        """
        written, target = self.attributes.get(SHARDING_RULE), self.target
        if isinstance(written, ShardingRule):
            return written
        if target.core_rank and self.operands and self._has_only_tensors():
            return rules.batched(self, target.core_rank)
        return self.sharding_rule() if target.is_local else None

    def propagation_class(self) -> PropagationClass:
        return self.target.propagation

    def as_op(self) -> Operation | None:
        """The op that the target stands for, if there is one and the types fit it."""
        cls = find_op(self.target.stands_for) if self.target.stands_for else None
        fits = len(self.operands) == 1 and self.operand_types == self.result_types
        return cls.create(self.operands, self.result_types) if cls and fits else None

    def stated_work(self) -> stated.Work | None:
        return self.target.work(self) if self.target.work else None

    def flops(self) -> int | None:
        if op := self.as_op():
            return op.flops()
        if work := self.stated_work():
            return work.flops
        count, types = self.target.flops, self.operand_types
        shapes = [type.shape for type in types if is_static_tensor(type)]
        return count(shapes) if count and len(shapes) == len(types) else None

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return machine.custom_call(self, operands)

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        is_identity = self.target.is_directive and self.operand_types == self.result_types
        return tangents if is_identity else None

    def decompose(self, emit: Builder) -> Derived:
        return op.results if (op := self.as_op()) else None


class Composite(StableHloOp):
    """A named op that means the same as calling `decomposition`. Its regions are only carried."""

    __slots__ = ()
    composite_name: str = attribute(STRING, key="name")
    inputs: Sequence[Value] = operands(ANY_VALUE)
    types: Sequence[Type] = result_types(ANY_VALUE)
    decomposition: str = attribute(SYMBOL)
    composite_attributes: Dictionary = attribute(DICTIONARY, default=NO_ATTRIBUTES)
    version: int = attribute(I32_ATTR, default=0)
    composite_regions: Sequence[Region] = regions(default=())
    syntax = "$composite_name $inputs custom<CompositeRegions>" + FUNCTION_TYPE_SYNTAX
    single_block = False

    def verify(self) -> None:
        if not re.fullmatch(r"[a-zA-Z]\w*(\.[\w$]+)+", self.composite_name, re.ASCII):
            raise self.error(
                f"name '{self.composite_name}' must be a letter and then words joined by dots, "
                "as in 'my_dialect.my_op'"
            )

    def default_types(self, symbols: SymbolTable) -> Sequence[Type]:
        return called_function(self, self.decomposition, symbols).function_type.results

    def verify_in_context(self, symbols: SymbolTable) -> None:
        verify_call(self, self.decomposition, symbols)

    def runs(self) -> Sequence[Run]:
        return (Run(self.decomposition, 1, self.operands, self.results),)

    def callees(self) -> Sequence[str]:
        return (self.decomposition,)

    def flops(self) -> int:
        return 0

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return machine.call(self.decomposition, operands)


@STABLEHLO.directive
class CompositeRegions(Directive):
    def read(self, draft: Draft, parsed: list[list[Region] | None]) -> None:
        draft.regions += parsed[0] or ()

    def write(self, op: Composite, printer: OpPrinter) -> str:
        return f"({comma_separated(map(printer.region, op.regions))})" if op.regions else ""
