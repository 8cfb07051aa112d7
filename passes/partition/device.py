"""Writing the program of one device: its place on the mesh, and small edits to local tensors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.pointwise import Monoid
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements, Scalar
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, AxisRef, Mesh
from meshir.ir.types import I32, Shape, TensorType, Type
from meshir.ir.values import Value

Index = Value | int  # a scalar of type i32
_INDEX = TensorType((), I32)


class Preamble:
    """The scalars that tell a device where it is, each computed once at the top of a function."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.last: Operation | None = None
        self.values: dict[Hashable, Value] = {}


class Device(Builder):
    """A builder for code that every device of `mesh` runs on its own shards."""

    def __init__(self, block: Block, mesh: Mesh, preamble: Preamble) -> None:
        super().__init__(block)
        self.mesh = mesh
        self._preamble = preamble

    def within(self, block: Block, mesh: Mesh | None = None) -> Device:
        """A builder for the end of another block of the same function."""
        device = Device(block, mesh or self.mesh, self._preamble)
        device.location = self.location
        return device

    # Where the device is.

    def id(self) -> Value:
        return self._once("id", lambda: hlo.Convert(self._once("raw", hlo.PartitionId), _INDEX))

    def index(self, axes: Axes) -> Value:
        """Which of the parts that `axes` make this device holds."""
        *major, minor = axes
        if major:
            scaled = self.offset(tuple(major), minor.size_in(self.mesh))
            return self._apply(hlo.Add, scaled, self._coordinate(minor))
        return self._coordinate(minor)

    def offset(self, axes: Axes, block: int) -> Value:
        """Where this device's block starts."""
        index = self.index(axes)
        return index if block == 1 else self._apply(hlo.Multiply, index, block)

    def lookup(self, axes: Axes, table: Sequence[int]) -> Index:
        """The entry for this device's part along `axes`."""
        return table[0] if len(set(table)) == 1 else self._entry(tuple(table), self.index(axes))

    def is_first(self, axes: Axes) -> Value:
        index, zero = self.index(axes), self.scalar(0)
        return self._once(("first", index), lambda: hlo.Compare(index, zero, "EQ"))

    def scalar(self, index: Index) -> Value:
        if isinstance(index, Value):
            return index
        return self._once(index, lambda: hlo.Constant.splat(_INDEX, index))

    def _coordinate(self, axis: AxisRef) -> Value:
        mesh, position = self.mesh, self.id()
        if ids := mesh.device_ids:
            position = self._entry(tuple(sorted(range(len(ids)), key=ids.__getitem__)), position)
        stride, size = mesh.stride(axis), axis.size_in(mesh)
        if stride > 1:
            position = self._apply(hlo.Divide, position, stride)
        is_major = stride * size == mesh.device_count
        return position if is_major else self._apply(hlo.Remainder, position, size)

    def _entry(self, table: tuple[int, ...], index: Value) -> Value:
        type = TensorType((len(table),), I32)
        constant = self._once(table, lambda: hlo.Constant(DenseElements.of(type, table)))
        row = self._once((constant, index), lambda: hlo.DynamicSlice(constant, [index], (1,)))
        return self._once(row, lambda: hlo.Reshape(row, _INDEX))

    def _apply(self, cls: Callable[[Value, Value], Operation], left: Value, right: Index) -> Value:
        other = self.scalar(right)
        return self._once((cls, left, other), lambda: cls(left, other))

    def _once(self, key: Hashable, make: Callable[[], Operation]) -> Value:
        preamble = self._preamble
        if key not in preamble.values:
            op = make()
            op.location = self.location
            anchor = preamble.last.next if preamble.last else preamble.block.first
            preamble.last = preamble.block.insert(op, anchor)
            preamble.values[key] = op.result
        return preamble.values[key]

    # Local tensors.

    def constant(self, element: Type, scalar: Scalar, shape: Shape = ()) -> Value:
        return self(hlo.Constant.splat(TensorType(shape, element), scalar))

    def filled(self, scalar: Value, shape: Shape) -> Value:
        return self(hlo.BroadcastInDim(scalar, (), TensorType(shape, scalar.element_type)))

    def reshaped(self, x: Value, shape: Sequence[int]) -> Value:
        is_same = x.shape == tuple(shape)
        return x if is_same else self(hlo.Reshape(x, x.tensor_type.with_shape(shape)))

    def sliced(self, x: Value, starts: Mapping[int, Index], shape: Shape) -> Value:
        """The block of this shape. It starts at 0 along the dimensions that `starts` leaves out."""
        if shape == x.shape:
            return x
        corner = [starts.get(dim, 0) for dim in range(x.rank)]
        fixed = tuple(start for start in corner if isinstance(start, int))
        if len(fixed) < len(corner):
            return self(hlo.DynamicSlice(x, list(map(self.scalar, corner)), shape))
        limits = tuple(start + size for start, size in zip(fixed, shape))
        return self(hlo.Slice(x, fixed, limits, (1,) * x.rank))

    def updated(self, x: Value, block: Value, starts: Mapping[int, Index]) -> Value:
        corner = [self.scalar(starts.get(dim, 0)) for dim in range(x.rank)]
        return self(hlo.DynamicUpdateSlice(x, block, corner))

    def padded(self, x: Value, low: Shape, high: Shape, fill: Value | None = None) -> Value:
        if not any(low + high):
            return x
        fill = fill or self.constant(x.element_type, 0)
        return self(hlo.Pad(x, fill, low, high, (0,) * x.rank))

    def fitted(self, x: Value, shape: Shape) -> Value:
        """Cut or padded at the end of each dimension."""
        if x.shape == shape:
            return x
        x = self.sliced(x, {}, tuple(map(min, x.shape, shape)))
        return self.padded(x, (0,) * x.rank, tuple(b - a for a, b in zip(x.shape, shape)))

    def is_before(self, limit: Index, dim: int, shape: Shape) -> Value:
        """A mask of the positions below `limit` along one dimension."""
        positions = self(hlo.Iota(0, TensorType((shape[dim],), I32)))
        mask = self(hlo.Compare(positions, self.filled(self.scalar(limit), positions.shape), "LT"))
        return self(hlo.BroadcastInDim(mask, (dim,), mask.tensor_type.with_shape(shape)))

    def only_first(self, x: Value, axes: Axes, neutral: Scalar) -> Value:
        """`x` on the first device along `axes`, and `neutral` on the others."""
        others = self.constant(x.element_type, neutral, x.shape)
        return self(hlo.Select(self.is_first(axes), x, others))


def neutral_of(combiner: type[Monoid], element: Type) -> Scalar:
    """For a sum of floats that is -0.0, so that the sign of a zero survives."""
    found = combiner.identity(element)
    assert found is not None, f"{combiner.name} has no identity in {element}"
    return found
