"""The cost of one op that runs no region and no function of its own."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import sdy
from meshir.dialects.stablehlo.asynchronous import FutureType
from meshir.dialects.stablehlo.base import TOKEN_TYPE
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.dialects.stablehlo.collectives import Collective
from meshir.dialects.stablehlo.targets import FLASH_ATTENTION
from meshir.dialects.stablehlo.transfer import Send
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Access, Operation
from meshir.ir.sharding import Mesh, TensorSharding, sharded_rank
from meshir.ir.sharding_rule import pointwise_rule
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, TupleType, Type, tensor_shape
from meshir.passes.planning.exchanges import stated_exchanges
from meshir.passes.planning.groups import collective_transfer, custom_transfer
from meshir.passes.planning.host import destination
from meshir.passes.planning.routes import Step, cost_of_steps, reshard_cost, shard_bytes
from meshir.passes.planning.unknowns import (
    ALL_FIGURES,
    TIME,
    TIME_AND_TRAFFIC,
    Figure,
    Missing,
    Unknown,
)
from meshir.passes.planning.work import ATTENTION, FREE, Cost, Kernel, Part, Transfer, packed
from meshir.passes.sharding.exporting.factor_choice import choose_as_shardy
from meshir.passes.sharding.exporting.op_reshards import OpPlan, ShardedOp, working_mesh
from meshir.passes.sharding.rules import sharding_rule_of

Shardings = Sequence[TensorSharding | None]


def is_free(op: Operation) -> bool:
    """Whether `op` runs no kernel of its own."""
    if op.is_terminator or op.access is Access.NONE:
        return True
    return bool(op.results) and all(op.viewed_operand(v.index) is not None for v in op.results)


def shard_type(type: Type, sharding: TensorSharding | None, symbols: SymbolTable) -> Type:
    """What one device holds, padding included."""
    if sharding is None or not sharding.splitting_axes:
        return type
    return Layout.of(sharding, sdy.resolve_mesh(sharding, symbols)).local_type(type)


def local_bytes(type: Type, sharding: TensorSharding | None, symbols: SymbolTable) -> int | None:
    """The bytes of one device's shard, padding included; None if they are not known."""
    if isinstance(type, TupleType | FutureType):
        sizes = [local_bytes(member, None, symbols) for member in type.members]
        return None if None in sizes else sum(filter(None, sizes))
    if not isinstance(type, TensorType) or not type.is_static or not type.element_type.byte_width:
        return 0 if type is TOKEN_TYPE else None
    if sharding is None or not sharding.splitting_axes:
        return type.byte_size
    return shard_bytes(type, Layout.of(sharding, sdy.resolve_mesh(sharding, symbols)))


def reshard_plan(op: Operation, shardings: Shardings, symbols: SymbolTable) -> OpPlan | None:
    """What must move for `op` to run on local shards, as Shardy has it; None if no rule says."""
    rule, mesh = sharding_rule_of(op), working_mesh(shardings, symbols)
    if rule is None and op.is_elementwise and _have_one_shape(op.operand_types + op.result_types):
        rule = pointwise_rule(op)  # CHLO has no rules, but becomes StableHLO that does
    if rule is None or mesh is None:
        return None
    return ShardedOp(op, rule, shardings, mesh, symbols).full_plan(choose_as_shardy)


class OpCost:
    """Works out the cost of `op`, whose operands and then results have `shardings`.

    `meshes` are those that a collective may run on, the likeliest first. `flops` are those of one
    device, should the op not know them.
    """

    def __init__(
        self,
        op: Operation,
        shardings: Shardings,
        meshes: Sequence[Mesh],
        symbols: SymbolTable,
        flops: int | None = None,
    ) -> None:
        self.op, self.shardings, self.meshes, self.symbols = op, shardings, meshes, symbols
        self.types = op.operand_types + op.result_types
        self.given_flops = flops
        self.parts: list[Part] = []
        self.unknown: list[Unknown] = []

    def total(self) -> Cost:
        op = self.op
        if isinstance(op, Collective):
            payload = self._operand_bytes(len(op.results))
            self._add_collective(collective_transfer(op, payload, self.meshes, self.symbols))
        elif isinstance(op, CustomCall) and op.target.collective and op.operands:
            self._add_collective(custom_transfer(op, self._operand_bytes(1), self.meshes))
        elif isinstance(op, sdy.Collective | sdy.Reshard | sdy.ShardingConstraint):
            self._add_sdy_transfers()
        elif (exchanges := stated_exchanges(op)) is not None:
            return self.as_it_stands(exchanges)
        else:
            return self.as_it_stands((), self._add_implied_transfers())
        return self._sum()

    def as_it_stands(self, exchanges: Sequence[Transfer], running: Shardings = ()) -> Cost:
        """The op runs on its shards as they are, and sends `exchanges` meanwhile."""
        op, running = self.op, running or self.shardings
        self.parts += exchanges
        if not (is_free(op) or destination(op)):
            self._add_kernel(running)
        if isinstance(op, Send):
            self.parts.append(Transfer("send", (), 2, self._operand_bytes(len(op.operands))))
        return self._sum()

    def _sum(self) -> Cost:
        return Cost.of(*self.parts, unknown=self.unknown) if self.parts or self.unknown else FREE

    def _lacks(self, what: str, figures: frozenset[Figure], missing: Missing = "") -> None:
        sizes = (local_bytes(*pair, self.symbols) or 0 for pair in zip(self.types, self.shardings))
        self.unknown.append(Unknown.about(self.op, what, figures, sum(sizes), missing))

    def _bytes(self, index: int, sharding: TensorSharding | None) -> int:
        size = local_bytes(self.types[index], sharding, self.symbols)
        if size is None:
            self.unknown.append(Unknown(f"the size of {self.types[index]}", self.op))
        return size or 0

    def _operand_bytes(self, count: int) -> int:
        return sum(
            packed(self.types[at], self._bytes(at, self.shardings[at])) for at in range(count)
        )

    def _add_collective(self, transfer: Transfer | None) -> None:
        if transfer:
            self.parts.append(transfer)
        else:
            self._lacks("the number of devices", TIME_AND_TRAFFIC)

    def _add_sdy_transfers(self) -> None:
        op, (source, target) = self.op, self.shardings
        assert target is not None
        source = source or TensorSharding.whole(target.mesh, len(target.dims))
        # These sum whether or not the operand's sharding says that it is a partial sum.
        if isinstance(op, sdy.AllReduce):
            source = target.replace(unreduced=target.unreduced + op.reduction_axes)
        elif isinstance(op, sdy.ReduceScatter):
            source = source.replace(unreduced=sum(op.reduce_scatter_axes, target.unreduced))
        elif isinstance(op, sdy.ShardingConstraint) and op.is_unused:
            return
        self._add_reshard(0, source, target)

    def _add_reshard(self, index: int, source: TensorSharding, target: TensorSharding) -> None:
        before, after = (sdy.resolve_mesh(side, self.symbols) for side in (source, target))
        if source.is_fully_replicated and not before.is_maximal:
            return
        if before.axes != after.axes and not (target.is_fully_replicated and before.axes):
            self._lacks("the move between meshes", TIME_AND_TRAFFIC)
        elif self._bytes(index, source):
            old = Scope(before, source.mesh).nearest(source, before)
            new = Scope(after, target.mesh).nearest(target, after) if target.dims else None
            type = self.types[index]
            new = new or old.scope.replicated(type)
            if isinstance(op := self.op, sdy.Collective):  # it is what it says, cheapest or not
                self.parts += cost_of_steps(type, old, [Step(op.__class__, new)]).transfers
            else:
                self.parts += reshard_cost(type, old, new).transfers

    def _add_implied_transfers(self) -> Shardings:
        """Add what must move for the op to run on local shards, and give their shardings."""
        op, shardings = self.op, self.shardings
        if all(sharding is None or sharding.is_fully_replicated for sharding in shardings):
            return shardings
        if isinstance(op, CustomCall) and op.call_target_name == FLASH_ATTENTION:
            return shardings  # it stands for ops that ran on these shards
        if (plan := reshard_plan(op, shardings, self.symbols)) is None:
            if op.operands and not is_free(op):
                self._lacks("the communication", ALL_FIGURES)
            return shardings
        running = [wanted or stated for wanted, stated in zip(plan.wanted, plan.stated)]
        for index, stated in enumerate(plan.stated):
            if index < len(op.operands):
                self._add_reshard(index, stated, running[index])
            elif sharded_rank(self.types[index]) == len(stated.dims):
                partial = running[index].unreduced + plan.reduced
                running[index] = running[index].replace(unreduced=partial)
                self._add_reshard(index, running[index], stated)
        return running

    def _add_kernel(self, running: Shardings) -> None:
        op, count = self.op, len(self.op.operands)
        sizes = [self._bytes(index, sharding) for index, sharding in enumerate(running)]
        stored = list(map(packed, self.types, sizes))
        read, written = stored[:count], sum(stored[count:])
        if op.access is Access.WINDOW:
            read[0] = min(read[0], written)
        elif op.access is Access.UPDATE:
            read[0], written = 0, read[1]
        flops, kind = op.flops(), op.name
        if isinstance(op, CustomCall) and (work := op.stated_work()):
            kind = ATTENTION if work.is_attention else kind
            read = [max(work.bytes_accessed - written, 0)] if work.bytes_accessed else read
            self.parts += [Transfer("send", (), 2, work.bytes_sent)] if work.bytes_sent else []
        elif flops is None:
            if (flops := self.given_flops) is None:
                self._lacks("the flops", TIME, "flops")
        elif op.results and (sharding := running[count]):
            flops = self._share(flops, sizes[count], sharding)
        element, passes = op.precision()
        product = op.product_shape(
            [tensor_shape(shard_type(*pair, self.symbols)) for pair in zip(self.types, running)]
        )
        precision = op.product_precision() if product or kind == ATTENTION else ""
        self.parts.append(
            Kernel(flops or 0, sum(read), written, str(element), passes, kind, product, precision)
        )

    def _share(self, flops: int, local: int, sharding: TensorSharding) -> int:
        """A device computes its part of the result, and of that only its terms of the sums."""
        whole = local_bytes(self.op.results[0].type, None, self.symbols)
        operands = filter(None, self.shardings[: len(self.op.operands)])
        inherited = {axis for operand in operands for axis in operand.unreduced}
        summed = (axis for axis in sharding.unreduced if axis not in inherited)
        terms = sdy.resolve_mesh(sharding, self.symbols).size_of(summed)
        return flops * local // (whole * terms) if whole else flops


def _have_one_shape(types: Sequence[Type]) -> bool:
    shapes = {type.shape if isinstance(type, TensorType) else None for type in types}
    return len(shapes) == 1 and None not in shapes
