"""Turning named computations back into functions, once propagation is done."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import func
from meshir.dialects.builtin import Module
from meshir.dialects.sdy import NamedComputation
from meshir.ir.attributes import StringAttr, SymbolRef
from meshir.ir.blocks import Block
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING, ShardingPerValue, fill_open
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.base import Pass
from meshir.passes.sharding.data_flow import edge_op_on
from meshir.passes.sharding.importing.calls_to_computations import replace_keeping_names
from meshir.passes.sharding.importing.function_copies import ORIGINAL_NAME


class ComputationsToCalls(Pass[Module], name="sdy-export-named-computations"):
    """Replaces each sdy.named_computation with a call of a new private function."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        _outline_in(root.body.block, SymbolTable(root))


def _outline_in(block: Block, symbols: SymbolTable) -> None:
    """Inner computations come first, which decides the names of the functions."""
    for op in [op for op in block if op.regions]:
        for inner in op.inner_blocks():
            _outline_in(inner, symbols)
        if isinstance(op, NamedComputation):
            _outline(op, symbols)


def _outline(op: NamedComputation, symbols: SymbolTable) -> None:
    inputs, outputs = _sink_edges(op.body.arguments), _sink_edges(op.results)
    block = op.body.take().block
    replace_keeping_names(block.terminator, func.Return.create(block.terminator.operands))
    function = func.Func.around(op.label, block)
    function.location = op.location
    function.set_attribute(ORIGINAL_NAME, StringAttr(op.label))
    if inputs is not None:
        function.set_argument_shardings(inputs.shardings)
    attributes = op.attributes.without(NamedComputation.layout.attributes)
    attributes = attributes.with_entry("callee", SymbolRef(symbols.insert(function)))
    attributes = attributes.with_entry(SHARDING, outputs)
    replace_keeping_names(op, func.Call.create(op.operands, op.result_types, attributes))


def _sink_edges(owners: Sequence[Value]) -> ShardingPerValue | None:
    """Remove the edge ops on these values, and give the shardings that the values end up with."""
    shardings = []
    for owner in owners:
        edge = edge_op_on(owner)
        shardings.append((edge.results[0] if edge else owner).sharding)
        if edge is not None:
            edge.results[0].replace_uses(owner)
            edge.erase()
    return fill_open(shardings, [owner.type for owner in owners])
