"""Short forms that stand for more than an op without its types: collectives by axis name, the
device's index, and counted loops. Each builds what it stands for, and gives the values to name.
"""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import STABLEHLO, TENSOR
from meshir.dialects.stablehlo.collectives import (
    AllGather,
    AllReduce,
    AllToAll,
    CollectiveBroadcast,
    CollectivePermute,
    CollectiveReduce,
    PartitionId,
    ReduceScatter,
)
from meshir.dialects.stablehlo.combiner import binary_combiner
from meshir.dialects.stablehlo.comparison import Compare
from meshir.dialects.stablehlo.control_flow import Return, While
from meshir.dialects.stablehlo.dims import with_size
from meshir.dialects.stablehlo.elementwise import Add, Divide, Multiply, Remainder
from meshir.dialects.stablehlo.looping import new_block, row_of
from meshir.dialects.stablehlo.process_groups import (
    DEVICE_CHANNEL,
    Groups,
    check_device_count,
    groups_along,
    id_table,
    is_part_of,
    pairs_within,
)
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import did_you_mean
from meshir.ir.dialect import find_op
from meshir.ir.invariants import check_fields, check_regions
from meshir.ir.layout import Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, AxisRef, Mesh, TensorSharding, spell_axes
from meshir.ir.spelling import counted, quoted
from meshir.ir.syntax import Argument, Draft, RegionHeader, ValueName
from meshir.ir.types import DYNAMIC, I32, TensorType
from meshir.ir.values import Value

__all__: list[str] = []

Names = Sequence[ValueName]
Combiner = type[Operation]
_INDEX = TensorType((), I32)
_APPLIES, _OVER = "applies stablehlo.add", 'over {"AXIS"}'

STABLEHLO.actions["over"] = lambda axes: tuple(axes)
STABLEHLO.actions["applies"] = lambda cls: cls


@STABLEHLO.action
def named_axis(name: str, pre_size: int | None, size: int) -> AxisRef:
    return AxisRef(name, None if pre_size is None else (pre_size, size))


def _scope(draft: Draft, axes: Axes) -> Scope:
    """Where the op stands, once `axes` are known to be manual there."""
    if (scope := draft.site.scope()) is None:
        raise draft.error("can name axes only inside an 'sdy.manual_computation' on a mesh")
    check_device_count(scope.mesh)
    manual = [name for name in scope.mesh.sizes if name in scope.manual_axes]
    for index, axis in enumerate(axes):
        if axis.name not in scope.mesh.sizes:
            problem = "its mesh has no such axis" + did_you_mean(axis.name, manual, quoted)
        elif axis.name not in manual:
            problem = "that axis is not manual here; add it to manual_axes"
        elif not is_part_of(axis, scope.mesh):
            problem = f"that is no part of an axis of size {scope.mesh.sizes[axis.name]}"
        elif any(map(axis.overlaps, axes[:index])):
            problem = f"{spell_axes(axes)} has it twice"
        else:
            continue
        error = draft.error(f"is over {axis}, but " + problem)
        place = draft.location.find("over").find(quoted(axis.name))
        raise error.note_token(place, quoted(axis.name))
    return scope


def _groups(draft: Draft, axes: Axes) -> Groups:
    return groups_along(_scope(draft, axes).mesh, axes)


def _rooted_groups(draft: Draft, axes: Axes, root: int | None) -> DenseElements:
    groups, first = _groups(draft, axes), root or 0
    if not 0 <= first < len(groups[0]):
        raise draft.error(f"root must be from 0 to {len(groups[0]) - 1}, not {first}")
    return id_table(group[first:] + group[:first] for group in groups)


def _tensors(draft: Draft, names: Names) -> list[Value]:
    values = list(map(draft.site.value, names))
    for index, value in enumerate(values):
        if not TENSOR.accepts(value.type):
            raise draft.error(f"operand {index} must be {TENSOR.description}, but is {value.type}")
    return values


def _resized(draft: Draft, x: Value, dim: int, times: int = 1, parts: int = 1) -> TensorType:
    if not 0 <= dim < x.rank:
        raise draft.error(f"dim is {dim}, but must be at least 0 and below the rank {x.rank}")
    if (size := x.shape[dim]) == DYNAMIC:
        return x.tensor_type
    if size % parts:
        raise draft.error(f"cannot split dimension {dim} of {x.type} into {parts} equal parts")
    return x.tensor_type.with_shape(with_size(x.shape, dim, size * times // parts))


@STABLEHLO.short_form(AllReduce, f"%x... {_APPLIES} {_OVER}")
def all_reduce_over(draft: Draft, names: Names, cls: Combiner, axes: Axes) -> Sequence[Value]:
    inputs, groups = _tensors(draft, names), id_table(_groups(draft, axes))
    combiner = binary_combiner(cls, inputs[0].element_type, draft.location)
    return AllReduce(inputs, combiner, groups, DEVICE_CHANNEL, True).results


@STABLEHLO.short_form(AllGather, f"%x..., dim = DIM {_OVER}")
def all_gather_over(draft: Draft, names: Names, dim: int, axes: Axes) -> Sequence[Value]:
    inputs, groups = _tensors(draft, names), _groups(draft, axes)
    types = [_resized(draft, x, dim, times=len(groups[0])) for x in inputs]
    return AllGather(inputs, types, dim, id_table(groups), DEVICE_CHANNEL, True).results


@STABLEHLO.short_form(ReduceScatter, f"%x, dim = DIM {_APPLIES} {_OVER}")
def reduce_scatter_over(
    draft: Draft, name: ValueName, dim: int, cls: Combiner, axes: Axes
) -> Sequence[Value]:
    (x,), groups = _tensors(draft, [name]), _groups(draft, axes)
    type = _resized(draft, x, dim, parts=len(groups[0]))
    combiner = binary_combiner(cls, x.element_type, draft.location)
    return ReduceScatter(x, type, combiner, dim, id_table(groups), DEVICE_CHANNEL, True).results


@STABLEHLO.short_form(AllToAll, f"%x..., split_dim = DIM, concat_dim = DIM {_OVER}")
def all_to_all_over(
    draft: Draft, names: Names, split: int, concat: int, axes: Axes
) -> Sequence[Value]:
    inputs, groups = _tensors(draft, names), _groups(draft, axes)
    return AllToAll(inputs, split, concat, len(groups[0]), id_table(groups), DEVICE_CHANNEL).results


@STABLEHLO.short_form(CollectiveBroadcast, f"%x..., root = INDEX {_OVER}")
def broadcast_over(draft: Draft, names: Names, root: int | None, axes: Axes) -> Sequence[Value]:
    (x, *others), groups = _tensors(draft, names), _rooted_groups(draft, axes, root)
    return CollectiveBroadcast(x, groups, DEVICE_CHANNEL, others=others).results


@STABLEHLO.short_form(CollectiveReduce, f"%x..., root = INDEX {_APPLIES} {_OVER}")
def reduce_over(
    draft: Draft, names: Names, root: int | None, cls: Combiner, axes: Axes
) -> Sequence[Value]:
    inputs, groups = _tensors(draft, names), _rooted_groups(draft, axes, root)
    combiner = binary_combiner(cls, inputs[0].element_type, draft.location)
    return CollectiveReduce(inputs, combiner, groups, DEVICE_CHANNEL, True).results


@STABLEHLO.short_form(CollectivePermute, f"%x, shift = STEPS {_OVER}")
def permute_over(
    draft: Draft, name: ValueName, routes: int | Sequence[Sequence[int]], axes: Axes
) -> Sequence[Value]:
    (x,), groups = _tensors(draft, [name]), _groups(draft, axes)
    if isinstance(routes, int):
        routes = [(at, (at + routes) % len(groups[0])) for at in range(len(groups[0]))]
    return CollectivePermute(x, pairs_within(groups, routes, "pairs"), DEVICE_CHANNEL).results


@STABLEHLO.short_form(PartitionId, _OVER)
def index_over(draft: Draft, axes: Axes) -> Sequence[Value]:
    """XLA has a partition id only where every axis is manual, so the others are made so."""
    scope = _scope(draft, axes)
    index = _index_along(scope.mesh, axes)
    if not (free := tuple(name for name in scope.mesh.sizes if name not in scope.manual_axes)):
        return [index]
    computation, end = find_op("sdy.manual_computation"), find_op("sdy.return")
    assert computation and end
    body = new_block((), draft.location)
    body.insert(end([index]))
    whole = (TensorSharding(scope.mesh_name, ()),)
    return computation((), (), whole, free, Region(body.block), [index.type]).results


def _index_along(mesh: Mesh, axes: Axes) -> Value:
    device = build.convert(PartitionId().result, I32)
    if mesh.device_ids:
        indices = [mesh.index_along(axes, id) for id in range(mesh.device_count)]
        return row_of(build.vector(I32, indices), device)

    def by(cls: type[Operation], x: Value, number: int) -> Value:
        return cls(x, build.scalar(I32, number)).result

    index = None
    for axis in axes:
        stride, size = mesh.stride(axis), axis.size_in(mesh)
        digit = by(Divide, device, stride) if stride > 1 else device
        digit = by(Remainder, digit, size) if stride * size < mesh.device_count else digit
        index = Add(by(Multiply, index, size), digit).result if index else digit
    return index or device


class _Trips(RegionHeader):
    is_short = True

    def __init__(self, bindings: Sequence[Names], counter: ValueName, count: int) -> None:
        self.initial = [initial for _, initial in bindings]
        self.count = count
        carried = (Argument(name, None, like=initial) for name, initial in bindings)
        super().__init__([*carried, Argument(counter, _INDEX)])


STABLEHLO.actions["trip_header"] = _Trips


@STABLEHLO.short_form(While, "(%state = %x, ...) for %i in range(TRIPS) {...}")
def loop_of_trips(draft: Draft, header: _Trips, body: Region) -> Sequence[Value] | While:
    """The counter is carried last, and its final value gets no name."""
    if not 0 <= header.count < 1 << 31:
        raise draft.error(f"makes from 0 to {(1 << 31) - 1} trips, not {header.count}")
    carried = [*map(draft.site.value, header.initial), build.scalar(I32, 0)]
    test = new_block(body.block.argument_types, draft.location)
    limit = build.scalar(I32, header.count)
    test.insert(Return(Compare(test.block.arguments[-1], limit, "LT", "SIGNED").results))
    types = [value.type for value in carried]
    loop = While.create(carried, types, regions=[Region(test.block), body], location=draft.location)
    check_regions(loop)
    check_fields(loop)
    end = body.block.terminator
    if len(end.operands) != len(header.initial):
        returned = f"its body returns {len(end.operands)}"
        error = draft.error(f"carries {counted(len(header.initial), 'value')}, but {returned}")
        raise error.note(end.location, "the body ends here")
    step = Builder(body.block, end, draft.location)
    end.set_operands([*end.operands, step(Add(body.arguments[-1], build.scalar(I32, 1)))])
    return loop.results[:-1] or loop
