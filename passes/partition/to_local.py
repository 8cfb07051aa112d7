"""From global tensors to the shards of one device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from meshir.dialects import func, sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.sdy.base import IdentityOp
from meshir.ir.blocks import Block, Region, ValueMap
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING, Mesh
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I1, TensorType
from meshir.ir.values import Value
from meshir.passes.base import Pass, requires
from meshir.passes.partition.collectives import can_fuse, follow, permute, reshard
from meshir.passes.partition.device import Device, Preamble
from meshir.passes.partition.forms import Form, Site, Strategy
from meshir.passes.partition.layout import Layout, Scope
from meshir.passes.partition.one_device import on_one_device, runs_once
from meshir.passes.partition.program import Program, edges_of
from meshir.passes.partition.routes import Step
from meshir.passes.partition.strategies import Catalog
from meshir.passes.partition.to_collectives import is_exact

Lower = Callable[[Device, Sequence[Value]], Sequence[Value]]


class ConvertGlobalToLocal(
    Pass[Module], name="sdy-convert-global-to-local", preserves=(SymbolTable,)
):
    """Puts the body of each entry function into one manual computation over all mesh axes."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        program, catalog = Program(root, self.symbols), Catalog()
        # The module changes only once all of it has been lowered.
        bodies = [
            (function, scope, _Lowering(program, catalog).body_of(function, scope))
            for function, scope in program.functions()
        ]
        for function, scope, body in bodies:
            if function in program.entries:
                body = _wrapped(function, body, scope, *program.signature(function, scope))
            else:
                function.set_argument_shardings([None] * len(body.arguments))
                function.set_output_shardings([None] * len(body.terminator.operands))
            function.body.blocks.clear()
            function.body.append(body)
            function.update_type()


def _wrapped(
    function: Func, body: Block, scope: Scope, taken: Sequence[Layout], given: Sequence[Layout]
) -> Block:
    """The block of an entry function, which runs `body` on every device."""
    block, end = Block(), body.terminator
    for argument in function.arguments:
        block.add_argument(argument.type, argument.location).name = argument.name
    returned, types = list(end.operands), list(function.function_type.results)
    if not taken and not given:
        # Only its shardings tie a manual computation to a mesh, so it needs one.
        types = [TensorType((), I1)]
        given = [scope.replicated(types[0])]
        returned = [body.insert(hlo.Constant.splat(TensorType((), I1), True), end).result]
    end.erase()
    body.append(sdy.Return.create(returned, location=end.location))
    ins, outs = (tuple(layout.sharding for layout in side) for side in (taken, given))
    axes = tuple(scope.mesh.sizes)
    manual = block.append(
        sdy.ManualComputation(block.arguments, ins, outs, axes, Region(body), types)
    )
    manual.location = function.location
    results = manual.results[: len(function.function_type.results)]
    block.append(func.Return.create(results, location=end.location))
    return block


class _Lowering:
    """Builds the local version of one function beside the global one."""

    def __init__(self, program: Program, catalog: Catalog) -> None:
        self._program, self._catalog = program, catalog
        self._local: ValueMap = {}
        self._layouts: dict[Value, Layout] = {}
        self._templates: dict[Hashable, tuple[Block, list[Operation], Sequence[Value]]] = {}
        self._strategies: dict[Hashable, tuple[Form[Any], Strategy]] = {}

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
            elif not isinstance(op, sdy.ShardingGroup):
                self._lower_op(device, op, scope)

    def _lower_move(self, device: Device, op: Operation, scope: Scope) -> None:
        (value,), (result,) = op.operands, op.results
        before = self._layouts[value]
        after = self._program.layout_of(result, before.scope) if result.sharding else before
        self._layouts[result] = after
        if scope is not before.scope or before is after:  # within a combiner all values are whole
            self._local[result], self._layouts[result] = self._local[value], before
            return
        if isinstance(op, sdy.AllToAll):
            if self._is_fused_with_user(op, before, after):
                self._local[result], self._layouts[result] = self._local[value], before
                return
        is_step = isinstance(op, sdy.Collective) and self._is_step(op, before, after, scope)
        kind, type = op.__class__, value.type

        def lower(device: Device, operands: Sequence[Value]) -> Sequence[Value]:
            if is_step and issubclass(kind, sdy.Collective):
                return [follow(device, operands[0], type, before, [Step(kind, after)])]
            return [reshard(device, operands[0], type, before, after)]

        key = kind, is_step, type, before, after
        (self._local[result],) = self._stamp(device, key, [self._local[value]], lower)

    def _is_step(self, op: sdy.Collective, before: Layout, after: Layout, scope: Scope) -> bool:
        source = op.tensor.sharding
        is_native = source is None or self._program.is_native(source, scope)
        return is_native and is_exact(op, before, after)

    def _is_fused_with_user(self, op: sdy.AllToAll, before: Layout, after: Layout) -> bool:
        match op.result.users:
            case [sdy.AllToAll() as user]:
                return can_fuse(before, after, self._program.layout_of(user.result, after.scope))
        return False

    def _lower_op(self, device: Device, op: Operation, scope: Scope) -> None:
        layouts = self._layouts
        stated = [self._program.layout_of(result, scope) for result in op.results]
        key = self._catalog.of(op, scope), *[layouts[value] for value in op.operands], *stated
        if key not in self._strategies:
            # A value that a combiner captures is whole, but belongs to the scope around it.
            taken = [layouts[value].replace(scope=scope) for value in op.operands]
            self._strategies[key] = self._catalog.running(op, scope, taken, stated)
            _check_padded(op, *self._strategies[key], scope)
        form, strategy = self._strategies[key]

        def lower(device: Device, operands: Sequence[Value]) -> Sequence[Value]:
            types = list(map(Layout.local_type, strategy.results, form.result_types))
            regions = [self._whole_region(device, region, scope) for region in op.regions]
            site = Site(device, strategy, operands, types, regions)
            if runs_once(op, scope) and not any(strategy.factors):
                return _merged(
                    form, site, on_one_device(op, form, site, self._program.symbols), stated
                )
            return _merged(form, site, form.lower(site), stated)

        operands = [self._local[value] for value in op.operands]
        shards = (
            lower(device, operands) if op.regions else self._stamp(device, key, operands, lower)
        )
        for result, shard, layout in zip(op.results, shards, stated):
            self._local[result], layouts[result] = shard, layout
            if result.name and shard.name is None and (name := result.authored_name):
                shard.name = name

    def _stamp(
        self, device: Device, key: Hashable, operands: Sequence[Value], lower: Lower
    ) -> Sequence[Value]:
        """What `lower` emits. It runs once for each key, and its ops are copied from then on."""
        template = self._templates.get(key)
        if template is None:
            block = Block(value.type for value in operands)
            results = lower(device.within(block), block.arguments)
            template = self._templates[key] = block, list(block), results
            for op in template[1]:
                op.detach()
        block, ops, results = template
        mapping: ValueMap = dict(zip(block.arguments, operands))
        for op in ops:
            copy = device.block.append(op.clone(mapping))
            for member in copy.walk() if copy.regions else (copy,):
                member.location = device.location
        return [mapping.get(value, value) for value in results]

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

        wanted = {use: layouts_of(targets)[0] for uses, targets in edges_of(op) for use in uses}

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


def _merged(
    form: Form[Any], site: Site, shards: Sequence[Value], stated: Sequence[Layout]
) -> list[Value]:
    """The results in their stated layouts, with the partial results merged that those lack."""
    strategy, merged = site.strategy, []
    for index, (shard, type, layout) in enumerate(zip(shards, form.result_types, strategy.results)):
        if strategy.reducing and form.combiners and not form.sums:
            partial, whole = (
                layout.scope.layout(layout.dims, strategy.reducing),
                stated[index].reduced,
            )
            shard = reshard(site.device, shard, type, partial, whole, form.combiners[index])
            layout = whole
        merged.append(reshard(site.device, shard, type, layout, stated[index]))
    return merged


def _check_padded(op: Operation, form: Form[Any], strategy: Strategy, scope: Scope) -> None:
    rule = form.rule
    for factor in set(rule.reduction).difference(rule.permutation):
        size, count = rule.sizes[factor], scope.mesh.size_of(strategy.factors[factor])
        if size % count:
            raise op.error(
                f"reduces over a dimension of size {size} that is split {count} ways; "
                "run sdy-pad-for-divisibility first"
            )


def _copy(
    device: Device,
    op: Operation,
    operands: Sequence[Value],
    layouts: Sequence[Layout],
    regions: Sequence[Region],
) -> Sequence[Value]:
    types = list(map(Layout.local_type, layouts, op.result_types))
    copy = op.create(operands, types, op.attributes.without((SHARDING,)), regions, op.location)
    return device.block.append(copy).results


def _reordered(device: Device, x: Value, layout: Layout, mesh: Mesh) -> Value:
    """The shard for this device's place on a mesh that has the same axes in another device order."""
    if layout.is_replicated or mesh is device.mesh:
        return x
    old, new = (found.device_ids or range(found.device_count) for found in (device.mesh, mesh))
    return permute(device, x, list(zip(old, new)))
