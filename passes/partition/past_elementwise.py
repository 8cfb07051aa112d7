"""Shardy has no rules for CHLO, so its shardings stop at ops that can well run on shards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, functions
from meshir.ir.attributes import SymbolRef
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE, Mesh, TensorSharding, sharded_rank
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.passes.base import Pass
from meshir.passes.partition.forms.base import elementwise_rule
from meshir.passes.sharding.exporting.close_shardings import CloseShardings
from meshir.passes.sharding.exporting.sink_edges import SinkDataFlowEdges
from meshir.passes.sharding.importing.add_edges import AddDataFlowEdges
from meshir.passes.sharding.propagation.propagate import OpPriorityPropagate
from meshir.passes.sharding.rules import ShardingRules


class PropagatePastElementwise(
    Pass[Module], name="sdy-propagate-past-elementwise", preserves=(SymbolTable,)
):
    """Shards the values that propagation missed behind elementwise ops without a rule.

    Signatures stay as they are. Without this, every device would draw all the random numbers
    of a `jax.random.normal`, which ends in `chlo.erf_inv`.
    """

    def run(self, root: Module, rewriter: Rewriter) -> None:
        rules = ShardingRules()
        ruleless = [op for op in root.walk() if op.is_elementwise and rules.of(op) is None]
        stopped = next(filter(None, map(_stopped_at, ruleless)), None)
        if stopped is None:
            return
        for op in ruleless:
            op.set_attribute(SHARDING_RULE, elementwise_rule(op))
        with _fixed_signatures(root, stopped.mesh):
            for function in functions(root):
                AddDataFlowEdges().run(function, rewriter)
            OpPriorityPropagate().run(root, rewriter)
            for function in functions(root):
                SinkDataFlowEdges().run(function, rewriter)
        CloseShardings().run(root, rewriter)


def _stopped_at(op: Operation) -> TensorSharding | None:
    """A sharding on one side of `op`, if a tensor on the other has none."""
    shardings = [x.sharding for x in (*op.operands, *op.results) if sharded_rank(x.type)]
    splitting = (found for found in shardings if found and found.splitting_axes)
    return next(splitting, None) if None in shardings else None


@contextmanager
def _fixed_signatures(root: Module, mesh: SymbolRef | Mesh) -> Iterator[None]:
    """Meanwhile, what enters or leaves a function without a sharding is replicated for good."""

    def fixed(
        shardings: Sequence[TensorSharding | None], types: Sequence[Type]
    ) -> list[TensorSharding | None]:
        pairs = zip(shardings, map(sharded_rank, types))
        return [found or TensorSharding.whole(mesh, rank) for found, rank in pairs]

    calls = [op for op in root.walk() if isinstance(op, Call)]
    before = {op: op.attributes for op in (*functions(root), *calls)}
    for function in functions(root):
        type = function.function_type
        function.set_argument_shardings(fixed(function.input_shardings(), type.inputs))
        function.set_output_shardings(fixed(function.output_shardings(), type.results))
    for call in calls:
        call.set_result_shardings(fixed([x.sharding for x in call.results], call.result_types))
    yield
    for op, attributes in before.items():
        op.set_attributes(attributes)
