"""Which devices of a mesh are known to hold the same tensor, and how ops change that."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from itertools import product

from meshir.dialects.stablehlo.collectives import (
    AllGather,
    AllReduce,
    Collective,
    CollectiveBroadcast,
    CollectivePermute,
    CrossReplicaSum,
    ReduceScatter,
)
from meshir.dialects.stablehlo.process_groups import (
    GroupMode,
    groups_along,
    groups_by_device,
    sources_by_target,
)
from meshir.ir.arrays import Array
from meshir.ir.machine import Device, Grid
from meshir.ir.sharding import Axes, Mesh
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC

Group = tuple[Device, ...]


class Agreement:
    """`classes` has a number for each device, and devices with one number hold equal tensors.

    `arrays` has the tensor of each class, if that follows from constants and device ids alone.
    """

    __slots__ = ("classes", "count", "arrays")

    def __init__(self, classes: tuple[int, ...], arrays: Sequence[Array] | None) -> None:
        self.classes = classes
        self.count = max(classes) + 1
        self.arrays = arrays


class Agreements:
    """Those on one mesh. Equal ones are one object, so each step is worked out once."""

    def __init__(self, mesh: Mesh, replicas: int, symbols: SymbolTable) -> None:
        self.mesh = mesh
        self.grid = Grid(replicas, mesh.device_count)
        self.devices = [Device(*ids) for ids in product(*map(range, self.grid))]
        self._symbols = symbols
        self._interned: dict[Hashable, Agreement] = {}
        self._after: dict[Hashable, Agreement] = {}
        self._parted: dict[Hashable, tuple[Device, Device] | None] = {}
        self.uniform = self.by(lambda device: 0)
        self._joined = cache(self._join)
        self.varies = cache(self._varies)
        self.along = cache(self._along)
        self.assembled = cache(self._assembled)

    def by(self, key: Callable[[Device], Hashable]) -> Agreement:
        """Devices with equal keys hold equal tensors."""
        return self._unknown(map(key, self.devices))

    def known(self, arrays: Sequence[Array], agreement: Agreement) -> Agreement:
        """From an array for each class of `agreement`. Classes with equal arrays merge."""
        contents = [array.tobytes() for array in arrays]
        classes = _numbered(contents[number] for number in agreement.classes)
        distinct = dict(zip(contents, arrays))
        key = classes, arrays[0].dtype, arrays[0].shape, *distinct
        return self._interned.setdefault(key, Agreement(classes, [*distinct.values()]))

    def joined(self, agreements: Iterable[Agreement]) -> Agreement:
        """The agreement of anything that is computed from tensors with these."""
        return self._joined(frozenset(agreements))

    def class_on(self, agreement: Agreement, device: Device) -> int:
        return agreement.classes[device.replica * self.grid.partitions + device.partition]

    def exchanged(self, op: Collective, agreement: Agreement) -> Agreement:
        """The agreement of what `op` gives. Raises an `Error` if its groups do not fit."""
        if (key := (op.signature(), agreement)) not in self._after:
            self._after[key] = self._exchanged(op, agreement)
        return self._after[key]

    def groups_of(self, op: Collective) -> list[Group]:
        members = groups_by_device(op.groups(self._symbols), op.mode, self.grid)
        return list(dict.fromkeys(members.values()))

    def parted(self, op: Collective, agreement: Agreement) -> tuple[Device, Device] | None:
        """Two devices that meet in `op`, and may hold different tensors."""
        if (key := (op.signature(), agreement)) not in self._parted:
            pairs: Iterable[tuple[Device, Device]]
            if isinstance(op, CollectivePermute):
                pairs = sources_by_target(op.pairs, op.mode, self.grid).items()
            else:
                pairs = ((group[0], other) for group in self.groups_of(op) for other in group)
            class_of = partial(self.class_on, agreement)
            self._parted[key] = next(((a, b) for a, b in pairs if class_of(a) != class_of(b)), None)
        return self._parted[key]

    def _unknown(self, keys: Iterable[Hashable]) -> Agreement:
        classes = _numbered(keys)
        return self._interned.setdefault(classes, Agreement(classes, None))

    def _join(self, agreements: frozenset[Agreement]) -> Agreement:
        return self._unknown(
            zip(self.uniform.classes, *(agreement.classes for agreement in agreements))
        )

    def _groups_along(self, axes: Axes) -> list[Group]:
        groups = groups_along(self.mesh, axes)
        members = groups_by_device(groups, GroupMode.CROSS_PARTITION, self.grid)
        return list(dict.fromkeys(members.values()))

    def _varies(self, agreement: Agreement, axes: Axes) -> bool:
        """Whether two devices that differ only along `axes` may hold different tensors."""
        return agreement.count > 1 and any(
            len({self.class_on(agreement, device) for device in group}) > 1
            for group in self._groups_along(axes)
        )

    def _along(self, axes: Axes) -> Agreement:
        """Each place along `axes` has its own tensor."""
        return self.by(lambda device: self.mesh.index_along(axes, device.partition))

    def _assembled(self, agreement: Agreement, axes: Axes) -> Agreement:
        """Each device gets the tensors of all those along `axes`."""
        keys: dict[Device, Hashable] = {}
        for group, held in self._holdings(agreement, self._groups_along(axes), tuple):
            keys.update(dict.fromkeys(group, held))
        return self.by(keys.get)

    def _holdings(
        self,
        agreement: Agreement,
        groups: Sequence[Group],
        order: Callable[[list[int]], Iterable[int]],
    ) -> Iterable[tuple[Group, int]]:
        """Each group with a number, the same for groups that hold the same tensors in `order`."""
        held = ([self.class_on(agreement, device) for device in group] for group in groups)
        return zip(groups, _numbered(tuple(order(classes)) for classes in held))

    def _exchanged(self, op: Collective, agreement: Agreement) -> Agreement:
        """A device without a key gets zeros."""
        keys: dict[Device, Hashable] = {}
        if isinstance(op, CollectivePermute):
            sources = sources_by_target(op.pairs, op.mode, self.grid)
            keys = {target: self.class_on(agreement, source) for target, source in sources.items()}
        elif isinstance(op, CollectiveBroadcast) and op.roots is None:
            for group in self.groups_of(op):
                keys.update(dict.fromkeys(group, self.class_on(agreement, group[0])))
        else:
            order = sorted if isinstance(op, AllReduce | CrossReplicaSum | ReduceScatter) else tuple
            is_shared = isinstance(
                op, AllGather | AllReduce | CrossReplicaSum | CollectiveBroadcast
            )
            for group, held in self._holdings(agreement, self.groups_of(op), order):
                _check_group_size(op, len(group))
                keys.update({d: (held, is_shared or rank) for rank, d in enumerate(group)})
            if left_out := next((device for device in self.devices if device not in keys), None):
                raise op.error(f"runs on {left_out}, which is in none of its replica_groups")
        return self.by(keys.get)


def _numbered(keys: Iterable[Hashable]) -> tuple[int, ...]:
    numbers: dict[Hashable, int] = {}
    return tuple([numbers.setdefault(key, len(numbers)) for key in keys])


def _check_group_size(op: Collective, size: int) -> None:
    if isinstance(op, AllGather):
        dim, pairs = op.all_gather_dim, list(zip(op.operands, op.results))
    elif isinstance(op, ReduceScatter):
        dim, pairs = op.scatter_dimension, [(op.result, op.x)]
    else:
        return
    for part, whole in ((a.shape[dim], b.shape[dim]) for a, b in pairs):
        if DYNAMIC not in (part, whole) and part * size != whole:
            raise op.error(
                f"has groups of size {size}, but {whole} in dimension {dim} is not {size} x {part}"
            )
