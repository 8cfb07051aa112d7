"""Partitioning chosen ops one by one, each into a manual computation of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from meshir.dialects import func, sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.stablehlo import building as build
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.diagnostics import Error
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING, ShardingPerValue, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type, is_static_tensor
from meshir.ir.values import Value
from meshir.passes.base import Pass, option, requires
from meshir.passes.manager import PassManager
from meshir.passes.partition.pipeline import Partition
from meshir.passes.sharding.editing import map_shardings, set_sharding
from meshir.passes.sharding.exporting.close_shardings import closed
from meshir.passes.sharding.exporting.resharding import (
    bypass,
    is_on_one_device,
    same_placement,
)

IGNORED = "accepted, and has no effect"


class PerOpPass(Pass[Module], preserves=(SymbolTable,)):
    replica_count: int = option(default=1, help=IGNORED)
    partition_count: int = option(default=1, help=IGNORED)
    symbols: SymbolTable = requires(SymbolTable)

    def candidates(self, root: Operation) -> Iterator[Operation]:
        """The ops that compute, have a sharding, and are not per-device code already."""
        for op in root.walk():
            if (
                SHARDING in op.attributes.entries
                and not (op.data_flow_edges() or op.callees() or isinstance(op, sdy.IdentityOp))
                and not op.enclosing(sdy.ManualComputation)
            ):
                yield op

    def partition(self, ops: Sequence[Operation], rewriter: Rewriter) -> None:
        """Partition a module that has a function for each op, and bring the bodies back."""
        if not ops:
            return
        scratch = Module.empty()
        meshes = self.symbols.all(sdy.MeshOp)
        for mesh in meshes:
            scratch.body.block.append(mesh.clone())
        symbols = SymbolTable(scratch)
        names = [symbols.insert(self._outlined(op, f"op{index}")) for index, op in enumerate(ops)]
        PassManager().run(scratch, [Partition()])
        symbols, known = SymbolTable(scratch), {mesh.sym_name for mesh in meshes}
        new = {f"@{name}" for name in symbols.names(sdy.MeshOp) if name not in known}
        map_shardings(
            scratch,
            lambda s: s.replace(mesh=sdy.resolve_mesh(s, symbols)) if str(s.mesh) in new else s,
        )
        for op, name in zip(ops, names):
            self._replace(op, symbols.get(name, Func), rewriter)

    def _boundary(self, value: Value) -> TensorSharding | None:
        sharding = value.sharding
        if sharding is None or is_on_one_device(sharding, self.symbols):
            return None
        return closed(sharding)

    def _evened(self, value: Value) -> Type:
        """The type of `value` with room for equal shards, which a manual computation needs."""
        type, sharding = value.type, self._boundary(value)
        if not (sharding and is_static_tensor(type) and type.element_count):
            return type
        layout = Layout.of(sharding, sdy.resolve_mesh(sharding, self.symbols))
        return type.with_shape(layout.padded_shape(type.shape))

    def _outlined(self, op: Operation, name: str) -> Func:
        inputs = op.values_read()
        block = Block(map(self._evened, inputs))
        emit = Builder(block, location=op.location)
        taken = [
            _resized(emit, argument, value.type, self._boundary(value))
            for argument, value in zip(block.arguments, inputs)
        ]
        copy = op.clone(dict(zip(inputs, taken)))
        copy.set_operands(taken[: len(op.operands)])
        results = emit.insert(copy).results
        given = [_resized(emit, x, self._evened(x), self._boundary(x)) for x in results]
        emit.insert(func.Return(given))
        function = Func.around(name, block, None)
        function.location = op.location
        function.set_argument_shardings(list(map(self._boundary, inputs)))
        function.set_output_shardings(list(map(self._boundary, results)))
        return function

    def _replace(self, op: Operation, function: Func, rewriter: Rewriter) -> None:
        emit, manual = Builder.before(op), function.body.block.first
        assert isinstance(manual, sdy.ManualComputation)

        def fitted(value: Value, type: Type, sharding: TensorSharding | None) -> Value:
            value = _resized(emit, value, type, value.sharding)
            if sharding is None or same_placement(value.sharding, sharding, self.symbols):
                return value
            return emit(sdy.Reshard(value, sharding))

        manual.detach()
        manual.set_operands(
            map(fitted, op.values_read(), manual.operand_types, manual.in_shardings)
        )
        results, stated = emit.insert(manual).results, map(self._boundary, op.results)
        rewriter.replace(op, list(map(fitted, results, op.result_types, stated)))


def _resized(emit: Builder, value: Value, type: Type, sharding: TensorSharding | None) -> Value:
    """`value`, padded or cut at its ends. That leaves each element on its device."""
    if value.type is type:
        return value
    assert isinstance(type, TensorType)
    if type.element_count > value.tensor_type.element_count:
        amounts = [(0, new - old, 0) for old, new in zip(value.shape, type.shape)]
        resized = emit.place(build.pad(value, amounts))
    else:
        resized = emit(hlo.Slice(value, (0,) * type.rank, type.shape, (1,) * type.rank))
    set_sharding(resized, sharding)
    return resized


class PartitionEachOp(PerOpPass, name="sdy-per-instruction-partitioning"):
    """Puts each op that has a sharding into a manual computation of its own."""

    filter: tuple[str, ...] = option(
        default=(),
        help="parts of op names, `func=NAME`, and `selectLow=N`, `selectHigh=N` to count from 0",
    )
    enable_halo_exchange: bool = option(default=True, help=IGNORED)
    rng_bit_generator_unsafe: bool = option(default=True, help=IGNORED)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        terms = [[word.strip() for word in term.strip('"').split("=", 1)] for term in self.filter]
        parts = [term[0] for term in terms if len(term) == 1]
        keys = {term[0]: term[1] for term in terms if len(term) == 2}
        wanted = keys.pop("func", keys.pop("function", None))
        low, high = keys.pop("selectLow", "0"), keys.pop("selectHigh", "")
        if keys or not (low + high).isdecimal() or not low:
            expected = "op names, func=NAME, selectLow=NUMBER and selectHigh=NUMBER"
            raise Error.at(None, f"filter takes {expected}, not '{','.join(self.filter)}'")
        if (scope := self.symbols.lookup(wanted, Func) if wanted else root) is None:
            raise Error.at(None, f"filter names the function @{wanted}, which the module lacks")
        ops = list(self.candidates(scope))[int(low) : int(high) + 1 if high else None]
        self.partition([op for op in ops if any(p in op.name for p in parts or [""])], rewriter)


class ResolveSingleDevice(PerOpPass, name="sdy-resolve-single-device-sharding"):
    """Turns each op that is on a single device into code for all devices."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in root.walk():
            if isinstance(op, sdy.Reshard) and is_on_one_device(op.sharding, self.symbols):
                bypass(op, rewriter)
        self.partition(list(filter(self._is_placed, self.candidates(root))), rewriter)

    def _is_placed(self, op: Operation) -> bool:
        stated = op.attributes[SHARDING]
        assert isinstance(stated, ShardingPerValue)
        return any(is_on_one_device(sharding, self.symbols) for sharding in stated.shardings)
