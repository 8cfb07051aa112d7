"""One op on local shards. Ops that are alike are lowered once, and copied from then on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from meshir.ir.blocks import Block, Region, ValueMap
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.partition.collectives import reshard
from meshir.passes.partition.device import Device
from meshir.passes.partition.forms import Site
from meshir.passes.partition.one_device import on_one_device, only_device
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.strategies import Catalog

Lower = Callable[[Device, Sequence[Value]], Sequence[Value]]


class Template:
    """What `lower` emits for operands of certain types."""

    def __init__(self, device: Device, operands: Sequence[Value], lower: Lower) -> None:
        block = Block(value.type for value in operands)
        self._arguments = block.arguments
        self._results = lower(device.within(block), block.arguments)
        self._ops = list(block)
        for op in self._ops:
            op.detach()

    def stamp(self, device: Device, operands: Sequence[Value]) -> list[Value]:
        mapping: ValueMap = dict(zip(self._arguments, operands))
        for op in self._ops:
            copy = device.block.append(op.clone(mapping))
            for member in copy.walk() if copy.regions else (copy,):
                member.location = device.location
        return [mapping.get(value, value) for value in self._results]


class LocalOp:
    """How ops like `op` run when their operands are in the layouts `taken`."""

    def __init__(
        self,
        program: MeshedModule,
        catalog: Catalog,
        op: Operation,
        scope: Scope,
        taken: Sequence[Layout],
    ) -> None:
        self.stated = [program.layout_of(result, scope) for result in op.results]
        # A value that a combiner captures belongs to the scope around it.
        taken = [layout.replace(scope=scope) for layout in taken]
        self._form, self._strategy = catalog.running(op, scope, taken, self.stated)
        self._only_device = (
            None if any(self._strategy.factors) else only_device(op, scope, program.symbols)
        )
        self._template: Template | None = None
        self._check_padded(op, scope)

    def emit(
        self, device: Device, operands: Sequence[Value], regions: Sequence[Region]
    ) -> Sequence[Value]:
        if regions:
            return self._lower(device, operands, regions)
        if self._template is None:
            self._template = Template(device, operands, self._lower)
        return self._template.stamp(device, operands)

    def _lower(
        self, device: Device, operands: Sequence[Value], regions: Sequence[Region] = ()
    ) -> list[Value]:
        form, strategy = self._form, self._strategy
        types = list(map(Layout.local_type, strategy.results, form.result_types))
        site = Site(device, strategy, operands, types, regions)
        once = self._only_device
        shards = form.lower(site) if once is None else on_one_device(form, site, once)
        return [self._as_stated(device, index, shard) for index, shard in enumerate(shards)]

    def _as_stated(self, device: Device, index: int, shard: Value) -> Value:
        """A result in its stated layout, with the partial results merged that this lacks."""
        form, reducing = self._form, self._strategy.reducing
        type, layout, stated = (
            form.result_types[index],
            self._strategy.results[index],
            self.stated[index],
        )
        if reducing and form.combiners and not form.sums:
            partial, layout = layout.scope.layout(layout.dims, reducing), stated.reduced
            shard = reshard(device, shard, type, partial, layout, form.combiners[index])
        return reshard(device, shard, type, layout, stated)

    def _check_padded(self, op: Operation, scope: Scope) -> None:
        rule = self._form.rule
        for factor in set(rule.reduction).difference(rule.permutation):
            size, count = rule.sizes[factor], scope.mesh.size_of(self._strategy.factors[factor])
            if size % count:
                raise op.error(
                    f"reduces over a dimension of size {size} that is split {count} ways; "
                    "run sdy-pad-for-divisibility first"
                )
