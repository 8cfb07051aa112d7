"""`Form`: which factors of an op may be split, and what each device then runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_args

from meshir.dialects.stablehlo.base import is_quantized
from meshir.dialects.stablehlo.elementwise import Add
from meshir.dialects.stablehlo.pointwise import Monoid
from meshir.ir.attributes import Dictionary
from meshir.ir.blocks import Region
from meshir.ir.dense import Scalar
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, SHARDING_RULE, Axes
from meshir.ir.sharding_rule import RuleBuilder, ShardingRule, TensorMapping, pointwise_rule
from meshir.ir.types import Shape, TensorType, Type, element_type_of, tensor_shape
from meshir.ir.values import Value
from meshir.passes.partition.device import Device

OpT = TypeVar("OpT", bound=Operation)
Combiners = Sequence[type[Monoid]]
_FORMS: dict[type, type[Form[Any]]] = {}


@dataclass(eq=False, slots=True)
class Strategy:
    """One way to run an op: the axes of each factor, and the layouts that follow from them.

    The op is applied to partial sums along `carried`. It leaves partial results along `reducing`,
    which show in `results` only if they are sums. `exchange` and `work` are in seconds.
    """

    operands: Sequence[Layout]
    results: Sequence[Layout]
    factors: tuple[Axes, ...] = ()
    carried: Axes = ()
    reducing: Axes = ()
    exchange: float = 0.0
    work: float = 0.0


class Site(NamedTuple):
    """An op that is being lowered. Operands, result types and regions are those of one device."""

    device: Device
    strategy: Strategy
    operands: Sequence[Value]
    types: Sequence[Type]
    regions: Sequence[Region]


class Form(Generic[OpT]):
    """The generic form runs the op as it is on local shards, along the factors of its rule.

    `class SliceForm(Form[Slice])` takes over for that op and its subclasses. In the rule of a form,
    a permutation factor is one whose offsets and padding the form's own `lower` deals with.
    One instance serves all ops with the same `signature()` and `variant()`.
    """

    is_linear: bool = False  # it may be applied to the terms of a sum
    generates: ClassVar[bool] = False  # it can make any block along a factor that no operand has
    exchanges: ClassVar[bool] = False  # `lower` handles permutation factors

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                for op_class in get_args(argument) or (argument,):
                    if isinstance(op_class, type) and op_class is not Any:
                        _FORMS[op_class] = cls

    def __init__(self, op: OpT) -> None:
        self.op = op
        self.operand_types = op.operand_types
        self.result_types = op.result_types

    @staticmethod
    def variant(op: OpT) -> object:
        """Whatever the form reads of the op beyond its signature. It must be hashable."""
        return op.sharding_rule() if op.rule_depends_on_context else None

    def make_rule(self) -> ShardingRule | None:
        op, written = self.op, self.op.attributes.get(SHARDING_RULE)
        if rule := op.sharding_rule():
            return rule
        if isinstance(written, ShardingRule):
            return written
        return elementwise_rule(op) if op.is_elementwise else None

    def make_combiners(self) -> Combiners | None:
        """For each result, the op that merges partial results. As in Shardy, the default is a sum.

        None forbids splitting reduction factors; an empty list says that `lower` merges them.
        """
        return [Add] * len(self.result_types)

    def neutral(self, operand: int) -> Scalar | None:
        """What may be appended to an operand along a reduction factor, if that is known."""
        return None

    def exchange_bytes(self, strategy: Strategy) -> float | None:
        """What each device sends in `lower`; None if the form cannot run in this way after all."""
        return 0.0

    def is_wasteful(self, strategy: Strategy) -> bool:
        """Whether it would hold so much more memory that no saving makes up for it."""
        return False

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        """The attribute fields that change when plain and reduction factors get other sizes."""
        return {}

    def lower(self, site: Site) -> Sequence[Value]:
        return self.emit(site, site.operands)

    def emit(
        self, site: Site, operands: Sequence[Value], types: Sequence[Type] = (), **changes: Any
    ) -> Sequence[Value]:
        op = self.build(operands, types or site.types, site.regions, **changes)
        return site.device.insert(op).results

    def build(
        self,
        operands: Sequence[Value],
        types: Sequence[Type],
        regions: Sequence[Region],
        **changes: Any,
    ) -> Operation:
        """The op on tensors of other sizes, without its shardings."""
        op = self.op.create(operands, types, self._attributes, regions)
        if tuple(types) != self.result_types or op.operand_types != self.operand_types:
            shapes = [tensor_shape(value.type) for value in operands]
            changes = self.resized(shapes, types) | changes
        op.update(**changes)
        return op

    @cached_property
    def _attributes(self) -> Dictionary:
        return without_annotations(self.op.attributes)

    @cached_property
    def types(self) -> tuple[Type, ...]:
        return self.operand_types + self.result_types

    @cached_property
    def _own_rule(self) -> ShardingRule | None:
        return self.make_rule()

    @cached_property
    def rule(self) -> ShardingRule:
        return self._own_rule or RuleBuilder(self.op).build()

    @cached_property
    def mappings(self) -> tuple[TensorMapping, ...]:
        return self.rule.operands + self.rule.results

    @cached_property
    def combiners(self) -> Combiners | None:
        is_opaque = any(is_quantized(element_type_of(type)) for type in self.result_types)
        return None if is_opaque else self.make_combiners()

    @cached_property
    def sums(self) -> bool:
        return bool(self.combiners) and all(found is Add for found in self.combiners or ())

    @cached_property
    def carries(self) -> bool:
        """Whether it can run on partial sums, which needs elements that can be added."""
        elements = map(element_type_of, self.types)
        return self.is_linear and all(Add.identity(element) is not None for element in elements)

    @cached_property
    def flops(self) -> int:
        """Ops that only move elements are counted too, since their results take up memory."""
        sizes = (abs(math.prod(tensor_shape(type))) for type in self.result_types)
        return self.op.flops() or sum(sizes) // 8

    @cached_property
    def splittable(self) -> list[int]:
        return [factor for factor in range(len(self.rule.sizes)) if self._can_split(factor)]

    def _can_split(self, factor: int) -> bool:
        rule = self._own_rule
        if rule is None or rule.sizes[factor] <= 0 or factor in rule.need_replication:
            return False
        if factor in rule.reduction and (self.combiners is None or rule.sizes[factor] == 1):
            return False
        if factor in rule.permutation:
            return self.exchanges
        if not all(size == math.prod(rule.sizes[f] for f in fs) for size, fs in self._dims(factor)):
            return False
        in_operands, in_results = (
            [any(factor in factors for factors in mapping) for mapping in side]
            for side in (rule.operands, rule.results)
        )
        if factor in rule.reduction:
            return any(in_operands) and bool(in_results) and not any(in_results)
        return bool(in_results) and all(in_results) and (self.generates or any(in_operands))

    def may_be_uneven(self, factor: int) -> bool:
        if any(len(factors) > 1 for _, factors in self._dims(factor)):
            return False
        is_masked = factor in self.rule.reduction and factor not in self.rule.permutation
        return not is_masked or self.neutral(0) is not None

    def _dims(self, factor: int) -> list[tuple[int, tuple[int, ...]]]:
        """The size and the factors of each dimension that has `factor`."""
        return [
            (size, factors)
            for type, mapping in zip(self.types, self.mappings)
            for size, factors in zip(tensor_shape(type), mapping)
            if factor in factors
        ]


class Forms:
    """The form of each op, made once for all ops that differ in no more than their shardings."""

    def __init__(self) -> None:
        self._classes: dict[type, type[Form[Any]]] = {}
        self._forms: dict[object, Form[Any]] = {}

    def of(self, op: Operation) -> Form[Any]:
        cls = self._classes.get(type(op))
        if cls is None:
            found = (_FORMS[base] for base in type(op).__mro__ if base in _FORMS)
            cls = self._classes[type(op)] = next(found, Form)
        variant = cls.variant(op)
        form = self._forms.get(key := (op.signature(), variant))
        if form is None:
            bare = type(op), op.attributes.without((SHARDING,)), op.operand_types, op.result_types
            bare_key = *bare, *(region.signature for region in op.regions), variant
            form = self._forms.get(bare_key) or cls(op)
            self._forms[key] = self._forms[bare_key] = form
        return form


def elementwise_rule(op: Operation) -> ShardingRule | None:
    """None if it broadcasts more than scalars."""
    types = op.operand_types + op.result_types
    shapes = {type.shape for type in types if isinstance(type, TensorType)} - {()}
    is_ranked = all(isinstance(type, TensorType) for type in types)
    return pointwise_rule(op) if is_ranked and len(shapes) <= 1 else None


def without_annotations(attributes: Dictionary) -> Dictionary:
    """Shardings, rules and the records of propagation speak of global tensors."""
    names = attributes.entries
    return attributes.without([n for n in names if n.startswith("sdy.") or n == "mhlo.sharding"])
