"""The passes that apply rewrite rules."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.patterns import PatternSet, canonicalization
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, option
from meshir.passes.greedy import apply_patterns
from meshir.passes.optimize.rules import (  # noqa: F401 (importing them adds their rules)
    arithmetic,
    control_flow,
    conversions,
    dynamic,
    fast_math,
    logic,
    products,
    reductions,
    slices,
    views,
)
from meshir.passes.optimize.rules.constants import MAX_FOLDED_ELEMENTS, ConstantFolder
from meshir.passes.optimize.rules.sets import constant_rules, fast_math_rules

FAST_MATH_HELP = "also apply rules that can change floating-point results"
MAX_ELEMENTS_HELP = "the most elements that a folded constant may have, unless it is a splat"


class FoldConstants(Pass[Module], name="fold-constants", preserves=(SymbolTable,)):
    """Evaluates ops on constants, shape queries, known branches and loops that never run."""

    max_elements: int = option(default=MAX_FOLDED_ELEMENTS, help=MAX_ELEMENTS_HELP)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        rules = PatternSet(constant_rules, ConstantFolder(self.max_elements).patterns)
        apply_patterns(root, rules, self.statistics)


class Canonicalize(Pass[Module], name="canonicalize", preserves=(SymbolTable,)):
    """Folds constants, simplifies algebra and chains of shape ops, and removes dead ops."""

    fast_math: bool = option(default=False, help=FAST_MATH_HELP)
    max_elements: int = option(default=MAX_FOLDED_ELEMENTS, help=MAX_ELEMENTS_HELP)
    top_down: bool = option(default=True, help="start with the first op, not the last")
    region_simplify: str = option(
        default="normal",
        choices=("normal", "aggressive", "disabled"),
        help="'disabled' leaves loops and branches as they are",
    )
    max_iterations: int = option(
        default=10, help="rewrites per op after which rules count as unsettled; -1 for no limit"
    )
    max_num_rewrites: int = option(default=-1, help="stop after so many rewrites; -1 for no limit")
    test_convergence: bool = option(default=False, help="fail if max-num-rewrites is reached")
    disable_patterns: tuple[str, ...] = option(default=(), help="rules to leave out")
    enable_patterns: tuple[str, ...] = option(default=(), help="the only rules to apply")

    def run(self, root: Module, rewriter: Rewriter) -> None:
        has_settled = apply_patterns(
            root,
            self._rules(),
            self.statistics,
            top_down=self.top_down,
            max_iterations=None if self.max_iterations < 0 else self.max_iterations,
            max_rewrites=None if self.max_num_rewrites < 0 else self.max_num_rewrites,
        )
        if self.test_convergence and not has_settled:
            raise root.error(f"is not canonical after {self.max_num_rewrites} rewrites")

    def _rules(self) -> PatternSet:
        exact = PatternSet(
            constant_rules, canonicalization, ConstantFolder(self.max_elements).patterns
        )
        everything = PatternSet(exact, fast_math_rules)
        names = {pattern.name for pattern in everything.patterns()}
        for name in (*self.disable_patterns, *self.enable_patterns):
            if name not in names:
                raise Error.at(None, f"there is no pattern '{name}'{did_you_mean(name, names)}")
        wanted = set(self.enable_patterns or names).difference(self.disable_patterns)
        chosen = PatternSet()
        for pattern in (everything if self.fast_math else exact).patterns():
            is_control_flow = pattern.rule.__module__ == control_flow.__name__
            if pattern.name in wanted and not (
                is_control_flow and self.region_simplify == "disabled"
            ):
                chosen.add(pattern)
        return chosen
