"""Ops that all devices of a group take part in, and those that tell a device who it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import (
    TENSOR,
    StableHloOp,
    bounded_tensor,
    bounds_of,
    same_elements,
)
from meshir.dialects.stablehlo.combiner import (
    accumulator_elements,
    combined_by,
    verify_combiner,
)
from meshir.dialects.stablehlo.dims import with_size
from meshir.dialects.stablehlo.exchange import Collective, Parts, reduced, total_elements
from meshir.dialects.stablehlo.process_groups import (
    CHANNEL,
    ID_TABLE,
    REPLICA_GROUPS,
    ChannelHandle,
    GroupMode,
    Groups,
    MeshAxesGroups,
    checked_pairs,
    everyone_in,
    id_table,
    rows_of,
    sources_by_target,
)
from meshir.dialects.stablehlo.rooted import Rooted
from meshir.dialects.stablehlo.rules import communicating as rules
from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements
from meshir.ir.derivatives import Batch, Derivatives, Derived, shifted
from meshir.ir.effects import PURE
from meshir.ir.fields import attribute, operand, operands, region, result_type, result_types
from meshir.ir.kinds import FLAG, I64_ATTR
from meshir.ir.sharding_rule import RuleBuilder, ShardingRule, pointwise_rule
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC, UI32, TensorType, Type
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Device, Machine

__all__ = [
    "AllGather",
    "AllReduce",
    "AllToAll",
    "ChannelHandle",
    "Collective",
    "CollectiveBroadcast",
    "CollectivePermute",
    "CollectiveReduce",
    "CrossReplicaSum",
    "MeshAxesGroups",
    "PartitionId",
    "ReduceScatter",
    "ReplicaId",
    "id_table",
]


class AllGather(Collective):
    """Concatenates the operands of a group, and gives every member the whole."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    types: Sequence[Type] = result_types(TENSOR)
    all_gather_dim: int = attribute(I64_ATTR)
    replica_groups: DenseElements | MeshAxesGroups = attribute(REPLICA_GROUPS)
    channel_handle: ChannelHandle | None = attribute(CHANNEL, default=None)
    use_global_device_ids: bool = attribute(FLAG, default=False)
    mode_with_channel = GroupMode.CROSS_REPLICA_AND_PARTITION

    def verify(self) -> None:
        self.check_groups()
        self.check_channel(lowest=0)
        if len(self.operands) != len(self.results):
            found = f"{counted(len(self.operands), 'operand')} and {len(self.results)}"
            raise self.error(f"has one result per operand, not {found}")
        for source, result in zip(self.operands, self.results):
            self._check_gathered(source.tensor_type, result.tensor_type)

    def _check_gathered(self, source: TensorType, result: TensorType) -> None:
        dim = self.all_gather_dim
        self.check_dim("all_gather_dim", dim, source.rank)
        self.check_resized(source, result, dim)
        if not same_elements(source.element_type, result.element_type):
            raise self.error(f"cannot change the element type, but makes {result} of {source}")
        if not _is_multiple(result.shape[dim], source.shape[dim]):
            raise self.error(
                f"dimension {dim} of {result} must be a multiple of that of {source}, "
                "which cannot be 0"
            )

    def sharding_rule(self) -> ShardingRule | None:
        return self.resizing_rule(self.all_gather_dim) if _alike(self.operands) else None

    def combine(self, machine: Machine, group: Sequence[Device], parts: Parts) -> Parts:
        return [np.concatenate(parts, self.all_gather_dim)] * len(parts)

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return [t and self.rebuild([t], [y.type]).result for t, y in zip(tangents, self.results)]

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return [
            found and rules.scattered(self, found, x) for found, x in zip(cotangents, self.inputs)
        ]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(all_gather_dim=self.all_gather_dim + 1)


class AllReduce(Collective):
    """Combines the operands of a group element by element, and gives every member the outcome."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    computation: Region = region()
    replica_groups: DenseElements | MeshAxesGroups = attribute(REPLICA_GROUPS)
    channel_handle: ChannelHandle | None = attribute(CHANNEL, default=None)
    use_global_device_ids: bool = attribute(FLAG, default=False)
    mode_with_channel = GroupMode.CROSS_REPLICA_AND_PARTITION

    def verify(self) -> None:
        self.check_groups(padded=True)
        self.check_channel(lowest=1)
        for source in self.operands:
            verify_combiner(self, self.computation, [source.tensor_type])

    def infer(self) -> Sequence[Type]:
        elements = accumulator_elements(self.computation)
        return [source.tensor_type.with_element_type(elements[0]) for source in self.operands]

    def sharding_rule(self) -> ShardingRule | None:
        return pointwise_rule(self) if _alike(self.operands) else None

    def overwritable_operands(self, index: int) -> Sequence[int]:
        return (index,)

    def flops(self) -> int | None:
        return total_elements(self.operands)

    def combine(self, machine: Machine, group: Sequence[Device], parts: Parts) -> Parts:
        return [reduced(machine, self.computation, parts)] * len(parts)

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        combine = combined_by(self.computation)
        if combine not in (hlo.Maximum, hlo.Minimum):
            return rules.each(self, tangents) if combine is hlo.Add else None
        return [
            t and rules.mean_of_ties(self, t, x, y)
            for t, x, y in zip(tangents, self.inputs, self.results)
        ]

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        if combined_by(self.computation) is not hlo.Add:
            return None
        totals = zip(rules.each(self, cotangents), self.inputs)
        return [total and build.convert(total, x.element_type) for total, x in totals]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return rules.each(self, batch.operands)


class ReduceScatter(Collective):
    """An all-reduce after which each member keeps only its own slice."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    type: TensorType = result_type(TENSOR)
    computation: Region = region()
    scatter_dimension: int = attribute(I64_ATTR)
    replica_groups: DenseElements | MeshAxesGroups = attribute(REPLICA_GROUPS)
    channel_handle: ChannelHandle | None = attribute(CHANNEL, default=None)
    use_global_device_ids: bool = attribute(FLAG, default=False)
    mode_with_channel = GroupMode.CROSS_REPLICA_AND_PARTITION

    def verify(self) -> None:
        source, result, dim = self.x.tensor_type, self.type, self.scatter_dimension
        self.check_groups()
        self.check_channel(lowest=1)
        verify_combiner(self, self.computation, [source])
        self.check_dim("scatter_dimension", dim, source.rank)
        self.check_resized(source, result, dim)
        if source.shape[dim] == 0 or not _is_multiple(source.shape[dim], result.shape[dim]):
            raise self.error(
                f"dimension {dim} of {source} must be a multiple of that of {result}, "
                "and neither can be 0"
            )
        (element,) = accumulator_elements(self.computation)
        if not same_elements(element, result.element_type):
            raise self.error(f"region gives {element}, but the result is written as {result}")

    def sharding_rule(self) -> ShardingRule:
        return self.resizing_rule(self.scatter_dimension)

    def flops(self) -> int | None:
        return total_elements(self.operands)

    def combine(self, machine: Machine, group: Sequence[Device], parts: Parts) -> Parts:
        whole = reduced(machine, self.computation, parts)
        return self.split(whole, len(parts), self.scatter_dimension)

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        is_sum = combined_by(self.computation) is hlo.Add
        return build.linear(self, emit, tangents) if is_sum else None

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        if combined_by(self.computation) is not hlo.Add:
            return None
        cotangent = build.convert(build.sole(cotangents), self.x.element_type)
        return rules.among_group(
            self, AllGather, [cotangent], [self.x.type], self.scatter_dimension
        )

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(scatter_dimension=self.scatter_dimension + 1)


class AllToAll(Collective):
    """Each member splits its operand, sends piece `i` to member `i`, and joins what it gets."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    split_dimension: int = attribute(I64_ATTR)
    concat_dimension: int = attribute(I64_ATTR)
    split_count: int = attribute(I64_ATTR)
    replica_groups: DenseElements | MeshAxesGroups = attribute(REPLICA_GROUPS)
    channel_handle: ChannelHandle | None = attribute(CHANNEL, default=None)

    def verify(self) -> None:
        if self.split_count < 1:
            raise self.error(f"split_count must be at least 1, but is {self.split_count}")
        self.check_groups()
        if isinstance(self.replica_groups, DenseElements):
            for group in rows_of(self.replica_groups)[:1]:
                self._check_group_size(len(group))

    def _check_group_size(self, size: int) -> None:
        if size != self.split_count:
            raise self.error(f"split_count is {self.split_count}, but its groups have size {size}")

    def infer(self) -> Sequence[Type]:
        return [self._exchanged(source.tensor_type) for source in self.operands]

    def _exchanged(self, source: TensorType) -> TensorType:
        split, concat, count = self.split_dimension, self.concat_dimension, self.split_count
        self.check_dim("split_dimension", split, source.rank)
        self.check_dim("concat_dimension", concat, source.rank)
        if not _is_multiple(source.shape[split], count):
            raise self.error(f"cannot split dimension {split} of {source} into {count} equal parts")
        shape, bounds = list(source.shape), list(bounds_of(source))
        for sizes in (shape, bounds):
            if sizes[concat] != DYNAMIC:
                sizes[concat] *= count
            if sizes[split] != DYNAMIC:
                sizes[split] //= count
        return bounded_tensor(shape, source.element_type, bounds)

    def sharding_rule(self) -> ShardingRule | None:
        dims = self.split_dimension, self.concat_dimension
        return self.resizing_rule(*dims) if _alike(self.operands) else None

    def combine(self, machine: Machine, group: Sequence[Device], parts: Parts) -> Parts:
        self._check_group_size(len(parts))
        # With the senders on a new leading axis, the number of NumPy calls is linear in the group.
        pieces = self.split(np.stack(parts), len(parts), self.split_dimension + 1)
        dim = self.concat_dimension
        shape = with_size(pieces[0].shape[1:], dim, pieces[0].shape[dim + 1] * len(parts))
        return [np.moveaxis(piece, 0, dim).reshape(shape) for piece in pieces]

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return rules.each(self, tangents)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        split, concat = self.split_dimension, self.concat_dimension
        return rules.each(self, cotangents, split_dimension=concat, concat_dimension=split)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        split, concat = shifted((self.split_dimension, self.concat_dimension))
        return batch.rebuilt(split_dimension=split, concat_dimension=concat)


class _ShapeKeeping(Collective, abstract=True):
    __slots__ = ()
    x: Value = operand(TENSOR)
    jvp = build.linear

    def infer(self) -> Type:
        return self.x.type

    def sharding_rule(self) -> ShardingRule:
        return pointwise_rule(self)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()


class CollectiveBroadcast(Rooted):
    """Gives a group the operands of its root. A device in no group gets zeros."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    replica_groups: DenseElements | MeshAxesGroups = attribute(REPLICA_GROUPS)
    channel_handle: ChannelHandle | None = attribute(CHANNEL, default=None)
    has_dynamic_root: bool = attribute(FLAG, default=False)
    others: Sequence[Value] = operands(TENSOR, default=())

    def verify(self) -> None:
        super().verify()
        self.check_groups(complete=False)

    def infer(self) -> Sequence[Type]:
        return [value.type for value in self.data]

    def sharding_rule(self) -> ShardingRule | None:
        if any(value.shape != self.x.shape for value in self.data):
            return None
        rule = RuleBuilder(self)
        for dim, size in enumerate(self.x.shape):
            rule.add(size, [dim] * len(self.data), dim)
        return rule.build()

    def with_root(self, machine: Machine, parts: Parts, root: int) -> Parts:
        return [parts[root]] * len(parts)

    def left_out(self, device: Device, operands: Parts) -> Parts:
        return [np.zeros_like(x) for x in operands[: len(self.results)]]

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        sums = [found and rules.sent_back(self, found, i) for i, found in enumerate(cotangents)]
        return sums + [None] * self.has_dynamic_root


class CollectiveReduce(Rooted):
    """Combines the operands of a group element by element on its root. The others get zeros."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    computation: Region = region()
    replica_groups: DenseElements | MeshAxesGroups = attribute(REPLICA_GROUPS)
    channel_handle: ChannelHandle | None = attribute(CHANNEL, default=None)
    use_global_device_ids: bool = attribute(FLAG, default=False)
    has_dynamic_root: bool = attribute(FLAG, default=False)
    mode_with_channel = GroupMode.CROSS_REPLICA_AND_PARTITION

    def verify(self) -> None:
        super().verify()
        self.check_groups(padded=True)
        self.check_channel(lowest=1)
        for source in self.data:
            verify_combiner(self, self.computation, [source.tensor_type])

    def infer(self) -> Sequence[Type]:
        elements = accumulator_elements(self.computation)
        return [source.tensor_type.with_element_type(elements[0]) for source in self.data]

    def flops(self) -> int | None:
        return total_elements(self.data)

    def with_root(self, machine: Machine, parts: Parts, root: int) -> Parts:
        total = reduced(machine, self.computation, parts)
        zeros = np.zeros_like(total)
        return [total if rank == root else zeros for rank in range(len(parts))]

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        if combined_by(self.computation) not in (hlo.Add, hlo.Maximum, hlo.Minimum):
            return None
        changes = enumerate(tangents[: len(self.results)])
        return [t and rules.tangent_on_root(self, t, index) for index, t in changes]


class CollectivePermute(_ShapeKeeping):
    """Sends the operand of each source to its target. A device that is no target gets zeros."""

    __slots__ = ()
    source_target_pairs: DenseElements = attribute(ID_TABLE)
    channel_handle: ChannelHandle | None = attribute(CHANNEL, default=None)

    @property
    def pairs(self) -> Groups:
        return rows_of(self.source_target_pairs)

    def verify(self) -> None:
        checked_pairs(self.source_target_pairs)

    def groups(self, symbols: SymbolTable) -> Groups:
        return everyone_in(self.source_target_pairs)

    def keeps_operands(self, symbols: SymbolTable) -> bool:
        return (0, 0) in self.pairs and all(source == target for source, target in self.pairs)

    def combine(self, machine: Machine, group: Sequence[Device], parts: Parts) -> Parts:
        sources = sources_by_target(self.pairs, self.mode, machine.grid)
        sent: Mapping[Device | None, Array] = dict(zip(group, parts))
        zeros = np.zeros_like(parts[0])
        return [sent.get(sources.get(device), zeros) for device in group]

    def left_out(self, device: Device, operands: Parts) -> Parts:
        return [np.zeros_like(operands[0])]

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return rules.each(
            self, cotangents, source_target_pairs=id_table((p[::-1] for p in self.pairs), 2)
        )


class CrossReplicaSum(_ShapeKeeping, mnemonic="cross-replica-sum"):
    """The older spelling of an all-reduce that adds across replicas."""

    __slots__ = ()
    replica_groups: DenseElements | MeshAxesGroups = attribute(REPLICA_GROUPS)
    effects = PURE

    def flops(self) -> int | None:
        return total_elements(self.operands)

    def combine(self, machine: Machine, group: Sequence[Device], parts: Parts) -> Parts:
        return [np.asarray(reduce(np.add, parts))] * len(parts)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return rules.each(self, cotangents)


class _DeviceId(StableHloOp, abstract=True):
    __slots__ = ()
    syntax = "attr-dict `:` type(results)"

    def infer(self) -> TensorType:
        return TensorType((), UI32)

    def flops(self) -> int:
        return 0


class PartitionId(_DeviceId):
    """The id of this device on the mesh."""

    __slots__ = ()

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return [np.array(machine.device.partition, np.uint32)]


class ReplicaId(_DeviceId):
    """The number of this copy of the whole program."""

    __slots__ = ()

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return [np.array(machine.device.replica, np.uint32)]


def _is_multiple(whole: int, part: int) -> bool:
    return part != 0 and (DYNAMIC in (whole, part) or whole % part == 0)


def _alike(values: Sequence[Value]) -> bool:
    """One rule can relate several operands only if they have one rank."""
    return len({value.rank for value in values}) == 1
