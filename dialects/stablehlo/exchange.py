"""What the collectives share: checking their groups, and running one among a group."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import chain
from typing import Any, ClassVar

from meshir.dialects.stablehlo.base import StableHloOp
from meshir.dialects.stablehlo.combiner import accumulator_elements
from meshir.dialects.stablehlo.dims import with_size
from meshir.dialects.stablehlo.process_groups import (
    ChannelHandle,
    GroupMode,
    Groups,
    MeshAxesGroups,
    check_distinct,
    groups_by_device,
    rows_of,
    unpadded_rows_of,
)
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.blocks import Region
from meshir.ir.dense import DenseElements
from meshir.ir.effects import COMMUNICATES
from meshir.ir.machine import Device, Grid, Machine
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC, TensorType, shapes_compatible
from meshir.ir.values import Value

Parts = Sequence[Array]  # one array per device of a group


class Collective(StableHloOp, abstract=True):
    """Each operand is exchanged, on its own, within the group of the device."""

    __slots__ = ()
    effects = COMMUNICATES
    mode_with_channel: ClassVar[GroupMode] = GroupMode.CROSS_PARTITION

    @property
    def channel_id(self) -> int:
        channel = self.attributes.get("channel_handle")
        return channel.handle if isinstance(channel, ChannelHandle) else 0

    @property
    def mode(self) -> GroupMode:
        if "use_global_device_ids" in self.attributes:
            return GroupMode.FLATTENED_IDS
        return self.mode_with_channel if self.channel_id > 0 else GroupMode.CROSS_REPLICA

    def groups(self, symbols: SymbolTable) -> Groups:
        """The ids that take part together, to be read in `mode`. Empty stands for everybody."""
        written = self.attributes["replica_groups"]
        if isinstance(written, MeshAxesGroups):
            return written.resolve(symbols)
        assert isinstance(written, DenseElements)
        return unpadded_rows_of(written)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if isinstance(written := self.attributes.get("replica_groups"), MeshAxesGroups):
            written.verify(symbols)

    def check_groups(self, *, padded: bool = False, complete: bool = True) -> None:
        """`padded` groups may differ in size; `complete` ones leave out no id."""
        table = self.attributes["replica_groups"]
        if not isinstance(table, DenseElements):
            return
        ids = list(chain(*(unpadded_rows_of(table) if padded else rows_of(table))))
        check_distinct(ids, "replica_groups")
        if complete and max(ids, default=-1) >= len(ids):
            missing = min(set(range(len(ids))).difference(ids))
            raise self.error(
                f"replica_groups must hold every id up to {max(ids)}, but lack {missing}"
            )
        if not ids and self.mode is GroupMode.FLATTENED_IDS:
            raise self.error("replica_groups cannot be empty with use_global_device_ids")

    def check_channel(self, lowest: int) -> None:
        if self.mode is GroupMode.FLATTENED_IDS and self.channel_id < lowest:
            raise self.error(
                f"use_global_device_ids needs a channel_handle above 0, not {self.channel_id}"
            )

    def check_resized(self, source: TensorType, result: TensorType, dim: int) -> None:
        """Raise unless the two have the same shape apart from `dim`."""
        if source.rank != result.rank or not shapes_compatible(
            with_size(source.shape, dim, DYNAMIC), result.shape
        ):
            raise self.error(f"may change only dimension {dim}, but makes {result} of {source}")

    def resizing_rule(self, *dims: int) -> ShardingRule:
        """The rule of an op that changes the sizes of `dims`."""
        source, result = self.operands[0].shape, self.results[0].shape
        rule = RuleBuilder(self)
        for dim, size in enumerate(source):
            if dim not in dims:
                rule.add(size, dim, dim)
        for dim in dict.fromkeys(dims):
            rule.add(source[dim], dim, None, FactorKind.NEED_REPLICATION)
            rule.add(result[dim], None, dim, FactorKind.NEED_REPLICATION)
        return rule.build()

    def flops(self) -> int | None:
        return 0

    def combine(self, machine: Machine, group: Sequence[Device], parts: Parts) -> Parts:
        """What each device of a group ends up with."""
        raise NotImplementedError

    def combine_all(
        self, machine: Machine, group: Sequence[Device], by_operand: Sequence[Parts]
    ) -> list[Parts]:
        """`combine` for each result."""
        return [self.combine(machine, group, parts) for parts in by_operand]

    def keeps_operands(self, symbols: SymbolTable) -> bool:
        """Whether the first device, like all that are listed, only gets back what it gives."""
        groups = self.groups(symbols)
        is_alone = (0,) in groups and all(len(group) == 1 for group in groups)
        return is_alone and self.operand_types[: len(self.results)] == self.result_types

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        # For a `shard_map` over axes of size 1, JAX writes no manual computation around these.
        if machine.grid == Grid() and self.keeps_operands(machine.symbols):
            return operands[: len(self.results)]
        members = groups_by_device(self.groups(machine.symbols), self.mode, machine.grid)
        if (group := members.get(machine.device)) is None:
            return self.left_out(machine.device, operands)

        def combine_each(contributions: list[Parts]) -> list[Parts]:
            by_operand = list(zip(*contributions))
            for parts in by_operand:
                self._check_shapes(group, parts)
            outcomes = self.combine_all(machine, group, by_operand)
            return [[parts[rank] for parts in outcomes] for rank in range(len(group))]

        results: Parts = machine.exchange(self, group, operands, combine_each)
        for array, result in zip(results, self.results):
            if not shapes_compatible(array.shape, result.shape):
                found = result.tensor_type.with_shape(array.shape)
                devices = counted(len(group), "device")
                raise self.error(f"gives {found} in a group of {devices}, not {result.type}")
        return results

    def left_out(self, device: Device, operands: Parts) -> Parts:
        """The results on a device that is in no group."""
        raise self.error(f"runs on {device}, which is in none of its replica_groups")

    def _check_shapes(self, group: Sequence[Device], parts: Parts) -> None:
        for device, part in zip(group, parts):
            if part.shape != parts[0].shape:
                raise self.error(
                    f"gets the shape {list(parts[0].shape)} from {group[0]}, "
                    f"but {list(part.shape)} from {device}"
                )

    def split(self, whole: Array, count: int, dim: int) -> Parts:
        if whole.shape[dim] % count:
            raise self.error(
                f"cannot split dimension {dim} of size {whole.shape[dim]} among {count} devices"
            )
        return np.split(whole, count, dim)


def reduced(machine: Machine, combiner: Region, parts: Parts) -> Array:
    """Combined from left to right, in the combiner's element type."""
    dtype = dtype_of(accumulator_elements(combiner)[0])
    widened = (part.astype(dtype, copy=False) for part in parts)
    return reduce(lambda total, part: machine.map_region(combiner, (total, part))[0], widened)


def total_elements(values: Sequence[Value]) -> int | None:
    counts = [value.tensor_type.element_count for value in values]
    return None if DYNAMIC in counts else sum(counts)
