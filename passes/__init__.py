"""The pass manager, the rewrite driver and the passes. docs/extending.md shows them in use."""

from meshir.passes.analysis import Analysis
from meshir.passes.base import Pass, Pipeline, option, requires
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.greedy import apply_patterns

__all__ = ["Analysis", "EffectAnalysis", "Pass", "Pipeline", "apply_patterns", "option", "requires"]
