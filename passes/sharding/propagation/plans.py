"""What propagation does at each kind of op, worked out once for all ops that are alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from meshir.dialects.sdy import PropagationBarrier
from meshir.dialects.stablehlo import Map
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding, sharded_rank
from meshir.ir.sharding_rule import PropagationClass, ShardingRule, identity_rule
from meshir.ir.types import (
    Shape,
    TensorType,
    TupleType,
    UnrankedTensorType,
    is_static_tensor,
    tensor_shape,
)
from meshir.passes.sharding.data_flow import EDGE_OPS, has_edges
from meshir.passes.sharding.propagation.phases import BOTH, NONE, directions_in
from meshir.passes.sharding.propagation.step import Meshes, Step, StepKind, outline
from meshir.passes.sharding.rules import sharding_rule_of

Steps = tuple[Step | None, ...]  # one per sweep; None where nothing would move


class Sweep(NamedTuple):
    """One of the sweeps that make up a round of propagation."""

    phase: int
    is_aggressive: bool


class Plan:
    """`guarded` lists the operands that must have no other use for a step in the first phase.

    `rule` may have the sizes of another op.
    """

    __slots__ = ("rule", "steps", "guarded", "annotations", "is_plain")

    def __init__(
        self, op: Operation, rule: ShardingRule | None, steps: Steps, guarded: Sequence[int] = ()
    ) -> None:
        self.rule = rule
        self.steps = steps
        self.guarded = guarded
        self.annotations: list[tuple[int, TensorSharding]] = [
            (i, sharding) for i in range(len(op.results)) if (sharding := op.result_sharding(i))
        ]
        self.is_plain = not (op.regions or has_edges(type(op)) or isinstance(op, EDGE_OPS))


class Planner:
    def __init__(self, sweeps: Sequence[Sweep], meshes: Meshes, conservative: bool) -> None:
        self.sweeps = sweeps
        self.meshes = meshes
        self.conservative = conservative
        self._plans: dict[Hashable, Plan] = {}
        self._steps: dict[StepKind, Step] = {}
        self._schedules: dict[Hashable, Steps] = {}
        self._idle: Steps = (None,) * len(sweeps)

    def plan(self, op: Operation) -> Plan:
        key = op.signature()
        if op.rule_depends_on_context:
            key = (key, sharding_rule_of(op, self.conservative))
        plan = self._plans.get(key)
        if plan is None:
            shared = _for_any_sizes(op) or key
            plan = self._plans.get(shared) or self._new_plan(op)
            self._plans[key] = self._plans[shared] = plan
        return plan

    def identity_steps(self, shape: Shape, sources: int = 1, direction: str = BOTH) -> Steps:
        """The steps of an edge, a barrier or a function's result: the same in every phase."""
        key = (len(shape), sources, direction)
        if key not in self._schedules:
            rule, directions = identity_rule(shape, sources), (direction,) * len(shape)
            self._schedules[key] = tuple(
                self._step(StepKind(rule, directions, sweep.is_aggressive)) for sweep in self.sweeps
            )
        return self._schedules[key]

    def _new_plan(self, op: Operation) -> Plan:
        _check_result_types(op)
        if isinstance(op, PropagationBarrier):
            return Plan(op, None, self.identity_steps(op.input.shape, 1, op.allowed_direction))
        rule = sharding_rule_of(op, self.conservative)
        if rule is None:
            return Plan(op, None, self._idle)
        is_elementwise = op.is_elementwise or isinstance(op, Map)
        steps = self._rule_steps(rule, op.propagation_class(), is_elementwise)
        guarded = [index for index, value in enumerate(op.operands) if sharded_rank(value.type)]
        return Plan(op, rule, steps, guarded)

    def _rule_steps(
        self, rule: ShardingRule, op_class: PropagationClass, is_elementwise: bool
    ) -> Steps:
        key = (outline(rule), op_class, is_elementwise)
        if key not in self._schedules:
            kinds = (
                StepKind(
                    rule,
                    directions_in(sweep.phase, rule, op_class),
                    sweep.is_aggressive,
                    is_elementwise,
                    self.conservative,
                )
                for sweep in self.sweeps
            )
            self._schedules[key] = tuple(map(self._step, kinds))
        return self._schedules[key]

    def _step(self, kind: StepKind) -> Step | None:
        if kind.directions.count(NONE) == len(kind.directions):
            return None
        if kind not in self._steps:
            self._steps[kind] = Step(kind, self.meshes)
        return self._steps[kind]


def _for_any_sizes(op: Operation) -> tuple[object, ...] | None:
    """A key for an elementwise op on one static shape, whose plan is the same for any other."""
    if op.rule_depends_on_context or op.regions or not (op.results and op.is_elementwise):
        return None
    first = op.results[0].type
    if not is_static_tensor(first):
        return None
    for value in (*op.operands, *op.results):
        if value.type is not first and tensor_shape(value.type) != first.shape:
            return None
    return type(op), op.attributes, len(first.shape), len(op.operands), len(op.results)


def _check_result_types(op: Operation) -> None:
    for result in op.results:
        type = result.type
        if is_static_tensor(type):
            continue
        if isinstance(type, TupleType):
            raise op.error(f"gives the tuple {type}, but shardings cannot propagate through tuples")
        if isinstance(type, TensorType | UnrankedTensorType):
            raise op.error(f"gives {type}, but sharding propagation needs static shapes")
