"""Making the movement of data explicit, as reshards and reductions around the ops that need it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

from meshir.dialects import func
from meshir.dialects.builtin import Module
from meshir.dialects.sdy import (
    AllReduce,
    Collective,
    ManualComputation,
    PropagationBarrier,
    ReduceScatter,
    Reshard,
    resolve_mesh,
    without_manual_axes,
)
from meshir.dialects.stablehlo.contraction import Dot, DotGeneral
from meshir.dialects.stablehlo.shape import Concatenate
from meshir.ir.axes import without
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import Axes, TensorSharding, fill_open
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Use, Value
from meshir.ir.versions import shardy
from meshir.passes.base import Pass, option, requires
from meshir.passes.sharding.editing import shardings_in
from meshir.passes.sharding.exporting.factor_choice import Situation, choose_as_shardy
from meshir.passes.sharding.exporting.mesh_crossings import MeshCrossings
from meshir.passes.sharding.exporting.op_reshards import (
    OpPlan,
    ShardedOp,
    most_used_mesh,
    reduction_of,
    working_mesh,
)
from meshir.passes.sharding.exporting.resharding import (
    gained_unreduced_axes,
    interpose,
    reduce_for,
    replicated_like,
    reshard_around,
    same_placement,
    unreduce,
)
from meshir.passes.sharding.rules import ShardingRules

# Without unreduced axes, the minimal version has nothing to do on any other op.
_MINIMAL_OPS = frozenset({func.Call, Concatenate, Dot, DotGeneral})


class InsertExplicitReshards(
    Pass[Module], name="sdy-insert-explicit-reshards", preserves=(SymbolTable,)
):
    """Inserts the reshards that XLA's partitioner needs, or all that make each op local.

    Override `choose` to run ops on other axes than Shardy would.
    """

    enable_full_version: bool = option(
        default=False, help="reshard around every op, so that each can run on local shards"
    )
    mark_partial_result_with_unreduced_axes: bool = option(
        default=False, help="let the operand of each new all_reduce say that it is unreduced"
    )
    shardy_generates_device_code: bool = option(default=True, help="accepted, and has no effect")
    symbols: SymbolTable = requires(SymbolTable)

    def choose(self, situation: Situation) -> Sequence[Axes]:
        """The axes of each factor. It is asked once for all ops that are alike."""
        return choose_as_shardy(situation)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._rules = ShardingRules()
        self._plans: dict[Hashable, OpPlan | None] = {}
        ops = root.walk()
        shardings = shardings_in(ops)
        self._any_unreduced = any(sharding.unreduced for sharding in shardings)
        has_lone_device = any(resolve_mesh(s, self.symbols).is_maximal for s in shardings)
        has_several = self.enable_full_version and len({s.mesh for s in shardings}) > 1
        is_confining = (has_lone_device or has_several) and shardy().confines_ops_to_one_mesh
        self._crossings = MeshCrossings(self.symbols) if is_confining else None
        if not (self.enable_full_version or self._any_unreduced or is_confining):
            ops = [op for op in ops if type(op) in _MINIMAL_OPS]
        for op in _inner_first(ops):
            self._visit(op)
        if self._crossings and self.enable_full_version:
            for reshard in [op for op in root.walk() if type(op) is Reshard]:
                self._crossings.break_up(reshard)

    def _visit(self, op: Operation) -> None:
        if (
            op.is_terminator
            and isinstance(function := op.parent, func.Func)
            and op in function.exits()
        ):
            for index, target in enumerate(function.output_shardings()):
                self._deliver((op, index), target, self.enable_full_version, Builder.before(op))
        elif isinstance(op, func.Call):
            for index, target in enumerate(self._taken_by_callee(op)):
                self._deliver((op, index), target, True)
        elif edges := op.data_flow_edges():
            for edge in sorted(edges, key=lambda edge: edge.targets[0].op is None):
                target = sharding_at_sources(op, edge.targets[0])
                for source in edge.sources:
                    self._deliver(source, target, self.enable_full_version)
        elif op.results:
            if self._any_unreduced:
                self._settle_unreduced(op)
            if op.block is None or self._confine(op):
                return
            if plan := self._plan(op):
                self._apply(op, plan)

    def _confine(self, op: Operation) -> bool:
        """Put `op` on one mesh, and tell whether that is a single device."""
        if self._crossings is None or (isinstance(op, Reshard) and not self.enable_full_version):
            return False
        if self._crossings.isolate(op):
            return True
        if self.enable_full_version and not isinstance(op, Reshard | Collective):
            mesh = most_used_mesh(_shardings(op), self.symbols)
            if mesh and (rule := self._rules.of(op)) and not rule.is_custom:
                self._crossings.confine(op, mesh)
        return False

    def _taken_by_callee(self, call: func.Call) -> Sequence[TensorSharding | None]:
        stated = self.symbols.get(call.callee, func.Func).input_shardings()
        if all(s is None or resolve_mesh(s, self.symbols).is_maximal for s in stated):
            return stated
        filled = fill_open(stated, call.operand_types)
        return filled.shardings if filled else stated

    def _deliver(
        self, use: Use, target: TensorSharding | None, is_full: bool, emit: Builder | None = None
    ) -> None:
        """Bring an operand into `target`: by default, right where it is defined."""
        user, index = use
        value = user.operands[index]
        if value.sharding is target:
            return
        emit = emit or Builder.after_definition(value)
        emit.location = value.location
        value = reduce_for(emit, value, target, self.symbols)
        source = value.sharding
        if target is not None and gained_unreduced_axes(source, target, self.symbols):
            value = unreduce(emit, value, target, self.symbols)
        elif target and target.unreduced and not source and self.enable_full_version:
            value = emit(Reshard(value, target))
        elif is_full and not self._is_in_place(source, target):
            known = target or source
            assert known is not None
            value = emit(Reshard(value, target or replicated_like(known)))
        if value is not user.operands[index]:
            user.set_operand(index, value)

    def _is_in_place(self, source: TensorSharding | None, target: TensorSharding | None) -> bool:
        if self._crossings and source and target and source.mesh is not target.mesh:
            meshes = (resolve_mesh(sharding, self.symbols) for sharding in (source, target))
            if not any(mesh.is_empty for mesh in meshes):
                return False
        return same_placement(source, target, self.symbols)

    def _settle_unreduced(self, op: Operation) -> None:
        if isinstance(op, AllReduce | ReduceScatter):  # they do the reducing themselves
            return
        emit, target = Builder.before(op), op.results[0].sharding
        for index, value in enumerate(op.operands):
            if (reduced := reduce_for(emit, value, target, self.symbols)) is not value:
                op.set_operand(index, reduced)
        if isinstance(op, Reshard) and gained_unreduced_axes(
            op.input.sharding, target, self.symbols
        ):
            self._rewriter.replace(op, unreduce(emit, op.input, op.sharding, self.symbols))

    def _plan(self, op: Operation) -> OpPlan | None:
        is_full = self.enable_full_version or _always_needs_reshards(op)
        shardings = _shardings(op)
        is_dot = isinstance(op, Dot | DotGeneral)
        output = shardings[len(op.operands)]
        if not (is_full or (output and output.unreduced) or (is_dot and _may_scatter(shardings))):
            return None
        rule = self._rules.of(op)
        if rule is None or rule.is_custom:
            return None
        key = (op.signature(), rule, is_full, *shardings)
        if key not in self._plans:
            self._plans[key] = None
            if (mesh := working_mesh(shardings, self.symbols)) is not None:
                sharded = ShardedOp(op, rule, shardings, mesh, self.symbols)
                plan = sharded.full_plan(self.choose) if is_full else sharded.minimal_plan(is_dot)
                self._plans[key] = plan if plan.reduced or any(plan.wanted) else None
        return self._plans[key]

    def _apply(self, op: Operation, plan: OpPlan) -> None:
        count = len(op.operands)
        reshard_around(op, plan.wanted, plan.stated[count:])
        if plan.reduced:
            given = [new or old for old, new in zip(plan.stated[count:], plan.wanted[count:])]
            self._finish_reduction(op, plan.reduced, given)

    def _finish_reduction(self, op: Operation, axes: Axes, given: list[TensorSharding]) -> None:
        reduction = reduction_of(op) if shardy().names_reductions else "sum"
        if reduction is None:
            return
        after = Builder.after(op)
        for result, sharding in zip(op.results, given):
            interpose(after, AllReduce(result, axes, sharding, reduction))
        if self.mark_partial_result_with_unreduced_axes and reduction == reduction_of(op):
            mesh = resolve_mesh(given[0], self.symbols)
            op.set_result_shardings(
                [
                    s.replace(
                        replicated=without(s.replicated, axes, mesh),
                        unreduced=mesh.merged(mesh.sorted(s.unreduced + axes)),
                        reduction=reduction,
                    )
                    for s in given
                ]
            )


def _shardings(op: Operation) -> list[TensorSharding | None]:
    return [*map(_operand_sharding, op.operands), *(result.sharding for result in op.results)]


def _operand_sharding(value: Value) -> TensorSharding | None:
    """A barrier moves no data, whatever sharding propagation left on it."""
    while isinstance(value.op, PropagationBarrier) and shardy().exports_barriers:
        value = value.op.input
    return value.sharding


def _may_scatter(shardings: Sequence[TensorSharding | None]) -> bool:
    """A dot is a reduce-scatter only along an axis that splits both operands and the result."""
    lhs, *others = ({axis.name for axis in s.splitting_axes} if s else set() for s in shardings)
    return bool(lhs.intersection(*others))


def _always_needs_reshards(op: Operation) -> bool:
    """XLA's partitioner handles a concatenation well only if nothing has to move."""
    return isinstance(op, Concatenate) and any(
        v.sharding is not op.result.sharding for v in op.operands
    )


def _inner_first(ops: Iterable[Operation]) -> Iterator[Operation]:
    """Ops in walking order, except that each comes after those in its regions."""
    enclosing: list[Operation] = []
    for op in ops:
        while enclosing and enclosing[-1] not in op.ancestors():
            yield enclosing.pop()
        if op.regions:
            enclosing.append(op)
        else:
            yield op
    yield from reversed(enclosing)


def sharding_at_sources(op: Operation, owner: Value) -> TensorSharding | None:
    """Only outside a manual computation do values have its manual axes."""
    if not isinstance(op, ManualComputation):
        return owner.sharding
    if owner.op is None:
        return op.in_shardings[owner.index]
    return without_manual_axes(op.out_shardings[owner.index], op.manual_axes)
