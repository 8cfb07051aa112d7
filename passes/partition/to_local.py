"""From global tensors to the shards of one device."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import func, sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.blocks import Block, Region
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I1, TensorType, TupleType
from meshir.passes.base import Pass, requires
from meshir.passes.partition.lowering import Lowering
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.strategies import Catalog


class ConvertGlobalToLocal(
    Pass[Module], name="sdy-convert-global-to-local", preserves=(SymbolTable,)
):
    """Puts the body of each entry function into one manual computation over all mesh axes."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        convert_to_local(root, self.symbols)


def convert_to_local(module: Operation, symbols: SymbolTable) -> list[Lowering]:
    """The module changes only once all of it has been lowered."""
    program, catalog = MeshedModule(module, symbols), Catalog()
    lowered = []
    for function in program.entries:
        _check_signature(function)
    for function, scope in program.functions():
        _check_no_device_id(function, scope)
        lowering = Lowering(program, catalog)
        lowered.append((function, scope, lowering.body_of(function, scope), lowering))
    for function, scope, body, _ in lowered:
        if function in program.entries:
            body = _wrapped(function, body, scope, *program.signature(function, scope))
        else:
            function.set_argument_shardings([None] * len(body.arguments))
            function.set_output_shardings([None] * len(body.terminator.operands))
        function.body.take()
        function.body.append(body)
        function.update_type()
    return [lowering for *_, lowering in lowered]


def _check_signature(function: Func) -> None:
    for type in function.function_type.inputs + function.function_type.results:
        if isinstance(type, TupleType) or (isinstance(type, TensorType) and type.encoding):
            problem = "a manual computation takes and gives neither tuples nor bounded tensors"
            raise function.error(f"cannot be partitioned with a {type} in its signature: {problem}")


def _check_no_device_id(function: Func, scope: Scope) -> None:
    if scope.free_axes and not scope.manual_axes:
        for op in function.walk():
            if type(op) is hlo.PartitionId and not op.enclosing(sdy.ManualComputation):
                raise op.error(
                    "cannot be partitioned outside a manual computation, where all devices "
                    "compute one value together; XLA refuses it too"
                )


def _wrapped(
    function: Func, body: Block, scope: Scope, taken: Sequence[Layout], given: Sequence[Layout]
) -> Block:
    """The block of an entry function, which runs `body` on every device."""
    block, end = Block(), body.terminator
    for argument in function.arguments:
        block.add_argument(argument.type, argument.location).name = argument.name
    returned, types = list(end.operands), list(function.function_type.results)
    if not taken and not given:
        # Only its shardings tie a manual computation to a mesh, so it needs one.
        types = [TensorType((), I1)]
        given = [scope.replicated(types[0])]
        returned = [body.insert(hlo.Constant.splat(TensorType((), I1), True), end).result]
    end.erase()
    body.append(sdy.Return.create(returned, location=end.location))
    ins, outs = (tuple(layout.sharding for layout in side) for side in (taken, given))
    axes = tuple(scope.mesh.sizes)
    manual = block.append(
        sdy.ManualComputation(block.arguments, ins, outs, axes, Region(body), types)
    )
    manual.location = function.location
    results = manual.results[: len(function.function_type.results)]
    block.append(func.Return.create(results, location=end.location))
    return block
