"""The four propagation passes. Each adds one loop around the one before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_functions
from meshir.dialects.sdy import MeshOp
from meshir.ir.attributes import SymbolRef
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, option
from meshir.passes.sharding.listener import IGNORED_OPTION, TakesListener
from meshir.passes.sharding.propagation.engine import Engine
from meshir.passes.sharding.propagation.graph import Graph
from meshir.passes.sharding.propagation.groups import synchronize_groups
from meshir.passes.sharding.propagation.phases import LAST_PHASE, PHASES
from meshir.passes.sharding.propagation.plans import Planner, Sweep
from meshir.passes.sharding.propagation.priorities import run_by_priority
from meshir.passes.sharding.propagation.step import Meshes
from meshir.passes.sharding.rules import sharding_rule_of

if TYPE_CHECKING:
    from meshir.passes.sharding.propagation.narrator import Narrator

# Whether each of the sweeps that a strategy takes is aggressive.
_STRATEGIES = {"aggressive": (True,), "basic": (False,), "basic-then-aggressive": (False, True)}


class BasicPropagate(
    TakesListener, Pass[Module], name="sdy-basic-propagate", preserves=(SymbolTable,)
):
    """Propagates shardings along factors, stopping every axis that meets a conflict."""

    conservative_propagation: bool = option(
        default=False, help="move no sub-axes, and none along dimensions that change their size"
    )
    keep_sharding_rules: bool = option(default=False, help="leave each op's rule on it")
    debug_sharding_origins: bool = option(default=False, help=IGNORED_OPTION)
    debug_propagation_edge_sharding: bool = option(default=False, help=IGNORED_OPTION)
    module_dump_directory: str = option(default="", help=IGNORED_OPTION)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        ops = root.body.block.walk()
        if groups := synchronize_groups(ops, self.listener):
            ops = root.body.block.walk()
        meshes = Meshes({SymbolRef(op.sym_name): op.mesh for op in ops if type(op) is MeshOp})
        planner = Planner(self.sweeps(), meshes, self.conservative_propagation)
        graph = Graph(ops, entry_functions(root), planner)
        narrator = self._narrator(graph, meshes)
        self.propagate(Engine(graph, planner.sweeps, groups, narrator))
        if narrator:
            narrator.finish()
        graph.write_back()
        self._settle_rule_attributes(graph)

    def sweeps(self) -> Sequence[Sweep]:
        return [Sweep(LAST_PHASE, is_aggressive=False)]

    def propagate(self, engine: Engine) -> None:
        engine.run_round()

    def _narrator(self, graph: Graph, meshes: Meshes) -> Narrator | None:
        if self.listener is None:
            return None
        from meshir.passes.sharding.propagation.narrator import Narrator

        return Narrator(self.listener, graph, meshes)

    def _settle_rule_attributes(self, graph: Graph) -> None:
        keep = self.keep_sharding_rules
        for op in [op for op in graph.nodes if keep or SHARDING_RULE in op.attributes.entries]:
            rule = graph.nodes[op].plan.rule
            if rule and op.is_elementwise:
                rule = sharding_rule_of(op, self.conservative_propagation)
            if rule:
                op.set_attribute(SHARDING_RULE, rule if keep or rule.is_custom else None)


class AggressivePropagate(BasicPropagate, name="sdy-aggressive-propagate"):
    """Propagates shardings, settling conflicts between factors in favour of the larger tensor."""

    propagation_strategy: str = option(
        default="aggressive", choices=tuple(_STRATEGIES), help="how each op settles conflicts"
    )

    def sweeps(self) -> Sequence[Sweep]:
        strategies = _STRATEGIES[self.propagation_strategy]
        return [Sweep(phase, strategy) for phase in self.phases() for strategy in strategies]

    def phases(self) -> Sequence[int]:
        return [LAST_PHASE]


class OpPriorityPropagate(AggressivePropagate, name="sdy-op-priority-propagate"):
    """Propagates shardings in five phases: elementwise ops first, and broadcasts forward last."""

    run_op_priority_propagation: bool = option(
        default=True, help="if false, treat all ops alike in one phase"
    )

    def phases(self) -> Sequence[int]:
        return PHASES if self.run_op_priority_propagation else super().phases()


class UserPriorityPropagate(OpPriorityPropagate, name="sdy-user-priority-propagate"):
    """Propagates the shardings of each priority in turn, p0 first, each in five phases."""

    def propagate(self, engine: Engine) -> None:
        run_by_priority(engine)
