"""Data passes whole between meshes with different axes, and to and from a single device."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.dialects.sdy import MeshOp, Reshard, resolve_mesh
from meshir.ir.attributes import SymbolRef
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.sharding import Mesh, TensorSharding, sharded_rank
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.sharding.exporting.resharding import interpose, is_on_one_device, reshard_around


def whole_on(mesh: SymbolRef | Mesh, value: Value) -> TensorSharding:
    return TensorSharding.whole(mesh, sharded_rank(value.type))


class MeshCrossings:
    """A single device exchanges data only with the module's first mesh that has axes."""

    def __init__(self, symbols: SymbolTable) -> None:
        self._symbols = symbols
        meshes = symbols.all(MeshOp)
        self._home = next((SymbolRef(op.sym_name) for op in meshes if op.mesh.axes), None)

    def isolate(self, op: Operation) -> bool:
        """If a result is on one device, run `op` there and replicate what it gives."""
        stated = [result.sharding for result in op.results]
        device = next((found for found in stated if is_on_one_device(found, self._symbols)), None)
        if device is None or self._home is None:
            return device is not None
        before, after = Builder.before(op), Builder.after(op)
        for index, value in enumerate(op.operands):
            if isinstance(value.type, TensorType) and not isinstance(op, Reshard):
                op.set_operand(index, self.reshard(before, value, device))
        tensors = [result for result in op.results if isinstance(result.type, TensorType)]
        op.set_result_shardings([device if r in tensors else r.sharding for r in op.results])
        for result in tensors:
            whole, old = Reshard(result, whole_on(self._home, result)), stated[result.index]
            interpose(after, whole)
            if old and old.splitting_axes:
                interpose(after, Reshard(whole.result, old))
        return True

    def confine(self, op: Operation, mesh: SymbolRef | Mesh) -> None:
        """Have `op` take and give whole on `mesh` the tensors that must cross from or to it."""
        ends = [(value.sharding, whole_on(mesh, value)) for value in (*op.operands, *op.results)]
        reshard_around(op, [new if self._is_crossing(old, new) else None for old, new in ends])

    def reshard(self, emit: Builder, value: Value, target: TensorSharding) -> Value:
        for stop in (*self.stops(value, target), target):
            value = emit(Reshard(value, stop))
        return value

    def break_up(self, op: Reshard) -> None:
        """Leave each reshard to change either the mesh or the sharding."""
        emit = Builder.before(op)
        for stop in list(self.stops(op.input, op.sharding)):
            op.set_operand(0, emit(Reshard(op.input, stop)))

    def _is_crossing(self, source: TensorSharding | None, target: TensorSharding) -> bool:
        """Shards stay shards within one mesh, and where only the order of devices changes."""
        if source is None or source.mesh is target.mesh:
            return False
        start, end = (resolve_mesh(sharding, self._symbols) for sharding in (source, target))
        is_reordering = start is not end and start.axes == end.axes != ()
        return not (start.is_empty or end.is_empty or is_reordering)

    def stops(self, value: Value, target: TensorSharding) -> Iterator[TensorSharding]:
        """The shardings that `value` passes through before `target`."""
        if (source := value.sharding) is None or not self._is_crossing(source, target):
            return
        if not source.is_fully_replicated:
            yield whole_on(source.mesh, value)
        is_detour = any(is_on_one_device(end, self._symbols) for end in (source, target))
        if is_detour and self._home and self._home not in (source.mesh, target.mesh):
            yield whole_on(self._home, value)
        if not target.is_fully_replicated:
            yield whole_on(target.mesh, value)
