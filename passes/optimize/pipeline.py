"""The `optimize` pipeline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.passes.base import Pass, Pipeline, option
from meshir.passes.optimize.canonicalize import FAST_MATH_HELP, MAX_ELEMENTS_HELP, Canonicalize
from meshir.passes.optimize.cse import Cse
from meshir.passes.optimize.dce import Dce
from meshir.passes.optimize.inline import Inline
from meshir.passes.optimize.rules.constants import MAX_FOLDED_ELEMENTS
from meshir.passes.optimize.symbol_dce import SymbolDce


class Optimize(Pipeline, name="optimize"):
    """Inlines, folds, simplifies, and removes duplicate and dead code."""

    fast_math: bool = option(default=False, help=FAST_MATH_HELP)
    max_elements: int = option(default=MAX_FOLDED_ELEMENTS, help=MAX_ELEMENTS_HELP)
    max_rounds: int = option(default=4, help="the most times to canonicalize and clean up")

    def passes(self) -> Iterator[Pass[Any]]:
        yield Inline()
        yield Cse()  # the cheapest way to leave the rules less to look at
        for count in range(self.max_rounds):
            canonicalize = Canonicalize(fast_math=self.fast_math, max_elements=self.max_elements)
            yield canonicalize
            if count and not canonicalize.has_changed:
                break
            yield from (cleaning := (Cse(), Dce()))
            if not any(current.has_changed for current in cleaning):
                break
        yield SymbolDce()
