"""Tensors, which are data with a lifetime, and buffers, which hold them one after another."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

from meshir.dialects.sdy import resolve_mesh
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
from meshir.passes.planning.op_cost import local_bytes


class Buffer:
    """A range of the arena. It stays reserved in the gaps between its tensors."""

    __slots__ = ("tensors",)

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []

    @property
    def start(self) -> int:
        return self.tensors[0].start

    @property
    def end(self) -> int:
        return self.tensors[-1].end

    @property
    def size(self) -> int:
        return self.tensors[0].size

    def absorb(self, later: Buffer) -> None:
        for tensor in later.tensors:
            tensor.buffer = self
        self.tensors += later.tensors
        later.tensors = []


class Tensor:
    """The data of `value` and of all its views, live during the steps `[start, end)`.

    Without a buffer it lies outside the arena and is never written. `holders` counts the values
    that still need it while the program is being walked.
    """

    __slots__ = ("value", "size", "start", "end", "buffer", "holders")

    def __init__(self, value: Value, size: int, start: int, buffer: Buffer | None) -> None:
        self.value = value
        self.size = size
        self.start = start
        self.end = start + 1
        self.buffer = buffer
        self.holders = 1
        if buffer is not None:
            buffer.tensors.append(self)


class Footprint(NamedTuple):
    """The bytes of a value on one device, None if unknown, and which elements they are.

    Values with equal footprints and equal elements in row-major order have equal shards.
    """

    size: int | None
    cuts: Hashable
    is_on_host: bool = False

    @property
    def shard(self) -> tuple[int | None, Hashable]:
        return self.size, self.cuts


class Footprints:
    def __init__(self, symbols: SymbolTable) -> None:
        self._symbols = symbols
        self._by_type: dict[tuple[Type, TensorSharding | None], Footprint] = {}
        self._by_value: dict[Value, Footprint] = {}

    def of(self, value: Value) -> Footprint:
        found = self._by_value.get(value)
        if found is None:
            found = self._by_value[value] = self.under(value.type, value.sharding)
        return found

    def are_alike(self, a: Value, b: Value) -> bool:
        return self.of(a) == self.of(b)

    def under(self, type: Type, sharding: TensorSharding | None) -> Footprint:
        found = self._by_type.get((type, sharding))
        if found is None:
            found = self._by_type[type, sharding] = self._measure(type, sharding)
        return found

    def _measure(self, type: Type, sharding: TensorSharding | None) -> Footprint:
        return Footprint(local_bytes(type, sharding, self._symbols), self._cuts(type, sharding))

    def _cuts(self, type: Type, sharding: TensorSharding | None) -> Hashable:
        """For each axis, into how many pieces the flat tensor is cut before that axis cuts it."""
        if sharding is None or not isinstance(type, TensorType):
            return ()
        mesh = resolve_mesh(sharding, self._symbols)
        cuts: list[Hashable] = []
        for dim, axes in enumerate(sharding.dim_axes):
            if type.shape[dim] % mesh.size_of(axes):
                return mesh, type.shape, sharding.dim_axes  # padding makes the shape matter
            pieces = math.prod(type.shape[:dim])
            for axis in axes:
                if (parts := axis.size_in(mesh)) > 1:
                    cuts.append((mesh, pieces, parts, mesh.stride(axis)))
                    pieces *= parts
        return tuple(cuts)
