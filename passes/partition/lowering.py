"""The walk that rebuilds a function, region by region, on the shards of one device."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import func, sdy
from meshir.dialects.func import Call, Func
from meshir.dialects.sdy.base import IdentityOp
from meshir.ir.blocks import Block, Region, ValueMap
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding import Mesh
from meshir.ir.values import Value
from meshir.passes.partition.collectives import follow, pair_table, permute, reshard
from meshir.passes.partition.device import Device, Preamble
from meshir.passes.partition.forms import is_absorbed
from meshir.passes.partition.forms.base import without_annotations
from meshir.passes.partition.local_ops import LocalOp, Template
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.strategies import Catalog
from meshir.passes.planning.routes import Step, can_fuse, route


class Lowering:
    """Builds the local version of one function beside the global one."""

    def __init__(self, program: MeshedModule, catalog: Catalog) -> None:
        self._program, self._catalog = program, catalog
        self._local: ValueMap = {}
        self._layouts: dict[Value, Layout] = {}
        self._ops: dict[object, LocalOp] = {}
        self._moves: dict[object, Template] = {}

    def shards(self) -> dict[Value, tuple[Value, Layout]]:
        """For each global value, the local one and its layout."""
        return {
            value: (local, self._layouts[value])
            for value, local in self._local.items()
            if not (value.op and is_absorbed(value.op))
        }

    def body_of(self, function: Func, scope: Scope) -> Block:
        block, old = Block(), function.body.block
        device = Device(block, scope.mesh, Preamble(block))
        taken, given = self._program.signature(function, scope)
        for argument, layout in zip(old.arguments, taken):
            block.add_argument(layout.local_type(argument.type), argument.location)
        results = self._inline(device, old, scope, block.arguments, taken, given)
        block.append(func.Return.create(results, location=old.terminator.location))
        return block

    def _inline(
        self,
        device: Device,
        block: Block,
        scope: Scope,
        arguments: Sequence[Value],
        taken: Sequence[Layout],
        given: Sequence[Layout],
    ) -> list[Value]:
        """Lower a block whose arguments come in the layouts `taken`; give what it returns."""
        self._receive(device, block.arguments, arguments, taken, scope)
        self._lower_ops(device, block, scope)
        device.location = block.terminator.location
        return self._operands_as(device, block.terminator, given)

    def _receive(
        self,
        device: Device,
        values: Sequence[Value],
        shards: Sequence[Value],
        layouts: Sequence[Layout],
        scope: Scope,
    ) -> None:
        """Bind values to shards, which are brought from `layouts` into the stated ones."""
        for value, shard, layout in zip(values, shards, layouts):
            stated = self._layouts[value] = self._program.layout_of(value, scope)
            self._local[value] = reshard(device, shard, value.type, layout, stated)

    def _operands_as(self, device: Device, op: Operation, layouts: Sequence[Layout]) -> list[Value]:
        return [self._shard(device, value, layout) for value, layout in zip(op.operands, layouts)]

    def _shard(self, device: Device, value: Value, layout: Layout) -> Value:
        return reshard(device, self._local[value], value.type, self._layouts[value], layout)

    def _lower_ops(self, device: Device, block: Block, scope: Scope) -> None:
        for op in block:
            if op.is_terminator:
                break
            device.location = op.location
            if op.callees():
                self._program.reach(op, scope)
            if isinstance(op, IdentityOp):
                self._lower_move(device, op, scope)
            elif isinstance(op, sdy.ManualComputation):
                self._lower_manual(device, op, scope)
            elif isinstance(op, Call):
                self._lower_call(device, op, scope)
            elif self._program.passes_shards(op):
                self._lower_control_flow(device, op, scope)
            elif is_absorbed(op):
                source = op.operands[0]
                self._local[op.result], self._layouts[op.result] = (
                    self._local[source],
                    self._layouts[source],
                )
            elif not isinstance(op, sdy.ShardingGroup):
                self._lower_op(device, op, scope)

    def _lower_move(self, device: Device, op: Operation, scope: Scope) -> None:
        (value,), (result,) = op.operands, op.results
        shard, before = self._local[value], self._layouts[value]
        after = self._program.layout_of(result, scope) if result.sharding else before
        # Within a combiner every value is whole, also one from the scope around it.
        if before is after or scope is not before.scope or self._fuses(op, before, after):
            self._local[result], self._layouts[result] = shard, before
            return
        type, step = value.type, None
        if isinstance(op, sdy.Collective) and self._program.is_literal(op, scope):
            step = Step(op.__class__, after)

        def lower(device: Device, operands: Sequence[Value]) -> Sequence[Value]:
            steps = [step] if step else route(type, before, after)
            return [follow(device, operands[0], type, before, steps)]

        template = self._moves.get(key := (type, before, after, step))
        if template is None:
            template = self._moves[key] = Template(device, [shard], lower)
        (self._local[result],), self._layouts[result] = template.stamp(device, [shard]), after

    def _fuses(self, op: Operation, before: Layout, after: Layout) -> bool:
        """Whether an all-to-all can be left to the one that follows it."""
        match op, op.result.users:
            case sdy.AllToAll(), [sdy.AllToAll() as user]:
                return can_fuse(before, after, self._program.layout_of(user.result, after.scope))
        return False

    def _lower_op(self, device: Device, op: Operation, scope: Scope) -> None:
        local, layouts = self._local, self._layouts
        taken = [layouts[value] for value in op.operands]
        key = self._catalog.forms.of(op), op.attributes, scope, *taken
        lowered = self._ops.get(key)
        if lowered is None:
            lowered = self._ops[key] = LocalOp(self._program, self._catalog, op, scope, taken)
        regions = [self._whole_region(device, region, scope) for region in op.regions]
        shards = lowered.emit(device, [local[value] for value in op.operands], regions)
        for result, shard, layout in zip(op.results, shards, lowered.stated):
            local[result], layouts[result] = shard, layout
            if shard.name is None:
                shard.name = result.authored_name

    def _whole_region(self, device: Device, region: Region, scope: Scope) -> Region:
        if len(region.blocks) != 1:
            return region.clone(dict(self._local))
        whole = scope.all_manual
        taken = [whole.replicated(type) for type in region.block.argument_types]
        given = [self._layouts.get(x) or whole.replicated(x.type) for x in region.returned]
        return self._region(device, region.block, whole, taken, given)

    def _region(
        self,
        device: Device,
        old: Block,
        scope: Scope,
        taken: Sequence[Layout],
        given: Sequence[Layout],
    ) -> Region:
        block, end = Block(), old.terminator
        for argument, layout in zip(old.arguments, taken):
            local = block.add_argument(layout.local_type(argument.type), argument.location)
            local.name = argument.authored_name
        results = self._inline(device.within(block), old, scope, block.arguments, taken, given)
        block.append(end.create(results, (), end.attributes, (), end.location))
        return Region(block)

    def _lower_call(self, device: Device, op: Call, scope: Scope) -> None:
        taken, given = self._program.signature(self._program.symbols.get(op.callee, Func), scope)
        shards = _copy(device, op, self._operands_as(device, op, taken), given, ())
        self._receive(device, op.results, shards, given, scope)

    def _lower_control_flow(self, device: Device, op: Operation, scope: Scope) -> None:
        def layouts_of(values: Sequence[Value]) -> list[Layout]:
            return [self._program.layout_of(value, scope) for value in values]

        wanted = {
            use: layouts_of(targets)[0] for uses, targets in passed_through(op) for use in uses
        }

        def taken_by(user: Operation) -> list[Layout]:
            uses = enumerate(user.operands)
            return [wanted.get((user, index)) or scope.replicated(x.type) for index, x in uses]

        operands, given = self._operands_as(device, op, taken_by(op)), layouts_of(op.results)
        blocks = [
            (r.block, layouts_of(r.arguments), taken_by(r.block.terminator)) for r in op.regions
        ]
        if isinstance(op, sdy.NamedComputation):
            ((block, taken, returned),) = blocks
            shards: Sequence[Value] = self._inline(device, block, scope, operands, taken, returned)
        else:
            regions = [self._region(device, block, scope, *sides) for block, *sides in blocks]
            shards = _copy(device, op, operands, given, regions)
        self._receive(device, op.results, shards, given, scope)

    def _lower_manual(self, device: Device, op: sdy.ManualComputation, scope: Scope) -> None:
        program = self._program
        inner, (taken, given) = program.inner_scope(op, scope), program.boundary(op, scope)
        operands, there = (
            self._operands_as(device, op, taken),
            device.within(device.block, inner.mesh),
        )
        foreign = Scope(inner.mesh, inner.mesh_name)
        if inner.mesh.axes != scope.mesh.axes:
            ins, outs = program.boundary(op, foreign)
            whole = [foreign.replicated(type) for type in op.operand_types]
            operands = [
                reshard(there, *found) for found in zip(operands, op.operand_types, whole, ins)
            ]
        else:
            operands = [_reordered(device, *pair, inner.mesh) for pair in zip(operands, taken)]
        shards = self._inline(
            there, op.body.block, inner, operands, *program.body_boundary(op, inner)
        )
        device.location = there.location = op.location
        if inner.mesh.axes != scope.mesh.axes:
            whole = [foreign.replicated(type) for type in op.result_types]
            shards = [reshard(there, *found) for found in zip(shards, op.result_types, outs, whole)]
        else:
            shards = [_reordered(there, *pair, scope.mesh) for pair in zip(shards, given)]
        self._receive(device, op.results, shards, given, scope)


def _copy(
    device: Device,
    op: Operation,
    operands: Sequence[Value],
    layouts: Sequence[Layout],
    regions: Sequence[Region],
) -> Sequence[Value]:
    types = list(map(Layout.local_type, layouts, op.result_types))
    copy = op.create(operands, types, without_annotations(op.attributes), regions, op.location)
    return device.block.append(copy).results


def _reordered(device: Device, x: Value, layout: Layout, mesh: Mesh) -> Value:
    """This device's shard on a mesh that has the same axes in another device order."""
    if layout.is_replicated or mesh is device.mesh:
        return x
    old, new = (found.device_ids or range(found.device_count) for found in (device.mesh, mesh))
    return permute(device, x, pair_table(zip(old, new)))
